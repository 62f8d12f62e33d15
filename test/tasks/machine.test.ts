import { expect, test } from "vitest";
import { NOTHING } from "../../src/api/spent.ts";
import { isAtGate, isLanding, openQuestion, type Owed, stateOf, type TaskRecord } from "../../src/api/task-record.ts";
import { isOpen } from "../../src/api/task.ts";
import { advance, created, type NewTask, type TaskEvent } from "../../src/tasks/machine/machine.ts";
import { mailKeyOf } from "../../src/tasks/machine/transitions.ts";
import { outlookOf } from "../../src/tasks/outlook.ts";
import { CANCEL, conclude, judged, kept, MOVING, RESULTS } from "./moves.ts";
import { holderNamed, request } from "./samples.ts";

const seatId = "ann";
const BEGUN: TaskEvent = { type: "begun", holder: holderNamed(seatId), key: "t" };
const FROM_LEAD = { origin: "seat", from: holderNamed("lead") } as const;

/** `endTurn` reads whatever the holder has yet to read, and rests. */
function play(events: (TaskEvent | "endTurn")[], more: Partial<NewTask> = {}) {
  let { task } = created(request("t", more), 0);
  const owed: Owed[] = [];
  const apply = (event: TaskEvent) => {
    // The store reads a task's cost from the spending table.
    if (event.type === "spent") task = { ...task, costUsd: task.costUsd + event.added.usd };
    const next = advance(task, event, 1);
    task = next?.task ?? task;
    owed.push(...(next?.owed ?? []));
  };
  for (const event of [BEGUN, ...events]) {
    apply(event === "endTurn" ? { type: "read", seatId, keys: task.unread } : event);
    if (event === "endTurn") apply({ type: "rested", seatId });
  }
  return { task: { ...task, ...stateOf(task) }, owed };
}
const reply = (text: string): TaskEvent => ({ type: "replied", seatId, messageId: text, text });
const failedCheck: TaskEvent = { type: "checked", seatId, passed: false, command: "make", output: "boom" };

test("a reply without an outcome earns one reminder, and then ends the task as unanswered with that reply", () => {
  const reminded = play([reply("Sorry, I could not do this."), "endTurn"]);
  expect([reminded.task.state, reminded.owed]).toMatchObject([
    "working",
    [{ kind: "note", text: expect.stringContaining("only an outcome ends it") }],
  ]);
  const { task, owed } = play([reply("On it."), "endTurn", reply("Sorry."), "endTurn"], { origin: "elsewhere" });
  expect(task).toMatchObject({ state: "unanswered", answer: "Sorry." });
  expect(owed).toMatchObject([{ kind: "note" }, { kind: "message", part: { outcome: "unanswered" } }]);
});

test("silence gets one reminder, and the sender then hears of it without the chat text", () => {
  const { task, owed } = play(["endTurn", { type: "said", seatId, text: "private" }, "endTurn", "endTurn"], FROM_LEAD);
  expect(task).toMatchObject({ state: "unanswered", lastSaid: "private" });
  expect(owed.map((each) => each.seatId)).toEqual(["ann", "lead"]);
  expect(JSON.stringify(owed)).not.toContain("private");
  expect(outlookOf(task)).toEqual({ kind: "over" });
  expect(outlookOf(play(["endTurn", "endTurn"]).task)).toEqual({ kind: "needsPerson", need: "unanswered" });
});

test("done goes out only after the check, and the third failed check fails the task", () => {
  const done = (id: string): TaskEvent => ({
    type: "concluded",
    seatId,
    messageId: id,
    text: id,
    outcome: "done",
    hasCheck: true,
  });
  expect(play([done("a"), "endTurn"])).toMatchObject({ task: { state: "working" }, owed: [] });
  const passed = play([done("a"), "endTurn", failedCheck, done("b"), "endTurn", { ...failedCheck, passed: true }]);
  expect(passed.task.state).toBe("done");
  expect(passed.owed).toMatchObject([
    { text: expect.stringContaining("boom") },
    { text: "b", part: { outcome: "done" } },
  ]);
  const failed = play(["a", "b", "c"].flatMap((id) => [done(id), "endTurn" as const, failedCheck]));
  expect(failed.task).toMatchObject({ state: "failed", reason: "make still fails after 3 tries." });
});

test("the cap counts what every holder has spent", () => {
  const spent = (by: string): TaskEvent => ({
    type: "spent",
    seatId: by,
    added: { ...NOTHING, usd: 0.6 },
    caps: { usd: 1 },
  });
  const handover: TaskEvent[] = [
    { type: "gaveBack", seatId },
    { type: "begun", holder: holderNamed("bob"), key: "t~1" },
  ];
  expect(play([spent("ann"), ...handover, spent("bob")]).task).toMatchObject({ state: "failed", costUsd: 1.2 });
});

type Picker = <T>(choices: readonly T[]) => T;

function picker(seed: number): Picker {
  let state = seed;
  return (choices) => choices[((state = (state * 48_271) % 2_147_483_647) >> 4) % choices.length]!;
}

