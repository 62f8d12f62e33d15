import { expect, test } from "vitest";
import { obedient, useTool } from "../../mesh/support/obedient.ts";
import { standInCotalUp } from "../../mesh/support/stand-in-cotal-up.ts";
import { startBroker } from "../../support/broker.ts";
import { holdInTool } from "../../support/held-tool.ts";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";
import { sessionOf } from "../../support/world.ts";
import { managerOn, standInManager } from "../support/stand-in-manager.ts";
import { storedFrames, textsIn, verifiedChannel } from "./frames.ts";

test("every answer is published once and in order, across kills of Pi, the broker and the supervisor", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const holding = world.script;
  world.script = (request) =>
    /\bhold\b/.test(request.news) ? holding(request) : { say: `answer ${world.requests.length}` };
  const broker = await startBroker(world);
  const identity = { id: "ada1", lifecycleUid: "a".repeat(26) };
  const launch = () =>
    standInManager(world).launch({ space: "main", name: "ada", servers: broker.url, events: true, ...identity });
  const first = await launch();
  const seat = await world.untilSeat("ada", "idle");
  const peer = await world.peer({ servers: broker.url });
  const untilRead = () => until(async () => (await peer.unacked(seat).catch(() => 1)) === 0);

  await peer.dm(seat, "hold PRIVATE");
  await tool.begun();
  await until(async () => (await storedFrames(peer, seat.principal)).length === 1);
  process.kill(seat.pid!, "SIGKILL");
  await untilRead();

  await peer.dm(seat, "hold again");
  await tool.begun(2);
  await broker.kill();
  const before = world.requests.length;
  tool.finish();
  const isHeldUp = (text: string) => text.includes("events are not being published");
  await world.untilSeat(
    "ada",
    ({ state, warnings }) => state === "idle" && world.requests.length > before && warnings.some(isHeldUp),
  );
  process.kill(first.pid, "SIGKILL");
  await startBroker(world, "", broker.port);
  await launch();
  await until(() => peer.dm(seat, "one more", { id: "last" }).catch(() => undefined));
  await world.untilRequest("one more");
  await untilRead();

  const answers = sessionOf(seat).match(/answer \d+/g)!;
  expect(answers.length).toBeGreaterThanOrEqual(3);
  await until(async () => textsIn(await verifiedChannel(peer, seat.principal)).includes(answers.at(-1)!));
  const events = await verifiedChannel(peer, seat.principal);
  expect(textsIn(events)).toEqual(answers);
  expect(events[0]).toMatchObject({ type: "RUN_STARTED", threadId: seat.sessionId });
  expect(events.filter(({ type }) => type === "TOOL_CALL_START")).toMatchObject([
    { toolCallName: "bash" },
    { toolCallName: "bash" },
  ]);
  expect(JSON.stringify(events)).not.toMatch(/PRIVATE|begun|the tool finished/);
});

test("a grant alone publishes nothing, a stop ends the open run, and a blocked plane fails only a launch that requires it", async () => {
  const world = await testWorld({ pi: "0.79.10" });
  world.script = obedient;
  const mesh = await standInCotalUp(world);
  const manager = managerOn(world, mesh);
  const ada = await manager.provision("ada", { events: true });
  const silent = await ada.start();
  const channel = `events.${ada.principal}`;
  expect(await useTool(world, mesh.peer, ada, "cotal_send", { channel, text: "hi" })).toContain(
    "only for this agent's events",
  );
  await silent.stop();
  expect(await storedFrames(mesh.peer, ada.principal)).toEqual([]);

  const tool = holdInTool(world);
  const run = await ada.start({ events: true, eventsRequired: true });
  await mesh.peer.dm(ada, "hold");
  await tool.begun();
  await until(async () => (await verifiedChannel(mesh.peer, ada.principal)).at(-1)?.toolCallName === "bash");
  await run.stop();
  const isEnded = async () => (await verifiedChannel(mesh.peer, ada.principal)).at(-1)?.type.startsWith("RUN_");
  expect(await isEnded()).toBe(true);

  const bob = await manager.provision("bob", {}, { events: true });
  await expect(bob.start({ eventsRequired: true })).rejects.toThrow("do not let it post events");
  await bob.start();
  await world.untilSeat("bob", ({ warnings }) => warnings.some((text) => text.includes("do not let it post events")));
  await mesh.peer.dm(bob, "mail still flows");
  await world.untilRequest("mail still flows");
  expect(mesh.broker.violations()).toEqual([]);
});
