import * as fc from "fast-check";
import { expect, test } from "vitest";
import { hasOpenWish, wantedSettings } from "../../src/api/seat-record.ts";
import { isDraining } from "../../src/seat/machine/machine.ts";
import type { Halt, MachineEvent } from "../../src/seat/machine/types.ts";
import { fault, settingsOf, Simulation } from "./simulation.ts";

const GOALS = ["run", "stop", "retire", "purge"];
const halt = (goal: Halt["goal"], when: Halt["when"] = "now", by: Halt["by"] = "person"): MachineEvent => ({
  type: "halt",
  goal,
  when,
  by,
  reason: "Asked.",
});
const change = (model: string): MachineEvent => ({ type: "change", by: "team", settings: settingsOf(model) });

const anySettings = fc
  .tuple(fc.constantFrom("a", "b", "c"), fc.constantFrom(0, 1))
  .map(([model, ms]) => settingsOf(model, { "sleep-after": ms }));
const anyWhen = fc.constantFrom<Halt["when"]>("now", "afterTurn");
const anyCommand = fc.oneof(
  anySettings.map((settings): MachineEvent => ({ type: "restart", settings })),
  fc.constantFrom("a", "b", "c").map(change),
  fc.constantFrom<MachineEvent>({ type: "resume", by: "team" }, { type: "resume", by: "person" }),
  anyWhen.map((when): MachineEvent => ({ type: "halt", goal: "stop", when, by: "person", paused: true, reason: "" })),
  anyWhen.map((when) => halt("retire", when)),
  anyWhen.map((when) => halt("stop", when, "down")),
);
const anyHappening = fc.oneof(
  fc.constantFrom<MachineEvent>(
    { type: "wake" },
    { type: "sleep" },
    { type: "changeSession" },
    { type: "giveWay", isAsked: true },
    { type: "renew", reason: "" },
    { type: "progress" },
    { type: "leave" },
  ),
  fc.constantFrom<MachineEvent>({ type: "turn", turn: "open" }, { type: "turn", turn: "over" }),
  fc
    .constantFrom(...(["crash", "crash", "silence", "shortage", "overflow", "lasting", "takeover", "switch"] as const))
    .map((kind) => fault(kind)),
);
const anyStep = fc.oneof(
  { weight: 3, arbitrary: fc.record({ command: anyCommand }) },
  { weight: 4, arbitrary: fc.record({ happening: anyHappening }) },
  { weight: 6, arbitrary: fc.constant({ completes: true }) },
  { weight: 1, arbitrary: fc.record({ daemonDies: fc.nat() }) },
);

test("any order of commands, crashes and daemon deaths ends in what was last asked for, with never two Pis", async () => {
  const property = fc.property(fc.array(anyStep, { minLength: 10, maxLength: 80 }), fc.boolean(), (steps, purges) => {
    const seat = new Simulation(settingsOf("a"));
    const asked = { goal: "run", paused: false, model: "a" as string | undefined };
    // A start that fails may stop the seat or give up a change. Only a later command says what is wanted then.
    const unsure = { goal: false, model: false };
    for (const step of [...steps, ...(purges ? [{ command: halt("purge", "afterTurn") }] : [])]) {
      if ("completes" in step) seat.complete();
      else if ("daemonDies" in step) seat.killDaemon(step.daemonDies);
      else if ("happening" in step) {
        seat.feed(step.happening);
        unsure.goal ||= seat.record.wish.by === "seat";
        unsure.model ||= seat.machine.rejection !== undefined;
      } else {
        const { command } = step;
        seat.command(command);
        if ("settings" in command) [asked.model, unsure.model] = [command.settings?.spec.model, false];
        if (command.type === "resume" && command.by === "team" && asked.paused) continue;
        if (command.type === "restart" || command.type === "resume") asked.paused = false;
        if (command.type === "halt" && command.by === "person") asked.paused = command.paused ?? false;
        if (command.type === "restart" || command.type === "resume") [asked.goal, unsure.goal] = ["run", false];
        if (command.type === "halt" && command.by === "person") [asked.goal, unsure.goal] = [command.goal, false];
        else if (command.type === "halt") asked.goal = GOALS[Math.max(GOALS.indexOf(asked.goal), 1)]!;
      }
    }
    if (seat.machine.leaving) seat.settle().killDaemon(0);
    const { record, machine } = seat.settle();
    expect(hasOpenWish(record)).toBe(false);
    if (!unsure.goal) expect(record.wish.goal).toBe(asked.goal);
    if (!unsure.model) expect(record.settings.spec.model).toBe(asked.model);
    expect(record.wish.paused ?? false).toBe(asked.paused);
    expect(wantedSettings(record)).toBe(record.settings);
    const phases = { run: record.asleep ? "asleep" : "running", stop: "resting", retire: "resting", purge: "gone" };
    expect(machine.phase.name).toBe(phases[record.wish.goal]);
    if (asked.goal === "retire" && !unsure.goal) expect(record.settings.envId).toBeUndefined();
  });
  await fc.assert(property, { seed: 20_261, numRuns: 1500 });
});