function anyEvent(task: TaskRecord, pick: Picker, id: string): TaskEvent {
  const by = { seatId: pick(["ann", "bob"]) };
  const [text, messageId, hasCheck, questionId] = [id, id, pick([true, false]), openQuestion(task)?.id ?? ""];
  const often: TaskEvent[] = [
    { type: "begun", holder: holderNamed(by.seatId), key: mailKeyOf(task) },
    { type: "read", ...by, keys: task.unread },
    { type: "rested", ...by },
    { type: "replied", ...by, messageId, text },
    { type: "checked", ...by, passed: pick([true, false, false]), command: "make", output: "" },
    { type: "answered", questionId, key: id, text },
  ];
  return pick([
    ...often,
    ...often,
    ...often,
    { type: "mailShown", ...by, key: id },
    { type: "spent", ...by, added: { ...NOTHING, usd: 1 }, caps: { usd: 3 } },
    { type: "asked", ...by, messageId, text, of: task.from.id, isForPerson: hasCheck },
    { type: "concluded", ...by, messageId, text, outcome: pick(["done", "failed"] as const), hasCheck },
    { type: "gaveBack", ...by },
    { type: "ignored", questionId },
    { type: pick(["seatRetired", "seatReturned"] as const) },
    {
      type: "heard",
      from: holderNamed("far"),
      messageId,
      text,
      part: pick([undefined, {}, { outcome: "question" as const }]),
    },
    pick<TaskEvent>([
      { type: "stopped", state: pick(["cancelled", "parked"] as const), reason: "No." },
      { type: "dismissed" },
    ]),
  ]);
}

// A kill makes a seat lose an event, or repeat it at once or later, perhaps when another seat holds the task.
test("under any kills a task has one holder at a time, ends exactly once, and its sender hears one outcome", () => {
  const endings = new Set<string>();
  for (let seed = 1; seed <= 1500; seed++) {
    const pick = picker(seed);
    let { task } = created(request("t", pick([{}, FROM_LEAD, { origin: "elsewhere" as const }])), 0);
    const [past, owed, faults]: [TaskEvent[], Owed[], string[]] = [[], [], []];
    let ends = 0;
    const apply = (event: TaskEvent) => {
      if (event.type === "spent") task = { ...task, costUsd: task.costUsd + event.added.usd };
      const next = advance(task, event, past.length);
      if (!next) return;
      if ("seatId" in event && task.holder?.seatId !== event.seatId) faults.push("a stranger acted");
      if (task.holder && next.task.holder && task.holder !== next.task.holder)
        faults.push("it was taken from its holder");
      if (!isOpen(task) && (stateOf(next.task).state !== stateOf(task).state || next.task.answer !== task.answer))
        faults.push("it came back");
      ends += next.steps.filter(({ kind }) => kind === "ended").length;
      owed.push(...next.owed);
      task = next.task;
    };
    for (let round = 0; round < 60; round++) {
      const event = anyEvent(task, pick, `m${round}`);
      past.push(event);
      for (const each of pick([[event], [event], [event, event], [], [pick(past)]])) apply(each);
    }
    // Left in peace with a silent model, it ends too.
    for (let round = 0; round < 8; round++) {
      apply({ type: "seatReturned" });
      apply({ type: "begun", holder: holderNamed("ann"), key: mailKeyOf(task) });
      const by = { seatId: task.holder?.seatId ?? "" };
      apply({ type: "answered", questionId: openQuestion(task)?.id ?? "", key: "answer", text: "" });
      apply({ type: "read", ...by, keys: task.unread });
      apply({ type: "rested", ...by });
      apply({ ...failedCheck, ...by });
    }
    const outcomes = owed.filter(({ replyTo }) => replyTo).length;
    if (outcomes > 1 || new Set(owed.map(({ id }) => id)).size < owed.length) faults.push("something was sent twice");
    expect({ seed, faults, ends, isOpen: isOpen(task) }).toEqual({ seed, faults: [], ends: 1, isOpen: false });
    endings.add(stateOf(task).state);
  }
  expect([...endings].sort()).toEqual(["cancelled", "done", "failed", "parked", "unanswered"]);
});

/** The next event of a task that nothing goes wrong with. */
function dueEvent(task: TaskRecord, id: string): TaskEvent {
  const { stage, unread } = task;
  const by = { seatId: task.holder?.seatId ?? "" };
  if (stage.name === "stranded") return { type: "seatReturned" };
  if (stage.name === "blocked") return { type: "blockerDone", id: stage.waitsFor[0]! };
  if (!task.holder) return { type: "begun", holder: holderNamed(seatId), key: mailKeyOf(task), hasSession: true };
  if (stage.name === "asking") {
    const { head, id: questionId } = stage.question;
    return head ? { type: "accepted" } : { type: "answered", questionId, key: id, text: "" };
  }
  if (stage.name === "working") return { ...conclude("done", true), ...by, messageId: id } as TaskEvent;
  if (stage.name === "checking") return { ...kept(id), ...by };
  if (stage.name === "gate") return { ...MOVING, ...by };
  if (stage.name === "landing") return { ...judged(RESULTS.landed, stage.head), ...by };
  return { type: "read", ...by, keys: unread };
}

