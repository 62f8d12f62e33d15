// The rules of the task machine about questions, peers outside the home, and ends over the holder's head.
import { expect, test } from "vitest";
import { NOTHING } from "../../src/api/spent.ts";
import { advance, created, type NewTask, type TaskEvent } from "../../src/tasks/machine/machine.ts";
import { mailKeyOf } from "../../src/tasks/machine/transitions.ts";
import {
  ASKED,
  BEGUN,
  CANCEL,
  conclude,
  hear,
  judged,
  kept,
  MOVING,
  play,
  READ,
  reply,
  RESTED,
  RESULTS,
  seatId,
} from "./moves.ts";
import { holderNamed, request } from "./samples.ts";

const TO_FAR = { to: { id: "local.far", name: "far" } };
const GAVE_BACK: TaskEvent = { type: "gaveBack", seatId };

test("a task keeps the times at which it was first begun and at which it ended", () => {
  const stranded: TaskEvent = { type: "seatRetired" };
  expect(play([stranded, stranded])).toMatchObject({ begunAt: undefined, endedAt: undefined, story: "stranded" });
  expect(play([stranded, BEGUN, conclude("failed"), { type: "retried", as: "u" }])).toMatchObject({
    begunAt: 2,
    endedAt: 3,
    changedAt: 4,
    retriedAs: "u",
    stage: { name: "ended" },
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
  expect(play([...asking, answer("q"), RESTED])).toMatchObject({ state: "working", unread: ["a"], owed: [] });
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
  expect(play([BEGUN, conclude("done", true), passed]).state).toBe("working");
  expect(play([BEGUN, conclude("done", true), READ, ASKED, passed]).state).toBe("asking");
  expect(play([BEGUN, conclude("done", true), reply("P.S."), reply("P.S."), READ, passed])).toMatchObject({
    answer: "Last.",
    story: "begun replied replied checkPassed ended",
  });
});

test("the cap fails a task as it is reached, and what is spent after the end is still counted", () => {
  const spent = (usd: number, capUsd: number): TaskEvent => ({
    type: "spent",
    seatId,
    added: { ...NOTHING, usd },
    caps: { usd: capUsd },
  });
  expect([spent(1, 0), spent(1, 2), spent(2, 2)].map((event) => play([BEGUN, event]).state)).toEqual([
    "working",
    "working",
    "failed",
  ]);
  expect(play([BEGUN, conclude("done"), spent(3, 2)])).toMatchObject({ state: "done", costUsd: 3 });
});

test("only a role request can be given back, and the next holder starts afresh", () => {
  const events: TaskEvent[] = [BEGUN, READ, RESTED, reply("Half."), GAVE_BACK];
  expect(play(events, TO_FAR).state).toBe("working");
  const task = play(events);
  expect(task).toMatchObject({ state: "queued", answer: undefined, isReminded: false, unread: [] });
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
  const shown: TaskEvent = { type: "mailShown", seatId, key: "news" };
  expect(play([BEGUN, shown, { type: "read", seatId, keys: ["news"] }])).toMatchObject({ isDelivered: false });
  expect(play([BEGUN, shown, READ])).toMatchObject({ isDelivered: true, unread: ["news"] });
});

test("a stranded task can be answered, and goes on from there once its seat is back", () => {
  const stranded: TaskEvent[] = [BEGUN, ASKED, { type: "seatRetired" }];
  const answered: TaskEvent[] = [...stranded, { type: "answered", questionId: "q", key: "a", text: "Because." }];
  expect(play(stranded)).toMatchObject({ state: "asking", stage: { name: "stranded" } });
  expect(play(answered)).toMatchObject({ state: "working", stage: { name: "stranded" } });
  expect(play([...answered, { type: "seatReturned" }]).stage).toEqual({ name: "working" });
  expect(play([...stranded, CANCEL]).stage).toEqual({ name: "ended", outcome: "cancelled" });
});

test("a task is in the phase checking from the end of its holder's turn until the verdict", () => {
  const done = [BEGUN, conclude("done", true)];
  const news: TaskEvent = { type: "mailShown", seatId, key: "news" };
  const phases = [done, [...done, READ], [...done, READ, news]].map((events) => play(events).phase);
  expect(phases).toEqual([null, "checking", null]);
});

test("a request that is reserved for an export is begun by nobody until it is freed", () => {
  const reserved: TaskEvent = { type: "reserved", holder: holderNamed("bob") };
  expect(play([reserved, BEGUN])).toMatchObject({ state: "queued", stage: { name: "reserved" } });
  expect(play([reserved, { type: "freed", seatId: "bob" }, BEGUN])).toMatchObject({ holder: { seatId } });
});

test("a question that belongs to no task is over with its answer", () => {
  const answered: TaskEvent = { type: "answered", questionId: "q", key: "a", text: "Because." };
  expect(play([BEGUN, ASKED, answered], { id: "q" })).toMatchObject({ state: "done", answer: "Because." });
  expect(play([BEGUN, ASKED, answered]).story).toBe("begun asked answered");
});

test("a task lists the commits that its branch has now", () => {
  const committed = (...hashes: string[]): TaskEvent => ({
    type: "committed",
    seatId,
    commits: hashes.map((hash) => ({ hash, subject: "" })),
  });
  const hashesAfter = (...events: TaskEvent[]) => play([BEGUN, ...events]).commits?.map(({ hash }) => hash);
  expect(hashesAfter(committed("a", "b"), conclude("done"), committed("b", "c"))).toEqual(["b", "c"]);
});

test("a holder's turn is not over until it has read its reminder", () => {
  const reminded = [BEGUN, READ, RESTED];
  const { unread, owed } = play(reminded);
  expect(unread).toEqual([owed[0]?.id]);
  expect(play([...reminded, RESTED]).state).toBe("working");
  expect(play([...reminded, { type: "read", seatId, keys: unread }, RESTED])).toMatchObject({
    state: "unanswered",
    reason: expect.stringContaining("ann ended its turn without answering"),
  });
});

test("an answer that failed its check is not checked again", () => {
  const checked: TaskEvent = { type: "checked", seatId, passed: false, command: "make", output: "boom" };
  const failed = [BEGUN, READ, conclude("done", true), checked];
  expect(play([...failed, { type: "read", seatId, keys: play(failed).unread }, RESTED])).toMatchObject({
    phase: null,
    story: "begun replied checkFailed reminded",
  });
});

test.each<[string, TaskEvent[], string, unknown]>([
  ["says so", [conclude("failed")], "failed", "Last."],
  ["says done", [conclude("done")], "done", "Last."],
  ["is told to stop", [CANCEL], "cancelled", expect.stringContaining("No.")],
])("a sender in another home is sent the outcome when the holder %s", (_how, events, outcome, text) => {
  const { owed, lastMessageId } = play([BEGUN, READ, ...events], { origin: "elsewhere" });
  expect(owed[0]).toMatchObject({ kind: "message", id: lastMessageId, replyTo: "t", text, part: { outcome } });
});

test("a seat whose task is withdrawn before anyone holds it gets a note, and a peer gets nothing", () => {
  const { owed, lastMessageId } = play([CANCEL], { origin: "seat", from: holderNamed("lead") });
  expect(owed).toMatchObject([{ kind: "note", seatId: "lead", id: lastMessageId }]);
  expect(play([CANCEL], { origin: "foreign" })).toMatchObject({ state: "cancelled", owed: [] });
});

test("what is owed has an id that is fit for a key, whatever the id of the task", () => {
  const idFor = (id: string) => play([BEGUN, CANCEL], { id }).owed[0]?.id;
  expect(idFor("a.b c-d")).toBe("a_b_c-d-aside-3");
  expect(idFor("x".repeat(300))).toBe(`${"x".repeat(100)}-aside-3`);
});

test("a task's mail has a new key after each handover", () => {
  const keys = [[], [BEGUN, GAVE_BACK], [BEGUN, GAVE_BACK, BEGUN, GAVE_BACK]].map((events) => mailKeyOf(play(events)));
  expect(keys).toEqual(["t", "t~1", "t~2"]);
});

test("a task that has ended is not given back, but its unread mail is let go", () => {
  const done = [BEGUN, conclude("done")];
  expect(play([...done, reply("P.S.")])).toMatchObject({ unread: ["t"], isDelivered: false });
  expect(play([...done, GAVE_BACK])).toMatchObject({ state: "done", unread: [], isDelivered: true });
});

test("any peer but a former holder may answer a role request", () => {
  expect([play([hear()]).state, play([BEGUN, GAVE_BACK, hear()]).state]).toEqual(["done", "done"]);
  expect(play([BEGUN, GAVE_BACK, hear({ outcome: "done" }, seatId)]).state).toBe("queued");
});

test("a peer's question about a seat's task is for that seat", () => {
  expect(play([hear({ outcome: "question" })], { origin: "seat", from: holderNamed("lead") })).toMatchObject({
    question: { of: "local.lead", isForPerson: false },
    story: "asked",
  });
});

test("a new task is queued, and what adds nothing to its story does not count as a change", () => {
  expect(created(request("t"), 0)).toMatchObject({ task: { unread: [] }, steps: [{ kind: "sent", text: "Do t" }] });
  const read = play([BEGUN, READ]);
  expect([read.changedAt, advance(read, READ, 3)]).toEqual([1, undefined]);
});

test("the story tells what a check printed, and why a task has ended", () => {
  const awaiting = play([BEGUN, READ, conclude("done", true)]);
  const checked: TaskEvent = { type: "checked", seatId, passed: false, command: "make", output: "boom" };
  expect(advance(awaiting, checked, 3)?.steps).toEqual([{ kind: "checkFailed", text: "make\nboom" }]);
  expect(
    advance({ ...awaiting, costUsd: 3 }, { type: "spent", seatId, added: { ...NOTHING, usd: 3 }, caps: { usd: 2 } }, 3),
  ).toMatchObject({
    task: { stage: { name: "ended" } },
    steps: [{ kind: "ended", text: "It cost $3.00, and one task may cost $2." }],
  });
});

test("a task that may have landed stays with its seat, and cannot be cancelled, until git has said", () => {
  const landing = [BEGUN, conclude("done", true), READ, kept(), MOVING];
  const unknown = [...landing, judged(RESULTS.unknown), CANCEL, GAVE_BACK, { type: "seatRetired" } as const, CANCEL];
  expect(play(unknown)).toMatchObject({ stage: { name: "stranded" }, holder: { seatId } });
  expect(play([...unknown, judged(RESULTS.landed)]).state).toBe("done");
  expect(play([...landing, judged(RESULTS.held), CANCEL]).state).toBe("cancelled");
  expect(play([...unknown, { type: "seatDeleted", name: "ann" }])).toMatchObject({
    state: "failed",
    reason: expect.stringContaining("landed c0ffee, so the landing branch may have that commit"),
  });
});
