// The rules of the task machine about questions, peers outside the home, and ends over the holder's head.
import { expect, test } from "vitest";
import type { Owed, TaskPart } from "../../src/api/task.ts";
import { advance, created } from "../../src/tasks/machine.ts";
import type { NewTask, TaskEvent } from "../../src/tasks/machine-types.ts";
import { holderNamed, request } from "./samples.ts";

const seatId = "ann";
const BEGUN: TaskEvent = { type: "begun", holder: holderNamed(seatId), key: "t" };
const READ: TaskEvent = { type: "read", seatId, keys: ["t"] };
const RESTED: TaskEvent = { type: "rested", seatId, hasCheck: false };
const ASKED: TaskEvent = { type: "asked", seatId, messageId: "q", text: "Why?", of: "local.lead", isForPerson: false };
const CANCEL = { type: "stopped", state: "cancelled", reason: "No." } as const;
const TO_FAR = { to: { id: "local.far", name: "far" } };
const reply = (text: string): TaskEvent => ({ type: "replied", seatId, messageId: text, text });
const conclude = (outcome: "done" | "failed", hasCheck = false): TaskEvent => ({
  type: "concluded",
  seatId,
  messageId: "last",
  text: "Last.",
  outcome,
  hasCheck,
});
const hear = (part?: TaskPart, name = "far", messageId = "h"): TaskEvent => ({
  type: "heard",
  from: holderNamed(name),
  messageId,
  text: "Heard.",
  part,
});

/** Each event happens at the time that is its place in the list, counted from 1. */
function play(events: TaskEvent[], more: Partial<NewTask> = {}) {
  let { task } = created(request("t", more), 0);
  const [owed, story]: [Owed[], string[]] = [[], []];
  events.forEach((event, index) => {
    const next = advance(task, event, index + 1);
    task = next?.task ?? task;
    owed.push(...(next?.owed ?? []));
    story.push(...(next?.steps.map(({ kind }) => kind) ?? []));
  });
  return { ...task, owed, story: story.join(" ") };
}

test("a task keeps the times at which it was first begun and at which it ended", () => {
  const stranded: TaskEvent = { type: "stranded", isStranded: true };
  expect(play([stranded, stranded])).toMatchObject({ begunAt: undefined, endedAt: undefined, story: "stranded" });
  expect(play([stranded, BEGUN, conclude("failed"), { type: "retried", as: "u" }])).toMatchObject({
    begunAt: 2,
    endedAt: 3,
    changedAt: 4,
    retriedAs: "u",
    isStranded: false,
  });
});

test("only a task that has ended can be retried, and only one that needs a person can be dismissed", () => {
  const both: TaskEvent[] = [{ type: "dismissed" }, { type: "retried", as: "u" }];
  expect(play([BEGUN, ...both]).story).toBe("begun");
  expect(play([BEGUN, conclude("done"), both[0]!]).isDismissed).toBe(false);
  expect(play([{ ...CANCEL, state: "parked" }, both[0]!]).isDismissed).toBe(true);
});

test("a task that asks does not end with its turn, and the right answer alone sets it to work again", () => {
  const answer = (questionId: string): TaskEvent => ({ type: "answered", questionId, key: "a", text: "Because." });
  const asking = [BEGUN, READ, reply("On it."), ASKED, ASKED, RESTED];
  expect(play([...asking, answer("other")])).toMatchObject({ state: "asking", story: "begun replied asked" });
  expect(play([...asking, answer("q"), RESTED])).toMatchObject({ state: "working", cues: ["a"], owed: [] });
  const read: TaskEvent = { type: "read", seatId, keys: ["a"] };
  expect(play([BEGUN, READ, ASKED, reply("Well?"), answer("q"), read, RESTED]).story).toMatch(/reminded$/);
});

test("a question that a seat lets lie goes to a person, once", () => {
  const ignored = (questionId: string): TaskEvent => ({ type: "ignored", questionId });
  expect(play([BEGUN, ASKED, ignored("other")]).question?.isForPerson).toBe(false);
  const task = play([BEGUN, ASKED, ignored("q"), ignored("q")]);
  expect([task.question?.isForPerson, task.story]).toEqual([true, "begun asked ignored"]);
});

