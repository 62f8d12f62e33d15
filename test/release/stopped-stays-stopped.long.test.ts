import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { sessionOf, type World } from "../support/world.ts";

/** A seat hears mail for as long as its Pi is ending. This makes that last the whole grace period, and counts Pis. */
function lingerAtExit(world: World) {
  const file = world.write("pis", "");
  const record = (word: string) => `fs.appendFileSync(${JSON.stringify(file)}, "${word} ");`;
  world.extension(
    "linger",
    `${record("start")}
    pi.on("session_shutdown", () => new Promise(() => { ${record("end")} setInterval(() => {}, 1000); }));`,
  );
  return (word: "start" | "end") => occurrences(readFileSync(file, "utf8"), word);
}

test("mail that comes while down is ending a seat does not start it again, and waits for up", async () => {
  const world = await testWorld();
  const count = lingerAtExit(world);
  const seat = await world.spawn("ada");
  const peer = await world.peer();
  const down = world.json(["down"]);
  await until(() => count("end") === 1);
  await peer.dm(seat, "<during the ending>");
  await down;
  // This would revive a seat that is wanted running.
  expect((await world.json(["status"])).seats).toMatchObject([{ state: "stopped", pid: null }]);
  expect([count("start"), world.requests]).toEqual([1, []]);

  await world.json(["up"]);
  await world.untilRequest("<during the ending>");
  await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
  expect(occurrences(sessionOf(seat), "<during the ending>")).toBe(1);
});

// Not the cost cap, which every start checks again, and which would hide a wrong wake.
test("mail wakes no seat that a full context stops, either while it ends or afterwards", async () => {
  const world = await testWorld({ settings: { compaction: { enabled: false } } });
  const count = lingerAtExit(world);
  world.script = () => ({ status: 400, error: "Your input exceeds the context window of this model" });
  const seat = await world.spawn("ada");
  const peer = await world.peer();
  await peer.dm(seat, "<too much>");
  // An overflow gets one restart, so it is the second ending that stops the seat.
  await until(() => count("end") === 2);
  await peer.dm(seat, "<during the ending>");
  await world.untilSeat("ada", ({ state }) => state === "stopped" || count("start") > 2);
  expect(count("start")).toBe(2);

  await until(async () => (await peer.presence(seat.principal))?.status === "offline", "it to leave the mesh");
  const { delivered } = await peer.inbox(seat);
  await peer.dm(seat, "<afterwards>");
  expect((await world.json(["status"])).seats).toMatchObject([{ state: "stopped", pid: null, needsPerson: true }]);
  expect([count("start"), await peer.unacked(seat), (await peer.inbox(seat)).delivered.stream_seq]).toEqual([
    2,
    3,
    delivered.stream_seq,
  ]);
});
