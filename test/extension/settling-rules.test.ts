// What the ledger does after a run that ended badly: a failure, an abort, or a context that is full.
import { expect, test } from "vitest";
import { newLedger } from "../../src/extension/ledger/ledger.ts";
import { EMPTY_NOTE, RETRY_NOTE } from "../../src/extension/ledger/notes.ts";
import { type LedgerEvent, needsCredentials, type Reply } from "../../src/extension/ledger/state.ts";
import {
  ASKED,
  COMPACTING,
  CONTEXT,
  context,
  END,
  enter,
  ENTERED,
  error,
  failure,
  held,
  LOOPED,
  offer,
  play,
  playOn,
  playUnsupervised,
  replied,
  RETRY,
  SEEN,
  SETTLED,
  STARTED,
  STOP,
  TURN_ENDED,
} from "./moves.ts";

const PERSON_ABORTS: LedgerEvent = { type: "personAborts" };
const FAILED = [...ASKED, error("500"), ...END];
const TOO_LONG = [error("400 prompt is too long"), ...END];
const RESCUED: LedgerEvent = { type: "ownCompactionEnded" };
const REWRITTEN: LedgerEvent[] = [COMPACTING, { type: "compactionEnded", rewritten: true }];
const rescueFails = (message: string): LedgerEvent => ({ type: "ownCompactionEnded", failure: failure(message) });
const cutOff = (hasOutput: boolean): LedgerEvent => ({ type: "replied", reply: { kind: "length", hasOutput } });

test.each<[Reply, string, string]>([
  [{ kind: "empty" }, "was empty", EMPTY_NOTE],
  [{ kind: "length", hasOutput: false }, "length limit", RETRY_NOTE],
  [{ kind: "other", message: "mystery" }, "(mystery)", RETRY_NOTE],
])("the reply %j proves nothing, is named, and is tried again", (reply, words, text) => {
  const { ledger, did } = play(...ASKED, { type: "replied", reply }, ...END);
  expect(did).toBe("send");
  expect(ledger.trouble).toMatchObject({ code: "failed", message: expect.stringContaining(words) });
  expect(playOn(ledger, RETRY, RETRY).effects).toEqual([{ type: "sendNote", text }]);
});

test("a run with no reply at all is tried again", () => {
  const { ledger, did } = play(...ASKED, TURN_ENDED, ...END, RETRY);
  expect([did, ledger.trouble?.message]).toEqual(["send sendNote", "The turn ended without an answer"]);
});

test("so is one that settles without having ended, whatever its last reply", () => {
  for (const reply of [replied("toolUse"), STOP]) expect(play(STARTED, reply, SETTLED, RETRY).did).toBe("sendNote");
});

test("trouble stays in sight while it is tried again, by us or by Pi, and the next try is called off", () => {
  const tries = [
    [...FAILED, RETRY],
    [...FAILED, STARTED],
    [...FAILED, STARTED, STARTED],
    [...ASKED, error("500"), STARTED],
  ];
  for (const events of tries)
    expect(play(...events).ledger.trouble).toMatchObject({ code: "server", retryInMs: undefined });
  expect(play(...FAILED, { type: "prompted" }, RETRY, SETTLED).did).toBe("send");
});

test("a run that ends well starts the waits again from the shortest", () => {
  const { ledger } = play(...FAILED, RETRY, STARTED, CONTEXT, STOP, TURN_ENDED, ...END);
  expect(ledger.trouble).toBeUndefined();
  expect(playOn(ledger, STARTED, error("500"), ...END).ledger.trouble?.retryInMs).toBe(1);
});

test("with no supervisor, a failed run is tried again only for mail that is not held", () => {
  const isRetried = (...events: LedgerEvent[]) =>
    playUnsupervised(...events, error("500"), ...END).ledger.trouble?.retryInMs !== undefined;
  const afterLoop = [...LOOPED, ...END];
  expect([isRetried(...ASKED), isRetried(...afterLoop, offer("c"), STARTED, enter("c"))]).toEqual([true, true]);
  expect([isRetried(STARTED), isRetried(...afterLoop, STARTED)]).toEqual([false, false]);
});

test("only a refused login or spent credit is worth a look at the credentials", () => {
  const troubles = ["401 No", "402 Payment required", "500"].map((text) => play(...ASKED, error(text)).ledger.trouble);
  expect(troubles.map(needsCredentials)).toEqual([true, true, false]);
  expect([undefined, play(...ASKED, replied("empty")).ledger.trouble].map(needsCredentials)).toEqual([false, false]);
});

test("a provider's long message is cut short", () => {
  const { trouble, hold } = play(...ASKED, error(`429 Please try again in 2s. ${"x".repeat(600)}`)).ledger;
  expect([trouble?.message.length, hold?.reason.length]).toEqual([500, 500]);
});

test.each<[string, LedgerEvent[]]>([
  ["the reply", [replied("aborted"), ...END]],
  ["the turn's end", [{ type: "turnEnded", aborted: true }, ...END]],
  ["the run's end", [{ type: "runEnded" }, { type: "settled", aborted: true }]],
])("an abort that shows in %s is a fault, unless it is a person's", (_where, aborted) => {
  expect(play(...SEEN, ...aborted).effects.at(-1)).toMatchObject({ type: "fault", fault: "aborted" });
  for (const { ledger, did } of [play(...SEEN, PERSON_ABORTS, ...aborted), playUnsupervised(...SEEN, ...aborted)]) {
    expect(did).toBe("send recordSeen recordAbort");
    expect(ledger).toMatchObject({ abortedByPerson: true, trouble: { code: "input" } });
    expect(playOn(ledger, RETRY).did).toBe("");
    expect(playOn(ledger, STARTED).ledger.trouble).toBeUndefined();
  }
});

