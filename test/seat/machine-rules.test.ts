// The rules of a seat's machine that its property test, which looks only at the end, does not pin down.
import { expect, test } from "vitest";
import { hasOpenWish } from "../../src/api/seat-record.ts";
import { NOTHING } from "../../src/api/spent.ts";
import { abandoned, advance, isUnderWay, machineOf } from "../../src/seat/machine/machine.ts";
import type { Halt, MachineEvent } from "../../src/seat/machine/types.ts";
import { asleep, change, halt, inBackoff, type Move, OPEN, play, restart, SLEEPER } from "./moves.ts";
import { fault, settingsOf } from "./simulation.ts";

const BARRED: MachineEvent = { type: "barred", by: "there" };
const FREED: MachineEvent = { type: "barred", by: undefined };
const SWITCH: MachineEvent = { type: "changeSession" };
const failedSwitch: Move[] = [SWITCH, fault("switch"), "settle"];
const thrice: Move[] = [...failedSwitch, ...failedSwitch, ...failedSwitch];
const standingBy: Move[] = [OPEN, BARRED, "complete"];
const startingAfterCrash: Move[] = [fault("crash"), "complete"];

test.each<[string, Move[], string]>([
  ["sleep does not cut a turn off", [OPEN, { type: "sleep" }], "running"],
  ["a new extension does not cut a turn off", [OPEN, { type: "renew", reason: "" }], "running"],
  ["a new extension is taken when idle", [{ type: "renew", reason: "" }], "ending"],
  ["another session does not cut a turn off", [OPEN, SWITCH], "running"],
  ["another session needs no new Pi", [SWITCH], "switching"],
  ["a stop calls a switch off", [SWITCH, halt("stop")], "ending"],
  ["so does a change", [SWITCH, change("b")], "ending"],
  ["and a Pi that has to be renewed", [SWITCH, { type: "renew" }], "ending"],
  ["switches that keep failing are given up", [...thrice, SWITCH], "ending"],
  ["until a restart", [...thrice, restart(), "settle", SWITCH], "switching"],
  ["one that works forgives the others", [...thrice.slice(3), SWITCH, "settle", ...failedSwitch, SWITCH], "switching"],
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
  ["a lease that is taken ends Pi in mid-turn", [OPEN, BARRED], "ending"],
  ["it then stands by", [BARRED, "complete"], "barred"],
  ["also from sleep", [...asleep, BARRED], "barred"],
  ["and from a wait", [...inBackoff, BARRED], "barred"],
  ["mail does not end the standing by", [...standingBy, { type: "wake" }], "barred"],
  ["a lease that is free does", [...standingBy, FREED], "starting"],
  ["so do new settings, though a turn was cut off", [...standingBy, change("b")], "starting"],
  ["and a stop", [...standingBy, halt("stop")], "parting"],
  ["and a supervisor that leaves", [...standingBy, { type: "leave" }], "parting"],
  ["a change calls off a start that follows a crash", [...startingAfterCrash, change("b")], "ending"],
  ["a change to the same settings does not", [...startingAfterCrash, change("a")], "starting"],
  ["a change that is taken back calls its start off", [change("b"), "complete", change("a")], "ending"],
  ["a seat that gives up does not wait for its turn", [OPEN, fault("lasting"), "complete"], "parting"],
  ["a purge removes the seat once it is off the mesh", [halt("purge"), "complete", "complete"], "removing"],
])("%s", (_rule, moves, phase) => {
  const { machine } = play(moves);
  expect(machine.phase.name).toBe(phase);
  expect(isUnderWay(machine)).toBe(["starting", "switching", "ending", "parting", "removing"].includes(phase));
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

test("a switch that fails is no crash", () => {
  const { record, waits } = play(thrice, { "max-restarts": 0 });
  expect([record.wish.goal, record.restarts, record.crashes, waits]).toEqual(["run", 0, [], []]);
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
  ["it had been stopped", [halt("stop", { when: "afterTurn" }), "settle"], false],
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

test("a Pi that outlived the daemon is taken over for a wish that needs no new one, unless it never had started", () => {
  const { record } = play([]);
  const phaseOf = (provisional: boolean) =>
    advance(machineOf({ ...record, met: 0, provisional }), { type: "load", hasPi: true })[0].phase.name;
  expect([phaseOf(false), phaseOf(true)]).toEqual(["starting", "ending"]);
});

test("a first start that nobody waits for is purged at once, with the reason", () => {
  expect(abandoned({ ...play([]).record, provisional: true }).wish).toMatchObject({
    goal: "purge",
    when: "now",
    by: "down",
    reason: expect.stringContaining("went down"),
  });
});

test("whoever asked for a start does not wait for a lease that is taken, and the new settings are kept", () => {
  const asked: Move[] = [restart("b"), "complete"];
  const seat = play([...asked, BARRED, "complete"]);
  expect([hasOpenWish(seat.record), seat.record.settings.spec.model]).toEqual([false, "b"]);
  expect(seat.effect).toEqual({ type: "standBy" });
  expect(hasOpenWish(play([...asked, FREED]).record)).toBe(true);
});

test("a start waits to join only a mesh that is new to the seat", () => {
  const settings = settingsOf("a");
  const moved = { ...settings, spec: { ...settings.spec, mesh: { kind: "local", space: "other" } } };
  expect(play([restart("b"), "complete"]).effect).toMatchObject({ start: { isNewcomer: false } });
  expect(play([restart("a", { settings: moved }), "complete"]).effect).toMatchObject({ start: { isNewcomer: true } });
});

test("a sleeper takes a change that needs no Pi as it sleeps", () => {
  const settings = { ...settingsOf("a"), envId: "new" };
  const seat = play([...asleep, { type: "change", by: "team", settings }, "settle"]);
  expect([seat.machine.phase.name, seat.record.settings.envId]).toEqual(["asleep", "new"]);
});

test("a seat that waits for a place joins the queue once", () => {
  const { machine } = play([...asleep, { type: "wake" }], SLEEPER);
  expect(advance(machine, { type: "wake" })).toEqual([machine, []]);
});

test("a seat that was at work when it lost its place is not put to sleep by a stop in the queue", () => {
  const seat = play([OPEN, ...startingAfterCrash, halt("stop", { by: "down" }), "settle"], SLEEPER);
  expect(seat.record.asleep).toBe(false);
});

test("a running seat gives way for as long as it is asked to", () => {
  const giveWay = (isAsked: boolean): Move => ({ type: "giveWay", isAsked });
  expect(play([giveWay(true)]).machine.givesWay).toBe(true);
  expect(play([giveWay(true), giveWay(false)]).machine.givesWay).toBe(false);
});

test("a seat that is handed back leaves the foreground, and keeps no environment", () => {
  const { record } = play([]);
  const [after] = advance(machineOf({ ...record, foreground: true }), { type: "handBack" });
  expect(after.record).toMatchObject({ foreground: false, settings: { ...record.settings, envId: undefined } });
});

test("a seat's cost adds up over its sessions, and a tally that comes twice counts once", () => {
  const tallied = (sessionId: string, usd: number): Move => ({
    type: "tallied",
    tally: { ...NOTHING, sessionId, usd, bytes: 0, mark: 0 },
  });
  expect(play([tallied("one", 2), tallied("one", 2), tallied("two", 1)]).record.costUsd).toBe(3);
});
