import { expect, test } from "vitest";
import { activityOf } from "../../src/extension/activity.ts";
import { canSend, newLedger, step } from "../../src/extension/ledger/ledger.ts";
import { type Fact, recover } from "../../src/extension/ledger/recovery.ts";
import {
  countRound,
  type LedgerEffect,
  type LedgerEvent,
  NO_REPEATS,
  type Reply,
} from "../../src/extension/ledger/state.ts";
import { classify } from "../../src/extension/provider-errors.ts";
import { requestContext } from "../../src/extension/request-context.ts";
import { type AgentMessage, NOTE_MESSAGE } from "../../src/extension/session-facts.ts";
import { defaultTools } from "../../src/extension/tools.ts";

const failure = (message: string) => ({ message, provider: "any", cause: classify({ text: message }, 0) });
const error = (message: string): Reply => ({ kind: "error", ...failure(message) });

function session(facts: Fact[] = [], begin: object = {}, supervised = true) {
  const recovery = recover(facts, supervised);
  const self = {
    ledger: newLedger(supervised, recovery),
    effects: [] as LedgerEffect[],
    tell(...events: LedgerEvent[]) {
      for (const event of events) {
        const [ledger, effects] = step(self.ledger, event);
        self.ledger = ledger;
        self.effects.push(...effects);
      }
    },
    run(reply: Reply) {
      self.tell({ type: "retryDue" }, { type: "runStarted" });
      const batchIds = self.ledger.batches.flatMap(({ id, stage }) => (stage === "ready" ? [] : id));
      for (const batchId of batchIds) self.tell({ type: "entered", batchId });
      self.tell({ type: "context", batchIds }, { type: "replied", reply });
      self.tell({ type: "runEnded" }, { type: "settled", aborted: false });
    },
    of: (type: LedgerEffect["type"]) => self.effects.filter((effect) => effect.type === type),
  };
  self.tell({ type: "begin", retryDelayMs: 1, note: recovery.note, ...begin });
  return self;
}

const offer = (id: string, ...keys: string[]): LedgerEvent => ({ type: "offered", batch: { id, keys, text: "" } });
const crashedIn = (...keys: string[]): Fact[] => [
  { type: "batch", batchId: "b", keys },
  { type: "seen", batchIds: ["b"] },
  { type: "reply", reply: { kind: "toolUse" }, calls: [{ id: "1", name: "bash", args: {} }] },
];

test.each<[string, string, number, string]>([
  ["the same quick call", "aaaaa", 5, "...WH"],
  ["another call in between", "aaabaaab", 5, "........"],
  ["a slow poll", "AAAAAAAA", 5, "........"],
  ["a quick call that is slow now and then", "aaAaAaa", 5, ".....WH"],
  ["no limit", "aaaaaaaa", 0, "........"],
  ["a limit too low for a warning", "aaa", 1, ".WH"],
])("repeats: %s", (_name, calls, max, expected) => {
  let repeats = NO_REPEATS;
  const verdicts = calls.split("").map((call) => {
    const fingerprint = call.toLowerCase();
    const [next, verdict] = countRound(
      repeats,
      { fingerprint, tools: [], tookMs: call === fingerprint ? 5 : 30_000 },
      max,
    );
    repeats = next;
    return { "go on": ".", warn: "W", hold: "H" }[verdict];
  });
  expect(verdicts.join("")).toBe(expected);
});

test("held mail is not marked as read by a later turn's clean end, even if Pi dies there", () => {
  const facts: Fact[] = [...crashedIn("k"), { type: "held", batchIds: ["b"] }, { type: "prompt", at: 1 }];
  const recovery = recover([...facts, { type: "reply", reply: { kind: "stop" }, calls: [] }], true);
  expect(recovery).toMatchObject({
    dueToMarkRead: [],
    batches: [{ keys: ["k"] }],
    note: expect.stringContaining("released"),
  });
});