test("a person's abort leaves the seat waiting only once the run is over, and only for mail that was shown", () => {
  expect(play(...ASKED, PERSON_ABORTS).ledger.trouble).toBeUndefined();
  expect(play(STARTED, PERSON_ABORTS, replied("aborted"), ...END).ledger.trouble).toBeUndefined();
});

test.each<[string, LedgerEvent[], string]>([
  ["mail waits for our own compaction", [...TOO_LONG, offer("c")], "compact"],
  ["the turn goes on after it", [...TOO_LONG, RESCUED, RESCUED], "compact sendNote"],
  ["unless a person has aborted", [...TOO_LONG, PERSON_ABORTS, RESCUED], "compact recordAbort"],
  [
    "whose abort is no failure of it",
    [...TOO_LONG, PERSON_ABORTS, rescueFails("Nothing to compact"), STARTED, ...TOO_LONG],
    "compact recordAbort compact",
  ],
  [
    "it is tried again after an answer",
    [...TOO_LONG, RESCUED, STARTED, replied("toolUse"), ...TOO_LONG],
    "compact sendNote compact",
  ],
  [
    "a compaction that nobody asked for wakes nobody",
    [STOP, TURN_ENDED, ...END, RESCUED],
    "recordSeen markRead progress",
  ],
  ["an answer that was cut off counts", [cutOff(true), COMPACTING, ...END], "recordSeen markRead progress"],
  [
    "unless the context was full",
    [cutOff(true), { type: "compactionStarted", overflow: true }, ...END],
    "recordSeen compact",
  ],
  [
    "a whole answer counts even then",
    [replied("toolUse"), { type: "compactionStarted", overflow: true }, ...END],
    "recordSeen markRead progress",
  ],
])("%s", (_rule, events, did) => {
  expect(playOn(play(...ASKED).ledger, ...events).did).toBe(did);
});

test("a context that we cannot or may not compact is reported as full", () => {
  const ways = [
    play(...ASKED, ...TOO_LONG, RESCUED, STARTED, ...TOO_LONG),
    play(...ASKED, ...TOO_LONG, rescueFails("Summarization failed: 400 Bad request")),
    playUnsupervised(...ASKED, ...TOO_LONG),
  ];
  for (const { ledger, effects } of ways) {
    expect(effects.at(-1)).toMatchObject({ type: "fault", fault: "overflow", reason: expect.stringContaining("400") });
    expect(ledger.trouble?.code).toBe("context");
  }
});

test("a compaction that meets an outage keeps to the wait that the provider asked for", () => {
  const until = (...events: LedgerEvent[]) => play(...ASKED, ...TOO_LONG, ...events).ledger.hold?.until;
  expect([until(rescueFails("429 Please try again in 2s.")), until(held(9), rescueFails("500"))]).toEqual([2000, 9]);
});

test("mail that is compacted away comes again twice, is no progress, and is then a fault", () => {
  const dropped = (id: string) => [
    offer(id, ["m"]),
    STARTED,
    enter(id),
    ...REWRITTEN,
    context(),
    STOP,
    TURN_ENDED,
    ...END,
  ];
  const { ledger, effects } = play(...dropped("b"), ...dropped("c"));
  expect(effects.filter(({ type }) => type !== "send")).toEqual(Array(2).fill({ type: "release", keys: ["m"] }));
  expect(playOn(ledger, ...dropped("d")).effects.slice(1)).toEqual([
    { type: "fault", fault: "overflow", reason: expect.stringContaining("keeps dropping mail") },
  ]);
  expect(playOn(ledger, ...ENTERED, context(), STOP, ...END).did).toBe("send");
  const read = [...ASKED, STOP, TURN_ENDED, ...END];
  expect(playOn(ledger, ...read, ...dropped("d")).did).toBe("send recordSeen markRead progress send release");
});

test("a compaction loses no mail that entered after it", () => {
  expect(play(offer("b"), STARTED, ...REWRITTEN, enter("b"), context()).did).toBe("send");
});

test("mail that something else keeps from the provider is tried again", () => {
  const { ledger, did } = play(...ENTERED, context(), STOP, ...END, RETRY);
  expect([did, ledger.trouble?.message]).toEqual(["send sendNote", expect.stringContaining("another extension")]);
});

test("a first compaction under unseen mail is no fault, however many requests came before", () => {
  expect(play(...ENTERED, context(), context(), STOP, ...REWRITTEN, ...END, RETRY, STARTED, context()).did).toBe(
    "send sendNote release",
  );
});

test("mail that waits for its turn is no trouble for the run that ends before it", () => {
  expect(play(STARTED, offer("c"), STOP, ...END).ledger.trouble).toBeUndefined();
});

test("a person's abort before the session has begun leaves its mail waiting", () => {
  const batches = play(...SEEN).ledger.batches;
  const closed = newLedger(true, { batches, abortedByPerson: false, withdrawn: [] });
  expect(playOn(closed, PERSON_ABORTS).ledger.trouble?.code).toBe("input");
});