function anyGateEvent(task: TaskRecord, pick: Picker, id: string): TaskEvent {
  const by = { seatId: pick([seatId, seatId, "bob"]) };
  const stage = task.stage.name === "stranded" ? task.stage.before : task.stage;
  const head = pick(["head" in stage ? stage.head : "", "head" in stage ? stage.head : "", "older"]);
  // Git reports a commit as landed only if it was allowed to move the branch.
  const results = Object.values(RESULTS).filter(({ kind }) => kind !== "landed" || task.intended !== undefined);
  const verdict = { ...judged(pick(results), head), ...by };
  const blocker = pick(["a", "b", "a2"]);
  return pick<TaskEvent>([
    ...Array.from({ length: 5 }, () => dueEvent(task, id)),
    verdict,
    verdict,
    verdict,
    { ...kept(id, pick([true, false]), pick([[], ["draft"]])), ...by },
    { ...MOVING, ...by },
    { type: "accepted" },
    { type: "worked", ...by, ms: 1, limitMs: 4 },
    { type: "stalled", reason: "It is at its cap." },
    pick<TaskEvent>([
      { type: pick(["blockerDone", "blockerWaived"] as const), id: blocker },
      { type: "blockerRetried", id: blocker, as: "a2" },
    ]),
    pick<TaskEvent>([CANCEL, { type: "gaveBack", ...by }, { type: "seatRetired" }, { type: "branchDropped" }]),
    anyEvent(task, pick, id),
  ]);
}

/** What is wrong with one step of a task of a worktree seat. */
function faultsOfStep(before: TaskRecord, event: TaskEvent, after: TaskRecord): string[] {
  const isVerdict = event.type === "judged" && event.result !== RESULTS.unknown;
  const waitsFor = before.stage.name === "blocked" ? before.stage.waitsFor : [];
  const faults = {
    "it came back": !isOpen(before) && stateOf(after).state !== stateOf(before).state,
    "it began to land after it had ended": !isOpen(before) && (isAtGate(after) || after.intended !== before.intended),
    "it began to land from outside the gate":
      isLanding(after) && !isLanding(before) && (event.type !== "moving" || stateOf(before).state !== "working"),
    "it stopped landing without word from git": isLanding(before) && !isLanding(after) && !isVerdict,
    "it has landed without being done": Boolean(after.landed) && stateOf(after).state !== "done",
    "it has landed without moving the branch": Boolean(after.landed) && after.intended === undefined,
    "a person has not accepted it":
      "isAccepted" in after.stage &&
      after.stage.isAccepted &&
      before.stage.name === "asking" &&
      event.type !== "accepted",
    "it was begun while it was blocked": waitsFor.length > 0 && after.holder !== undefined,
    "it left a blocker behind": waitsFor.length > 1 && after.stage.name === "queued",
    "it outlived its third failed check": after.failedChecks >= 3 && isOpen(after),
    "it lost its branch while it was open": isOpen(after) && before.branch !== undefined && after.branch === undefined,
  };
  return Object.entries(faults).flatMap(([fault, isSo]) => (isSo ? fault : []));
}

test("under any kills a task at the gate lands at most once, never after a cancel, and ends once", () => {
  const seen = new Set<string>();
  for (let seed = 1; seed <= 1500; seed++) {
    const pick = picker(seed);
    const stage = pick([undefined, { name: "blocked" as const, waitsFor: ["a", "b"], sender: "lead" }]);
    let { task } = created(request("t", pick([{}, FROM_LEAD, { to: holderNamed(seatId) }])), 0, stage);
    const [past, owed, faults, story]: [TaskEvent[], string[], string[], string[]] = [[], [], [], []];
    const apply = (event: TaskEvent) => {
      const next = advance(task, event, past.length);
      if (!next) return;
      faults.push(...faultsOfStep(task, event, next.task));
      story.push(...next.steps.map(({ kind }) => kind));
      owed.push(...next.owed.map(({ id }) => id));
      task = next.task;
    };
    for (let round = 0; round < 50; round++) {
      const event = anyGateEvent(task, pick, `m${round}`);
      past.push(event);
      for (const each of pick([[event], [event], [event, event], [], [pick(past)]])) apply(each);
    }
    for (let round = 0; round < 12; round++) apply(dueEvent(task, `last${round}`));
    const count = (kind: string) => story.filter((each) => each === kind).length;
    if (new Set(owed).size < owed.length) faults.push("something was sent twice");
    expect({ seed, faults, ends: count("ended"), landings: count("landed") }).toEqual({
      seed,
      faults: [],
      ends: 1,
      landings: Number(Boolean(task.landed)),
    });
    for (const each of [...story, stateOf(task).state]) seen.add(each);
  }
  const wanted = ["unblocked", "uncommitted", "conflict", "accepted", "stalled", "landed", "cancelled", "failed"];
  expect(wanted.filter((each) => !seen.has(each))).toEqual([]);
});