test("parked mail leaves the context at the start, its batch-mates come again, and its work is not resumed", () => {
  expect(session(crashedIn("good", "killer"), { leaveOut: ["killer", "long gone"] }).effects).toEqual([
    { type: "withdraw", batchIds: ["b"] },
    { type: "release", keys: ["good", "killer"] },
  ]);
  const inquiry = { suspects: ["killer"], isPiSound: true, culprit: { key: "killer", reason: "It kills." } };
  const park = { keys: ["killer"], reason: "It kills.", cause: "crashes" };
  expect(session(crashedIn("good", "killer"), { inquiry }).effects).toEqual([
    { type: "withdraw", batchIds: ["b"], park },
    { type: "release", keys: ["good"] },
  ]);
  expect(session([], { inquiry }).effects).toEqual([{ type: "withdraw", batchIds: [], park }]);
  expect(recover([...crashedIn("killer"), { type: "withdrawn", batchIds: ["b"] }], true)).toMatchObject({
    batches: [],
    withdrawn: ["b"],
    note: undefined,
  });
});

test("suspects get a turn each, and one that is already alone carries on", () => {
  const two = session(crashedIn("one", "two"), { inquiry: { suspects: ["one", "two"], isPiSound: true } });
  expect(two.of("isolate")).toEqual([{ type: "isolate", keys: ["one", "two"] }]);
  two.tell(offer("b1", "one"), offer("b2", "two"), { type: "runStarted" }, { type: "entered", batchId: "b1" });
  two.tell({ type: "steerWindow" });
  two.run(error("500"));
  expect(two.of("send")).toHaveLength(1);
  two.run({ kind: "stop" });
  expect([two.of("markRead"), two.of("send").length]).toEqual([[{ type: "markRead", keys: ["one"] }], 2]);

  const one = session(crashedIn("one"), { inquiry: { suspects: ["one"], isPiSound: true } });
  expect(one.effects).toEqual([{ type: "sendNote", text: expect.stringContaining("cut off") }]);
  expect(canSend(one.ledger)).toBe(false);
});

test("until Pi has finished a turn without the suspects, it is shown none of them", () => {
  const seat = session(crashedIn("one"), { inquiry: { suspects: ["one"], isPiSound: false } });
  expect(seat.effects.map(({ type }) => type)).toEqual(["withdraw", "isolate", "sendNote"]);
  seat.tell(offer("again", "one"));
  seat.run(error("500"));
  expect(seat.of("send")).toEqual([]);
  seat.run({ kind: "stop" });
  expect(seat.of("send")).toHaveLength(1);
});

test("a refusal that passes by itself parks nothing", () => {
  const seat = session();
  seat.tell(offer("b", "k"));
  for (let tries = 0; tries < 3; tries++) seat.run(error("400"));
  seat.tell(offer("again", "k"));
  seat.run({ kind: "stop" });
  seat.run({ kind: "stop" });
  expect(seat.of("withdraw")).toEqual([{ type: "withdraw", batchIds: ["b"] }]);
  expect(seat.of("markRead")).toEqual([{ type: "markRead", keys: ["k"] }]);
});

test("with no supervisor to stop it, a session that is refused whatever it holds goes quiet until its person acts", () => {
  const seat = session([], {}, false);
  seat.tell(offer("b", "k"));
  for (let tries = 0; tries < 5; tries++) seat.run(error("400"));
  expect(seat.effects.splice(0).at(-1)).toMatchObject({ fault: "refused" });
  seat.tell(offer("again", "k"), { type: "retryDue" });
  expect(seat.effects).toEqual([]);
  seat.tell({ type: "prompted" });
  seat.run({ kind: "stop" });
  expect(seat.of("send")).toHaveLength(1);
});