test("a check is run only on a done, and what follows that done is not the answer", () => {
  expect(play([BEGUN, conclude("failed", true)])).toMatchObject({ state: "failed", owed: [{ id: "last" }] });
  const passed: TaskEvent = { type: "checked", seatId, passed: true, command: "make", output: "" };
  expect(play([BEGUN, passed]).state).toBe("working");
  expect(play([BEGUN, conclude("done", true), ASKED, passed]).state).toBe("asking");
  expect(play([BEGUN, conclude("done", true), reply("P.S."), reply("P.S."), passed])).toMatchObject({
    answer: "Last.",
    story: "begun replied replied checkPassed ended",
  });
});

test("the cap fails a task as it is reached, and what is spent after the end is still counted", () => {
  const spent = (usd: number, capUsd: number): TaskEvent => ({ type: "spent", seatId, usd, capUsd });
  expect([spent(1, 0), spent(1, 2), spent(2, 2)].map((event) => play([BEGUN, event]).state)).toEqual([
    "working",
    "working",
    "failed",
  ]);
  expect(play([BEGUN, conclude("done"), spent(3, 2)])).toMatchObject({ state: "done", costUsd: 3 });
});

test("only a role request can be given back, and the next holder starts afresh", () => {
  const events: TaskEvent[] = [BEGUN, READ, RESTED, reply("Half."), { type: "gaveBack", seatId }];
  expect(play(events, TO_FAR).state).toBe("working");
  const task = play(events);
  expect(task).toMatchObject({ state: "queued", answer: undefined, isReminded: false, cues: [] });
  expect(task.owed.at(-1)).toMatchObject({ kind: "aside", seatId });
  expect(play([...events, hear(undefined, seatId)]).state).toBe("queued");
});

test.each<[string, TaskEvent[], object]>([
  ["a plain Cotal peer's reply is done", [hear()], { state: "done", answer: "Heard.", begunAt: 1 }],
  ["a seat's plain reply is not", [hear({}), hear({})], { state: "working", story: "replied" }],
  ["a failure keeps its words", [hear({ outcome: "failed" })], { state: "failed", answer: "Heard." }],
  ["a limit gives its reason", [hear({ outcome: "parked" })], { state: "parked", reason: "Heard." }],
  ["a question is for the operator", [hear({ outcome: "question" })], { question: { isForPerson: true } }],
  ["a reply does not answer it", [hear({ outcome: "question" }), hear({}, "far", "i")], { state: "asking" }],
  ["a stranger ends nothing", [hear(undefined, "stranger")], { state: "queued" }],
  ["nor does anyone while a seat here holds it", [BEGUN, hear()], { state: "working" }],
])("from outside the home, %s", (_rule, events, expected) => {
  expect(play(events, TO_FAR)).toMatchObject(expected);
});

test.each<[string, Partial<NewTask>, object, string[]]>([
  ["the operator", {}, {}, ["aside ann"]],
  ["a seat", { origin: "seat", from: holderNamed("lead") }, {}, ["note lead", "aside ann"]],
  ["its own holder", { origin: "seat", from: holderNamed(seatId) }, {}, ["note ann"]],
  ["another peer", { origin: "foreign" }, {}, ["message ann", "aside ann"]],
  ["a peer who has been told", { origin: "foreign" }, { toldAs: "m" }, ["aside ann"]],
  ["a peer who need not be", { origin: "foreign" }, { isSilent: true }, ["aside ann"]],
])("when a task from %s is withdrawn, each who waits is told once", (_from, more, how, told) => {
  const { owed, isDelivered } = play([BEGUN, { ...CANCEL, ...how }], more);
  expect([owed.map((each) => `${each.kind} ${each.seatId}`), isDelivered]).toEqual([told, true]);
});

test("a task's mail counts as delivered only once that mail itself was read", () => {
  const cued: TaskEvent = { type: "cued", seatId, key: "news" };
  expect(play([BEGUN, cued, { type: "read", seatId, keys: ["news"] }])).toMatchObject({ isDelivered: false });
  expect(play([BEGUN, cued, READ])).toMatchObject({ isDelivered: true, cues: ["news"] });
});
