// The rules of the ledger that concern time and order, which its property test does not look at.
import { expect, test } from "vitest";
import { canSend } from "../../src/extension/ledger/ledger.ts";
import { RETRY_NOTE } from "../../src/extension/ledger/notes.ts";
import type { LedgerEvent } from "../../src/extension/ledger/state.ts";
import {
  ASKED,
  COMPACTING,
  CONTEXT,
  END,
  enter,
  ENTERED,
  error,
  held,
  LOOPED,
  OFFER,
  offer,
  play,
  RAN,
  replied,
  SEEN,
  SETTLED,
  STARTED,
  STOP,
  TURN_ENDED,
} from "./moves.ts";

test.each<[string, LedgerEvent[], string]>([
  ["mail waits while Pi compacts", [COMPACTING, OFFER], ""],
  ["and goes when it has", [COMPACTING, OFFER, { type: "compactionEnded", rewritten: false }], "send"],
  ["mail waits for a person's prompt", [{ type: "prompted" }, OFFER], ""],
  ["and goes if that starts no run", [{ type: "prompted" }, OFFER, { type: "settled", aborted: false }], "send"],
  ["mail waits in a run", [STARTED, OFFER], ""],
  ["and joins it between two requests", [STARTED, OFFER, { type: "steerWindow" }], "send"],
  ["but not once it has ended", [STARTED, OFFER, { type: "runEnded" }, { type: "steerWindow" }], ""],
  ["a second begin starts nothing beside a run", [STARTED, { type: "begin", retryDelayMs: 1, note: "Go on" }], ""],
  ["mail that starts no turn is a fault", [OFFER, { type: "watchdog" }], "send fault"],
  ["unless Pi is compacting", [OFFER, COMPACTING, { type: "watchdog" }], "send"],
  ["or the turn has begun", [OFFER, STARTED, { type: "watchdog" }], "send"],
  ["an answer under a failed status proves nothing", [...ASKED, { type: "response", status: 300 }, STOP], "send"],
  ["nor does one to a request without the mail", [...ASKED, { type: "payload", batchIds: [] }, STOP], "send"],
  ["an aborted turn commits nothing", [...ASKED, STOP, { type: "turnEnded", aborted: true }], "send recordSeen"],
  ["our own full disk is a fault", [STARTED, error("ENOSPC")], "fault"],
  ["the provider's is not", [...ASKED, error("500 ENOSPC")], "send"],
  ["a new model lets a running request be", [...ASKED, { type: "modelChanged" }], "send"],
  [
    "but not one that waits",
    [...ASKED, { type: "requestWaits", waiting: true }, { type: "modelChanged" }],
    "send abort",
  ],
  ["a person's abort is written down", [STARTED, { type: "personAborts" }], "recordAbort"],
  [
    "one batch is on its way at a time",
    [STARTED, OFFER, offer("c"), { type: "steerWindow" }, { type: "steerWindow" }],
    "send",
  ],
  ["mail that never entered is sent again", [OFFER, STARTED, ...END], "send send"],
  ["a prompt in a run does not hold mail up", [STARTED, { type: "prompted" }, OFFER, { type: "steerWindow" }], "send"],
  ["Pi's late word that it has settled ends no new run", [OFFER, { type: "runEnded" }, SETTLED], "send"],
  [
    "an answer to a context without the mail proves nothing",
    [...ENTERED, { type: "context", batchIds: [] }, STOP],
    "send",
  ],
  [
    "a turn that stops marks its mail as read",
    [...ASKED, STOP, TURN_ENDED, ...END],
    "send recordSeen markRead progress",
  ],
  ["one without mail is only progress", [STARTED, STOP, TURN_ENDED, ...END], "progress"],
  ["and silence ends it as well", [STARTED, replied("empty"), TURN_ENDED, ...END], "progress"],
  [
    "a run that ends on a tool call is recorded even with no mail",
    [STARTED, replied("toolUse"), ...END],
    "markRead progress",
  ],
  ["a run that was cut short after a tool call commits nothing", [...SEEN, SETTLED], "send recordSeen"],
  ["a call that comes after the run is no repeat", [...SEEN, RAN, { type: "runEnded" }, RAN], "send recordSeen"],
  [
    "the model's next call does not start the count again",
    [...SEEN, RAN, replied("toolUse"), RAN],
    "send recordSeen sendNote",
  ],
  ["a new model aborts nothing between runs", [{ type: "requestWaits", waiting: true }, { type: "modelChanged" }], ""],
  [
    "a note that starts no turn is a fault",
    [...ASKED, error("500"), ...END, { type: "retryDue" }, { type: "watchdog" }],
    "send sendNote fault",
  ],
])("%s", (_rule, events, did) => {
  expect(play(...events).did).toBe(did);
});

