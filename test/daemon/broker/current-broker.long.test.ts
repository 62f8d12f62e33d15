import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { completeIdentity } from "../../../src/api/identity.ts";
import { prepareHome } from "../../../src/config/home.ts";
import { LocalBroker } from "../../../src/daemon/broker/local-broker.ts";
import { bindInbox } from "../../../src/mesh/topology.ts";
import { CURRENT_BROKER, freePorts, useCurrentBroker } from "../../support/broker.ts";
import { requires } from "../../support/requirements.ts";
import { testWorld } from "../../support/test-world.ts";

test("a current local broker syncs every write, and takes more than 1,000 inboxes", async () => {
  const world = await testWorld();
  requires("currentBroker");
  useCurrentBroker(world);
  // The same broker with the same settings, but it also tells what it has made of them.
  const [monitor] = await freePorts(1);
  rmSync(`${world.bin}/nats-server`);
  world.write("../bin/nats-server", `#!/bin/sh\nexec "${CURRENT_BROKER}" "$@" --http_port ${monitor}\n`, 0o755);
  const broker = new LocalBroker(prepareHome(world.home));
  world.onClose(() => broker.stop());
  await broker.describe("main", world.bin);
  const wire = await broker.connection("main").ready(30_000);
  expect(await (await fetch(`http://127.0.0.1:${monitor}/jsz`)).json()).toMatchObject({
    config: { sync_always: true },
  });

  for (let round = 0; round < 51; round++)
    await Promise.all(Array.from({ length: 20 }, () => bindInbox(wire, completeIdentity())));
  expect((await wire.jsm.streams.info("DM_main")).state.consumer_count).toBeGreaterThan(1020);
  await broker.stop();
});