function working() {
  const seat = new Simulation(settingsOf("a"));
  seat.complete();
  return seat;
}

test("a drain and a change each wait for the turn, and the later one does not undo the earlier one's hold on mail", () => {
  for (const commands of [
    [change("b"), halt("retire", "afterTurn")],
    [halt("retire", "afterTurn"), change("b")],
  ]) {
    const seat = working();
    for (const command of commands) {
      seat.command(command);
      expect([seat.machine.phase.name, isDraining(seat.machine)]).toEqual(["running", true]);
    }
    expect(seat.settle().record).toMatchObject({
      wish: { goal: "retire" },
      settings: { envId: undefined, spec: { model: "b" } },
    });
  }
});

test("a Pi that outlives the daemon is taken over, and finishes its turn before a drain or a change", () => {
  for (const command of [halt("retire", "afterTurn"), change("b")]) {
    const seat = working();
    seat.command(command);
    seat.killDaemon(1);
    expect(seat.effect).toMatchObject({ start: { takesOver: true, settings: { spec: { model: "a" } } } });
    seat.complete();
    expect([seat.machine.phase.name, isDraining(seat.machine)]).toEqual(["running", true]);
    expect(hasOpenWish(seat.settle().record)).toBe(false);
  }
});

test("a change that Pi cannot start with is given up, and a restart that fails stops the seat", () => {
  const seat = working().settle();
  seat.command(change("b"));
  seat.complete();
  seat.feed(fault("lasting"));
  expect(seat.settle().machine).toMatchObject({
    phase: { name: "running" },
    record: { settings: { spec: { model: "a" } } },
    rejection: { message: "It died." },
  });
  seat.command({ type: "restart", settings: settingsOf("b") });
  seat.complete();
  seat.feed(fault("crash"));
  expect(seat.settle().record.wish).toMatchObject({ goal: "stop", by: "seat", reason: "It died." });
});

function after(events: MachineEvent[], limits = {}) {
  const seat = new Simulation(settingsOf("a", limits)).settle();
  for (const event of events) {
    seat.feed(event);
    seat.settle();
  }
  return seat;
}

test("the first restart is immediate, later ones double, and the sixth crash in a row retires", () => {
  expect(after(Array(6).fill(fault("crash")))).toMatchObject({
    waits: [1000, 2000, 4000, 8000],
    record: { restarts: 5, wish: { goal: "retire", code: "crash_loop", reason: "Crashed 6 times in a row. It died." } },
  });
  expect(after(Array(8).fill(fault("crash", 1)), { "max-restarts": 9 }).waits).toEqual([
    1250, 2500, 5000, 10_000, 20_000, 30_000, 30_000,
  ]);
});

test("being up is not progress: only a boundary resets the count, and a silent provider never spends it", () => {
  const five: MachineEvent[] = Array(5).fill(fault("crash"));
  expect(after([...five, { type: "progress" }, ...five]).record).toMatchObject({ wish: { goal: "run" }, restarts: 10 });
  expect(after(Array(20).fill(fault("silence"))).record).toMatchObject({
    wish: { goal: "run" },
    crashesInRow: 0,
    restarts: 20,
  });
});

test("an overflow gets one restart, and another once it has been cured", () => {
  const overflow = fault("overflow");
  expect(after([overflow, overflow]).record.wish).toMatchObject({ goal: "stop", code: "context_full" });
  expect(after([overflow, { type: "progress" }, overflow]).machine.phase.name).toBe("running");
});

test("a sleeper starts no Pi until it is admitted, and one that is stopped in the queue resumes asleep", () => {
  const seat = new Simulation(settingsOf("a", { "sleep-after": 1 })).settle();
  seat.feed({ type: "giveWay", isAsked: true });
  seat.feed({ type: "sleep" });
  seat.settle().feed({ type: "wake" });
  expect([seat.machine.phase.name, seat.piMayLive, seat.machine.givesWay]).toEqual(["queued", false, false]);
  seat.command(halt("stop", "afterTurn", "down"));
  seat.settle().command({ type: "resume", by: "team" });
  expect(seat.settle().machine.phase.name).toBe("asleep");
});