test("mail is given up for lost only after a compaction that rewrote the context", () => {
  const did = (rewritten: boolean, batchIds: string[]) =>
    play(...ENTERED, COMPACTING, { type: "compactionEnded", rewritten }, { type: "context", batchIds }).did;
  expect([did(true, []), did(false, []), did(true, ["b"])]).toEqual(["send release", "send", "send"]);
});

test("the longest wait that a provider asked for holds, until it is over or the model changes", () => {
  const until = (...events: LedgerEvent[]) => play(...events).ledger.hold?.until;
  const limited = error("429 Please try again in 2s.");
  expect([until(held(9), held(5)), until(held(5), held(9)), until(...ASKED, limited)]).toEqual([9, 9, 2000]);
  expect(until(held(9), { type: "holdOver" })).toBeUndefined();
  expect(until(held(9), ...ASKED, { type: "modelChanged" }, limited)).toBeUndefined();
});

test("trouble stays in sight until the provider takes a request", () => {
  const troubleAfter = (status: number) =>
    play(...ASKED, error("429"), CONTEXT, { type: "response", status }).ledger.trouble?.code;
  expect([troubleAfter(429), troubleAfter(200)]).toEqual(["rate_limit", undefined]);
});

test("a repeated call gets one warning, then its mail is held, and a clean end starts the count again", () => {
  const { ledger, did } = play(...LOOPED);
  expect([did, ledger.batches[0]?.stage, canSend(ledger)]).toEqual([
    "send recordSeen sendNote recordHeld abort",
    "held",
    false,
  ]);
  expect(play(...SEEN, RAN, STOP, RAN).did).toBe("send recordSeen");
});

test("a held turn is not taken up again, and holds no mail that the model has not seen", () => {
  const { ledger, did } = play(...SEEN, offer("c"), RAN, RAN, RAN, replied("aborted"), ...END);
  expect(did).toBe("send recordSeen sendNote recordHeld abort send");
  expect(ledger).toMatchObject({ trouble: undefined, loop: expect.stringContaining("bash 3 times") });
  expect(play(...SEEN, offer("c"), RAN, RAN, RAN).effects).toContainEqual({ type: "recordHeld", batchIds: ["b"] });
});

test("a request that was given up for a new model is made again at once", () => {
  const { effects } = play(
    ...ASKED,
    { type: "requestWaits", waiting: true },
    { type: "modelChanged" },
    replied("aborted"),
    ...END,
  );
  expect(effects.at(-1)).toEqual({ type: "sendNote", text: RETRY_NOTE });
});

test("mail that rides with a prompt is not sent too, unless that prompt starts no run", () => {
  const addedToPrompt: LedgerEvent[] = [
    { type: "prompted" },
    { type: "addedToPrompt", batch: { id: "b", keys: ["m"], text: "" } },
  ];
  expect(play(...addedToPrompt, STARTED, enter("b"), CONTEXT, STOP).did).toBe("recordSeen");
  expect(play(...addedToPrompt, SETTLED).did).toBe("send");
});

test("a run that starts after all mends a watchdog's fault, and no other", () => {
  const isFaulted = (...events: LedgerEvent[]) => play(...events, STARTED).ledger.faulted;
  expect(isFaulted(OFFER, { type: "watchdog" })).toBe(false);
  expect(isFaulted({ type: "storageFailed", message: "ENOSPC" })).toBe(true);
});

test.each<[string, LedgerEvent[], string]>([
  ["watchdog", [OFFER, { type: "watchdog" }], "did not start a turn"],
  ["storage", [STARTED, error("ENOSPC")], "cannot be saved: ENOSPC"],
  ["aborted", [STARTED, replied("aborted"), ...END], "not by a person"],
])("the supervisor is told the kind and the reason of the fault %s", (fault, events, words) => {
  expect(play(...events).effects.at(-1)).toEqual({ type: "fault", fault, reason: expect.stringContaining(words) });
});

test("mail is recorded as seen once, by the first request that carries it", () => {
  const payload: LedgerEvent = { type: "payload", batchIds: ["b"] };
  expect(play(...ASKED, payload, replied("toolUse")).did).toBe("send recordSeen");
  expect(play(...SEEN, CONTEXT, payload, STOP).did).toBe("send recordSeen");
});

test("a response to no request of the turn changes nothing", () => {
  expect(play(STARTED, { type: "response", status: 200 }, error("ENOSPC")).did).toBe("fault");
});
