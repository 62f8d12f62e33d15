import { expect, test } from "vitest";
import { readRoster } from "../../src/mesh/presence.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { listeningPeer } from "./support/listening-peer.ts";
import { type Rights, standInCotalUp } from "./support/stand-in-cotal-up.ts";
import { standInDeliveryDaemon } from "./support/stand-in-delivery-daemon.ts";

async function meshWithDaemon() {
  const world = await testWorld();
  const mesh = await standInCotalUp(world);
  const join = async (rights: Rights) => {
    const { creds, actor, lifecycleUid } = await mesh.mint("bob", rights);
    const layer = { role: rights.role, subscribe: rights.read };
    return listeningPeer(world, { servers: [mesh.broker.url], creds }, layer, { actor, lifecycleUid });
  };
  return { ...mesh, world, join, daemon: await standInDeliveryDaemon(mesh.peer) };
}

test.each([false, true])("only durable channels and families ask for a membership (older creds: %s)", async (older) => {
  const { broker, peer, daemon, join } = await meshWithDaemon();
  await peer.js.publish("$KV.cotal_channels_main.fleeting", JSON.stringify({ deliveryClass: "live", replay: false }));
  await peer.post("fleeting", "not replayed");
  const bob = await join({ read: ["kept", "team.>", "fleeting", "*.ops"], older });
  await until(() => bob.peer.backstop.describe("team.>") === "durable");
  expect([...daemon.members]).toEqual([`${bob.principal} kept`, `${bob.principal} team.>`]);
  expect(["fleeting", "*.ops"].map((channel) => bob.peer.backstop.describe(channel))).toEqual(["live", "live"]);
  expect(bob.heard).toEqual([]);
  expect(await readRoster(await bob.peer.connection.ready())).toMatchObject([{ card: { id: bob.principal } }]);
  expect(broker.violations()).toEqual([]);
});

test("a join that the daemon declines is live only, and is asked again", async () => {
  const { daemon, join } = await meshWithDaemon();
  daemon.declined.add("kept");
  const bob = await join({ read: ["kept"] });
  expect(await until(() => bob.peer.degradation)).toBe("#kept is live only: no room.");
  daemon.declined.clear();
  await until(() => bob.peer.backstop.describe("kept") === "durable");
  expect(bob.peer.degradation).toBeUndefined();
});

test("an old backstop copy is history, and a full backstop is reported", async () => {
  const { peer, daemon, mint, broker, world } = await meshWithDaemon();
  const { creds, ...bob } = await mint("bob", { read: ["kept"] });
  const post = { space: "main", from: { id: peer.id, name: "tester" }, channel: "kept", parts: [] };
  await daemon.copy(bob, { ...post, id: "old", ts: Date.now() - 600_000 }, {}, 2);
  await daemon.copy(bob, { ...post, id: "new", ts: Date.now() }, {}, 2);
  const { heard, warnings } = await listeningPeer(world, { servers: [broker.url], creds }, {}, bob);
  await until(() => heard.length === 2);
  expect(heard).toMatchObject([
    { id: "old", historical: true },
    { id: "new", historical: false },
  ]);
  expect(warnings).toEqual([expect.stringContaining("backstop was full")]);
});

test("after the request stream was made anew, a request is taken under its new epoch", async () => {
  const { broker, peer, daemon, join } = await meshWithDaemon();
  const bob = await join({ role: "crew" });
  const [stream, consumer] = await Promise.all([
    peer.jsm.streams.info("TASK_main"),
    peer.jsm.consumers.info("TASK_main", "svc_crew"),
  ]);
  await daemon.stop();
  await peer.jsm.streams.delete("TASK_main");
  await peer.jsm.streams.add(stream.config);
  await peer.jsm.consumers.add("TASK_main", consumer.config);
  const successor = await standInDeliveryDaemon(peer);
  const id = await peer.anycast("crew", "after the reset");
  await until(async () => (await peer.jsm.streams.info("TASK_main")).state.messages === 0);
  expect(bob.heard).toMatchObject([{ id }]);
  expect(successor.takes.at(-1)).toMatchObject({ id, epoch: successor.epoch });
  expect(broker.violations()).toEqual([]);
});