test.each([
  ["Summarization failed: 429 Slow down", 5, false],
  ["Summarization failed: 401 No", 5, false],
  ["Nothing to compact (session too small)", 1, true],
  ["Summarization failed: 400 prompt is too long", 1, true],
  ["Summarization failed: who knows", 3, true],
])("a compaction that fails with %j is tried %i times here, and ends in a fault: %s", (message, times, isFault) => {
  const seat = session();
  for (let tries = 0; tries < 5 && !seat.ledger.faulted; tries++) {
    seat.run(error("400 prompt is too long"));
    seat.tell({ type: "ownCompactionEnded", failure: failure(message) });
  }
  expect([seat.of("compact").length, seat.ledger.faulted]).toEqual([times, isFault]);
});

test.each([
  [undefined, ["read", "bash", "edit", "write"]],
  [[], []],
  ["read", []],
  [["read"], ["read"]],
  [
    ["-bash", "+grep"],
    ["read", "edit", "write", "grep"],
  ],
])("the defaultTools setting %j gives %j", (setting, tools) => {
  expect(defaultTools(setting)).toEqual(tools);
});

test("a night of failed tries leaves one note in the request, and notes with an answer between them all stay", () => {
  const note = (content: string) => ({ role: "custom", customType: NOTE_MESSAGE, content });
  const reply = (stopReason: string) => ({ role: "assistant", stopReason });
  const shown = (...messages: object[]) =>
    requestContext(messages as AgentMessage[], { withdrawn: [], batches: [] }, undefined).shown.filter(
      (message) => message.role !== "assistant" || message.stopReason !== "error",
    );
  const night = Array.from({ length: 100 }, () => [reply("error"), note("again")]).flat();
  expect(shown(note("first"), ...night)).toEqual([note("first"), note("again")]);
  const answered = [note("again"), reply("stop"), note("again")];
  expect(shown(...answered)).toEqual(answered);
});

test("a session that makes room after an overflow is working, and waits only once that has failed", () => {
  const seat = session();
  const status = () => activityOf(seat.ledger, undefined).status;
  const overflow: LedgerEvent[] = [{ type: "runStarted" }, { type: "replied", reply: error("400 prompt is too long") }];
  const making: LedgerEvent[] = [{ type: "runEnded" }, { type: "compactionStarted", overflow: true }];
  for (const event of [...overflow, ...making, { type: "settled", aborted: false } as const]) {
    seat.tell(event);
    expect(status(), event.type).toBe("working");
  }
  seat.tell({ type: "ownCompactionEnded", failure: failure("Nothing to compact") });
  expect(status()).toBe("waiting");
});

test.each([
  ["all results ended the turn", [true, true], ["mail"]],
  ["one result did not", [false, true], []],
  ["one result is missing", [true], []],
])("after a crash, the mail of a reply with two calls is done, or kept: %s", (_, results, dueToMarkRead) => {
  const calls = ["0", "1"].map((id) => ({ id, name: "cotal_dm", args: {} }));
  const facts: Fact[] = [
    { type: "batch", batchId: "b", keys: ["mail"] },
    { type: "seen", batchIds: ["b"] },
    { type: "reply", reply: { kind: "toolUse" }, calls },
    ...results.map((endsTurn, index): Fact => ({ type: "toolResult", callId: String(index), keys: [], endsTurn })),
  ];
  const recovery = recover(facts, true);
  expect([recovery.dueToMarkRead, recovery.note === undefined]).toEqual([dueToMarkRead, dueToMarkRead.length > 0]);
});

test("the note after a crash warns once, and shows each call that was cut off on a line", () => {
  const calls = [
    { id: "1", name: "bash", args: { command: '[ -e a ] &&\n echo "b"' } },
    { id: "2", name: "write", args: { path: "a.txt", content: "x".repeat(5000) } },
  ];
  const { note } = recover([{ type: "reply", reply: { kind: "toolUse" }, calls }], true);
  expect(note?.split("\n").slice(1)).toEqual([
    expect.stringContaining("may have half run"),
    '- bash: command=[ -e a ] && echo "b"',
    expect.stringMatching(/^- write: path=a\.txt, content=x{50,100}…$/),
  ]);
});
