// Which of two wishes for a seat stands, and what each leaves behind.
import { expect, test } from "vitest";
import { hasOpenWish } from "../../src/api/seat-record.ts";
import { isDraining } from "../../src/seat/machine/machine.ts";
import type { Halt, MachineEvent } from "../../src/seat/machine/types.ts";
import { satisfies } from "../../src/seat/machine/wishes.ts";
import { change, halt, type Move, OPEN, play, restart } from "./moves.ts";
import { fault, settingsOf } from "./simulation.ts";

const RESUME: MachineEvent = { type: "resume", by: "person" };

test("a new cap holds at once, and a change that was waiting does not take it back", () => {
  const { limits } = settingsOf("a", { "max-cost": 9 }).spec;
  const seat = play([OPEN, change("b"), { type: "limit", limits, overruled: { "max-cost": 1 } }]);
  expect([seat.machine.phase.name, isDraining(seat.machine)]).toEqual(["running", true]);
  expect(seat.record).toMatchObject({ settings: { spec: { limits } }, wish: { settings: { spec: { limits } } } });
  expect(seat.settle().record).toMatchObject({
    settings: { spec: { model: "b", limits } },
    overruled: { "max-cost": 1 },
  });
});

test("only a person's retirement erases the environment, and only a person takes one back", () => {
  const envAfter = (event: MachineEvent) => play([event, "settle"]).record.settings.envId;
  expect([halt("retire"), halt("retire", { by: "seat" }), halt("stop")].map(envAfter)).toEqual([
    undefined,
    "env of a",
    "env of a",
  ]);
  const wishAfter = (...moves: Move[]) => play(moves).record.wish;
  expect(wishAfter(halt("retire"), halt("stop"))).toMatchObject({ goal: "stop" });
  expect(wishAfter(halt("stop"), halt("retire", { by: "seat" }))).toMatchObject({ goal: "stop" });
  expect(wishAfter(halt("stop"), halt("retire", { by: "team" }))).toMatchObject({ goal: "retire" });
  expect(wishAfter(halt("stop", { by: "visit" }), halt("stop", { by: "down" }))).toMatchObject({ by: "down" });
  expect([satisfies("retire", "stop"), satisfies("stop", "stop"), satisfies("run", "run")]).toEqual([true, true, true]);
  expect([satisfies("stop", "retire"), satisfies("stop", "run")]).toEqual([false, false]);
});

test("a seat that was exported starts only by force, and its purge leaves the inbox to the new host", () => {
  const exported = { at: 1, was: play([]).record.wish, late: 0 };
  const gone: Move[] = [halt("stop", { paused: true, exported }), "settle"];
  for (const move of [restart(), { type: "resume", by: "person" } as const, halt("stop")])
    expect(play([...gone, move]).record).toEqual(play(gone).record);
  const forced = play([...gone, { type: "resume", by: "person", force: true }, "settle"]);
  expect([forced.machine.phase.name, forced.record.exported]).toEqual(["running", undefined]);
  const ownsInbox = (goal: Halt["goal"]) => play([...gone, halt(goal)]).record.settings.ownsInbox;
  expect([ownsInbox("retire"), ownsInbox("purge")]).toEqual([true, false]);
});

test("a change that was refused stays in sight through the seat's own moves, and no longer", () => {
  const refused: Move[] = [change("b"), "complete", fault("lasting"), "settle"];
  const own: MachineEvent = { type: "change", by: "seat", settings: settingsOf("c") };
  expect(play([...refused, own]).machine.rejection).toMatchObject({ by: "team" });
  expect(play([...refused, change("c")]).machine.rejection).toBeUndefined();
  expect(hasOpenWish(play(refused).record)).toBe(false);
});

test("a move of its own that was refused is forgotten with the seat's next", () => {
  const own = (model: string): Move => ({ type: "change", by: "seat", settings: settingsOf(model) });
  const refused: Move[] = [own("b"), "complete", fault("lasting"), "settle"];
  expect(play(refused).machine.rejection).toMatchObject({ by: "seat" });
  expect(play([...refused, own("c")]).machine.rejection).toBeUndefined();
});

test("a seat gets mail unless a wish waits for its turn, and a resume takes such a stop back with the same Pi", () => {
  const draining: Move[] = [OPEN, halt("stop", { when: "afterTurn" })];
  expect([[OPEN], draining].map((moves) => isDraining(play(moves).machine))).toEqual([false, true]);
  const seat = play([...draining, RESUME]);
  expect([seat.machine.phase.name, hasOpenWish(seat.record)]).toEqual(["running", false]);
});

test("a resume brings its settings to a stopped seat, and leaves a running one alone", () => {
  const resume: Move = { type: "resume", by: "team", settings: settingsOf("b") };
  expect(play([halt("stop"), "settle", resume, "settle"]).record.settings.spec.model).toBe("b");
  expect(play([resume]).record).toEqual(play([]).record);
});

test("a later change takes the place of one that waits, and joins a restart", () => {
  const urgent: Move = { type: "change", by: "seat", when: "now", settings: settingsOf("c") };
  expect(play([OPEN, change("b"), urgent]).machine.phase.name).toBe("ending");
  expect(play([OPEN, restart("b", { revertible: true }), change("c")]).record.wish).toMatchObject({
    by: "person",
    when: "now",
    restart: true,
    settings: { spec: { model: "c" } },
  });
});

test("down keeps the reason for an earlier stop, and hurries it only if told to", () => {
  const stopped: Move[] = [halt("stop", { when: "afterTurn" }), "settle"];
  expect(play([...stopped, halt("stop", { by: "down" })]).record).toEqual(play(stopped).record);
  const patient = halt("stop", { by: "down", when: "afterTurn" });
  expect(play([OPEN, halt("stop"), patient]).record.wish).toMatchObject({ by: "person", when: "now" });
});
