// The rules of a seat's machine that its property test, which looks only at the end, does not pin down.
import { expect, test } from "vitest";
import { hasOpenWish } from "../../src/api/seat-record.ts";
import { advance, isDraining, isUnderWay, machineOf } from "../../src/seat/machine.ts";
import type { Halt, MachineEvent } from "../../src/seat/machine-types.ts";
import { satisfies } from "../../src/seat/wishes.ts";
import { fault, settingsOf, Simulation } from "./simulation.ts";

type Move = MachineEvent | "complete" | "settle";
const SLEEPER = { "sleep-after": 1 };
const OPEN: MachineEvent = { type: "turn", turn: "open" };
const halt = (goal: Halt["goal"], more: Partial<Halt> = {}): MachineEvent => ({
  type: "halt",
  goal,
  when: "now",
  by: "person",
  reason: "Asked.",
  ...more,
});
const restart = (model = "a", more = {}): MachineEvent => ({ type: "restart", settings: settingsOf(model), ...more });
const change = (model: string, limits = {}): MachineEvent => ({
  type: "change",
  by: "team",
  settings: settingsOf(model, limits),
});

/** Plays the moves on a seat that is idle. */
function play(moves: Move[], limits = {}) {
  const seat = new Simulation(settingsOf("a", limits)).settle();
  for (const move of moves) {
    if (typeof move === "string") seat[move]();
    else seat.command(move);
  }
  return seat;
}
const inBackoff: Move[] = [fault("crash"), "settle", fault("crash"), "complete"];
const asleep: Move[] = [{ type: "sleep" }, "settle"];

test.each<[string, Move[], string]>([
  ["sleep does not cut a turn off", [OPEN, { type: "sleep" }], "running"],
  ["a new extension does not cut a turn off", [OPEN, { type: "renew", reason: "" }], "running"],
  ["a new extension is taken when idle", [{ type: "renew", reason: "" }], "ending"],
  ["a stop after the turn waits", [OPEN, halt("stop", { when: "afterTurn" })], "running"],
  ["a stop does not wait", [OPEN, halt("stop")], "ending"],
  ["a restart does not wait", [OPEN, restart()], "ending"],
  ["a restart after the turn waits", [OPEN, restart("a", { when: "afterTurn" })], "running"],
  ["a change waits, also behind a restart that is over", [restart(), "settle", OPEN, change("b")], "running"],
  ["a change to the same settings needs no new Pi", [change("a")], "running"],
  ["a change does not hold up a restart", [OPEN, restart(), "complete", change("b"), "complete"], "starting"],
  ["down cuts a drain short", [OPEN, halt("retire", { when: "afterTurn" }), halt("stop", { by: "down" })], "ending"],
  ["a second crash waits", inBackoff, "backoff"],
  ["a restart ends that wait", [...inBackoff, restart()], "starting"],
  ["a supervisor that leaves ends that wait", [...inBackoff, { type: "leave" }], "parting"],
  ["a stop as Pi ends skips that wait", [...inBackoff.slice(0, 3), halt("stop"), "complete"], "parting"],
  ["a stop calls a start off", [restart(), "complete", halt("stop")], "ending"],
  ["a later restart calls a start off", [restart(), "complete", restart("b")], "ending"],
  ["a prompt wakes a sleeper", [...asleep, { type: "prompt", text: "Go", at: 1 }], "starting"],
  ["mail does not wake a stopped seat", [...asleep, halt("stop"), "settle", { type: "wake" }], "resting"],
  ["a lease that is taken ends Pi in mid-turn", [OPEN, { type: "barred", by: "there" }], "ending"],
  ["it then stands by", [{ type: "barred", by: "there" }, "complete"], "barred"],
  ["also from sleep", [...asleep, { type: "barred", by: "there" }], "barred"],
  ["and from a wait", [...inBackoff, { type: "barred", by: "there" }], "barred"],
])("%s", (_rule, moves, phase) => {
  const { machine } = play(moves);
  expect(machine.phase.name).toBe(phase);
  expect(isUnderWay(machine)).toBe(["starting", "ending", "parting"].includes(phase));
});

test("an event that is meant for another phase changes nothing", () => {
  const meantFor: [MachineEvent, string[]][] = [
    [{ type: "admit" }, ["queued"]],
    [{ type: "ready" }, ["starting"]],
    [{ type: "ended" }, ["ending"]],
    [{ type: "backoffOver" }, ["backoff"]],
    [{ type: "parted" }, ["parting"]],
    [{ type: "removed" }, ["removing"]],
    [{ type: "sleep" }, ["running"]],
    [{ type: "renew", reason: "" }, ["running"]],
    [{ type: "giveWay", isAsked: true }, ["running"]],
    [{ type: "progress" }, ["running", "asleep"]],
    [OPEN, ["running"]],
    [fault("crash"), ["starting", "running"]],
  ];
  const stop: Move[] = [halt("stop"), "complete"];
  const ways: Move[][] = [[], asleep, inBackoff, [restart()], [restart(), "complete"], stop, [...stop, "settle"]];
  for (const { machine } of [...ways, [halt("purge"), "settle"] as Move[]].map((way) => play(way)))
    for (const [event, phases] of meantFor)
      if (!phases.includes(machine.phase.name))
        expect(advance(machine, event), `${event.type} in ${machine.phase.name}`).toEqual([machine, []]);
});

