// The rules of the ledger that concern time and order, which its property test does not look at.
import { expect, test } from "vitest";
import { canSend, newLedger, step } from "../../src/extension/ledger.ts";
import type { LedgerEffect, LedgerEvent } from "../../src/extension/ledger-types.ts";
import { classify } from "../../src/extension/provider-errors.ts";

const OFFER: LedgerEvent = { type: "offered", batch: { id: "b", keys: ["m"], text: "" } };
const STARTED: LedgerEvent = { type: "runStarted" };
const CONTEXT: LedgerEvent = { type: "context", batchIds: ["b"] };
const ENTERED: LedgerEvent[] = [OFFER, STARTED, { type: "entered", batchId: "b" }];
const ASKED = [...ENTERED, CONTEXT];
const STOP: LedgerEvent = { type: "replied", reply: { kind: "stop" } };
const COMPACTING: LedgerEvent = { type: "compactionStarted", overflow: false };
const error = (message: string): LedgerEvent => ({
  type: "replied",
  reply: { kind: "error", message, provider: "any", cause: classify({ text: message }, 0) },
});
const held = (until: number): LedgerEvent => ({ type: "held", hold: { until, reason: "" } });

function play(...events: LedgerEvent[]) {
  let ledger = newLedger(true, { batches: [], abortedByPerson: false, withdrawn: [] });
  const effects: LedgerEffect[] = [];
  for (const event of [{ type: "begin", retryDelayMs: 1, maxRepeats: 3 } as const, ...events]) {
    const [next, more] = step(ledger, event);
    ledger = next;
    effects.push(...more);
  }
  return { ledger, did: effects.map(({ type }) => type).join(" ") };
}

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
  ["but not one that waits", [...ASKED, { type: "gate", waiting: true }, { type: "modelChanged" }], "send abort"],
  ["a person's abort is written down", [STARTED, { type: "personAborts" }], "recordAbort"],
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
  const ran: LedgerEvent = { type: "toolsRan", round: { fingerprint: "ls", tools: ["bash"], tookMs: 1 } };
  const seen: LedgerEvent[] = [...ASKED, { type: "replied", reply: { kind: "toolUse" } }];
  const { ledger, did } = play(...seen, ran, ran, ran);
  expect([did, ledger.batches[0]?.stage, canSend(ledger)]).toEqual([
    "send recordSeen sendNote recordHeld abort",
    "held",
    false,
  ]);
  expect(play(...seen, ran, STOP, ran).did).toBe("send recordSeen");
});
