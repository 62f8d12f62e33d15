import { expect, test } from "vitest";
import { prepareHome } from "../../../src/config/home.ts";
import { LocalBroker } from "../../../src/daemon/broker/local-broker.ts";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";

test("a broker that was let go keeps its clients, and its next owner watches it unasked", async () => {
  const world = await testWorld();
  const first = new LocalBroker(prepareHome(world.home));
  const { address } = await first.describe("main", world.bin);
  const { nc } = await first.connection("main").ready(30_000);
  const [pid, peer] = [await world.pidOf("broker"), await world.peer()];
  const reconnects: string[] = [];
  void (async () => {
    for await (const { type } of peer.nc.status()) reconnects.push(type);
  })();
  await first.detach();
  expect(nc.isClosed()).toBe(true);

  const second = new LocalBroker(world.home);
  world.onClose(() => second.stop());
  expect((await second.describe("main", world.bin)).address).toEqual(address);
  await peer.nc.flush();
  expect([await world.pidOf("broker"), reconnects]).toEqual([pid, []]);

  process.kill(pid, "SIGKILL");
  await until(async () => (await world.pidOf("broker")) !== pid);
  await second.stop();
  expect(world.processes()).toEqual([]);
});