test("a seat that is being removed cannot be brought back", () => {
  const seat = play([halt("purge"), "complete", "complete", restart()]);
  expect([seat.machine.phase.name, seat.record.wish.goal]).toEqual(["removing", "purge"]);
  seat.settle().command(restart());
  expect([seat.machine.phase.name, seat.record.wish.goal]).toEqual(["gone", "purge"]);
});

test.each<[string, Move[], boolean]>([
  ["nothing was asked", [], true],
  ["a stop was to wait for the turn", [halt("stop", { when: "afterTurn" })], true],
  ["a stop was not", [halt("stop")], false],
  ["a restart was asked for", [restart()], false],
  ["a change was to be made at once", [{ ...change("b"), when: "now" } as MachineEvent], false],
])("a Pi that outlived the daemon, when %s", (_asked, moves, isTakenOver) => {
  const [, effects] = advance(machineOf(play([OPEN, ...moves]).record), { type: "load", hasPi: true });
  expect(effects).toMatchObject([isTakenOver ? { start: { takesOver: true, isNewcomer: false } } : { type: "end" }]);
});

test("a first start that fails, or that nobody waits for any more, leaves no seat", () => {
  const record = { ...play([]).record, met: 0, provisional: true };
  const [starting, effects] = advance(machineOf(record), { type: "load", hasPi: false });
  expect(effects).toMatchObject([{ start: { isNewcomer: true, checks: 1 } }]);
  const goalAfter = (event: MachineEvent) => advance(starting, event)[0].record.wish.goal;
  expect([fault("crash"), { type: "leave" } as const, halt("stop")].map(goalAfter)).toEqual(Array(3).fill("purge"));
  expect(advance(starting, { type: "ready" })[0].record).toMatchObject({ provisional: false, met: 1 });
});

test("prompts wait in order, and are given again unless the session holds them", () => {
  const prompts: Move[] = ["One", "Two"].map((text, at) => ({ type: "prompt", text, at: at + 1 }));
  const promptAfter = (...moves: Move[]) => play([...prompts, ...moves]).record.prompt?.text;
  const crash: Move[] = [fault("crash"), "complete"];
  expect(promptAfter(...crash, { type: "ready", lastPromptAt: 1 })).toBe("One\n\nTwo");
  expect(promptAfter(...crash, { type: "ready", lastPromptAt: 2 })).toBeUndefined();
  expect(promptAfter(...crash, { type: "promptTaken" })).toBe("One\n\nTwo");
  expect(promptAfter({ type: "promptTaken" })).toBeUndefined();
});

test("a seat keeps its own model in mind while it runs on the fallback", () => {
  const onFallback = { ...settingsOf("a"), fallback: { until: 1, reason: "Down." } };
  const seat = play([restart(), "complete", { type: "ready", model: "own" }]);
  for (const event of [restart("a", { settings: onFallback }), { type: "ended" }, { type: "ready", model: "spare" }])
    [seat.machine] = advance(seat.machine, event as MachineEvent);
  expect(seat.record).toMatchObject({ model: "own", settings: onFallback });
});

test("a sleeper wakes only for a change that a start must prove", () => {
  const phaseAfter = (spec: object) => {
    const settings = settingsOf("a", SLEEPER);
    const wish: MachineEvent = {
      type: "change",
      by: "team",
      settings: { ...settings, spec: { ...settings.spec, ...spec } },
    };
    return play([...asleep, wish, "settle"], SLEEPER).machine.phase.name;
  };
  expect([{ model: "b" }, { fallbackModel: "b" }, { cwd: "/b" }].map(phaseAfter)).toEqual(Array(3).fill("running"));
  expect(phaseAfter({ verify: "make" })).toBe("asleep");
  expect(play([...asleep, restart(), "settle"]).machine.phase.name).toBe("running");
});

test.each<[Partial<Halt>, string]>([
  [{ by: "down" }, "asleep"],
  [{ paused: true }, "asleep"],
  [{ by: "team", code: "budget" }, "asleep"],
  [{ by: "team", code: "deadline" }, "asleep"],
  [{}, "running"],
])("a sleeper that was stopped with %j is %s when it resumes", (how, phase) => {
  const moves: Move[] = [...asleep, halt("stop", how), "settle", { type: "resume", by: "person" }, "settle"];
  expect(play(moves).machine.phase.name).toBe(phase);
});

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
  const crash = fault("crash") as Extract<MachineEvent, { type: "failed" }>;
  const dying = { ...crash, fault: { ...crash.fault, inFlight: ["m"], stderr: "one\n TypeError: two\nthree" } };
  const after = (...moves: Move[]) => play([dying, "settle", ...moves], { "max-restarts": 0 }).record;
  expect(after().wish.reason).toBe("It died. Last stderr: TypeError: two In flight: m.");
  expect(after(restart())).toMatchObject({ crashesInRow: 0, withhold: undefined });
  const fresh = restart("a", { settings: { ...settingsOf("a"), sessionId: "new" } });
  expect(after(fresh).withhold).toEqual(["m"]);
  expect(after(fresh, "settle", { type: "progress" })).toMatchObject({ withhold: undefined, suspects: [] });
});

test("a change that was refused stays in sight through the seat's own moves, and no longer", () => {
  const refused: Move[] = [change("b"), "complete", fault("lasting"), "settle"];
  const own: MachineEvent = { type: "change", by: "seat", settings: settingsOf("c") };
  expect(play([...refused, own]).machine.rejection).toMatchObject({ by: "team" });
  expect(play([...refused, change("c")]).machine.rejection).toBeUndefined();
  expect(hasOpenWish(play(refused).record)).toBe(false);
});
