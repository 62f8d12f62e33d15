// What each fault costs a seat, and what a person is told of it.
import { expect, test } from "vitest";
import { adviceText } from "../../src/api/command-line.ts";
import { adviceOf } from "../../src/api/seat-record.ts";
import type { Fault, MachineEvent } from "../../src/seat/machine/types.ts";
import { change, halt, type Move, OPEN, play, restart } from "./moves.ts";
import { fault, settingsOf } from "./simulation.ts";

function crashWith(more: Partial<Fault>): MachineEvent {
  const crash = fault("crash") as Extract<MachineEvent, { type: "failed" }>;
  return { ...crash, fault: { ...crash.fault, ...more } };
}

test("each kind of fault has its own cost", () => {
  expect(play([fault("lasting"), "settle"]).record.wish).toMatchObject({ goal: "stop", code: "pi_failed" });
  expect(play([fault("takeover"), "settle"])).toMatchObject({ waits: [], record: { restarts: 0, crashes: [] } });
  const short = play([fault("shortage"), "settle", fault("shortage"), "settle"], { "restart-delay": 0 });
  expect(short).toMatchObject({ waits: [500, 500], record: { restarts: 0, crashesInRow: 0 } });
  expect(
    play(Array.from({ length: 7 }, () => [fault("silence"), "settle"] as Move[]).flat()).record.crashes,
  ).toHaveLength(5);
});

test("a restart forgives the crashes, and keeps the suspects from a new session only", () => {
  const dying = crashWith({ inFlight: ["m"], stderr: "one\n TypeError: two\nthree" });
  const after = (...moves: Move[]) => play([dying, "settle", ...moves], { "max-restarts": 0 }).record;
  expect(after().wish.reason).toBe("It died. Last stderr: TypeError: two In flight: m.");
  expect(after(restart())).toMatchObject({ crashesInRow: 0, withhold: undefined });
  const fresh = restart("a", { settings: { ...settingsOf("a"), sessionId: "new" } });
  expect(after(fresh).withhold).toEqual(["m"]);
  expect(after(fresh, "settle", { type: "progress" })).toMatchObject({ withhold: undefined, suspects: [] });
});

test("a crash is kept whole, and told by its last line where none names an error", () => {
  const stderr = `one\ntwo\n${"x".repeat(400)}`;
  const { machine, record } = play([crashWith({ stderr, at: 7 })]);
  expect(record.crashes).toEqual([{ at: 7, reason: "It died.", stderr }]);
  expect(machine.setback?.message).toBe(`It died. Last stderr: ${"x".repeat(300)}`);
});

test("a start that nobody asked for is tried again when it fails", () => {
  const seat = play([fault("crash"), "complete", fault("crash"), "settle"]);
  expect([seat.machine.phase.name, seat.record.restarts]).toEqual(["running", 2]);
});

test("why Pi starts again stays in sight, unless a person has asked for that start", () => {
  const setbackAfter = (...moves: Move[]) => play([...moves, "complete"]).machine.setback?.message;
  expect(setbackAfter(fault("takeover"))).toBe("It died.");
  expect(setbackAfter({ type: "renew", reason: "New." })).toBe("New.");
  expect(setbackAfter(fault("crash"), restart())).toBeUndefined();
});

test("a full context names the command that leads on", () => {
  const { wish } = play([fault("overflow"), "settle", fault("overflow")]).record;
  expect(adviceText(adviceOf(wish))).toContain("cotal-pi restart ada --new-session");
});

test("an overflow gets its one restart anew after a person's restart, and after progress that follows a crash", () => {
  const ways: Move[][] = [
    [restart(), "settle"],
    [fault("crash"), "settle", { type: "progress" }],
  ];
  for (const between of ways)
    expect(play([fault("overflow"), "settle", ...between, fault("overflow")]).record.wish.goal).toBe("run");
});

test("progress that is heard of only once the seat sleeps still forgives its crashes", () => {
  const seat = play([fault("crash"), "settle", { type: "sleep" }, "settle", { type: "progress" }]);
  expect(seat.record.crashesInRow).toBe(0);
});

test("a change that waits for the turn is not tried by the start that follows a crash", () => {
  expect(play([OPEN, change("b"), fault("crash"), "complete"]).effect).toMatchObject({
    start: { checks: undefined, settings: { spec: { model: "a" } } },
  });
});

test("a Pi is shown sound by progress also after a person has forgiven its crashes", () => {
  const dying: Move[] = [crashWith({ inFlight: ["m"] }), "settle"];
  const resumed: Move[] = [halt("stop"), "settle", { type: "resume", by: "person" }, "settle"];
  const { record } = play([...dying, ...dying, ...resumed, { type: "progress" }], { "max-restarts": 1 });
  expect(record).toMatchObject({ restarts: 2, inquiry: { isPiSound: true } });
});
