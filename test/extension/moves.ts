// Events for the ledger, and a way to play them.
import { newLedger, step } from "../../src/extension/ledger/ledger.ts";
import type { FailedRequest, Ledger, LedgerEffect, LedgerEvent } from "../../src/extension/ledger/state.ts";
import { classify } from "../../src/extension/provider-errors.ts";

export const offer = (id: string, keys = [id]): LedgerEvent => ({ type: "offered", batch: { id, keys, text: "" } });
export const enter = (batchId: string): LedgerEvent => ({ type: "entered", batchId });
export const context = (...batchIds: string[]): LedgerEvent => ({ type: "context", batchIds });
export const replied = (kind: "stop" | "empty" | "toolUse" | "aborted"): LedgerEvent => ({
  type: "replied",
  reply: { kind },
});
export const failure = (message: string): FailedRequest => ({
  message,
  provider: "any",
  cause: classify({ text: message }, 0),
});
export const error = (message: string): LedgerEvent => ({
  type: "replied",
  reply: { kind: "error", ...failure(message) },
});
export const held = (until: number): LedgerEvent => ({ type: "held", hold: { until, reason: "" } });

export const OFFER = offer("b", ["m"]);
export const STARTED: LedgerEvent = { type: "runStarted" };
export const CONTEXT = context("b");
export const STOP = replied("stop");
export const TURN_ENDED: LedgerEvent = { type: "turnEnded", aborted: false };
export const SETTLED: LedgerEvent = { type: "settled", aborted: false };
export const RETRY: LedgerEvent = { type: "retryDue" };
export const COMPACTING: LedgerEvent = { type: "compactionStarted", overflow: false };
export const RAN: LedgerEvent = { type: "toolsRan", round: { fingerprint: "ls", tools: ["bash"], tookMs: 1 } };

export const ENTERED = [OFFER, STARTED, enter("b")];
export const ASKED = [...ENTERED, CONTEXT];
export const SEEN = [...ASKED, replied("toolUse")];
export const LOOPED = [...SEEN, RAN, RAN, RAN];
export const END: LedgerEvent[] = [{ type: "runEnded" }, SETTLED];

const BEGIN: LedgerEvent = { type: "begin", retryDelayMs: 1, maxRepeats: 3 };
const FRESH = { batches: [], abortedByPerson: false, withdrawn: [] };

export const play = (...events: LedgerEvent[]) => playOn(newLedger(true, FRESH), BEGIN, ...events);
export const playUnsupervised = (...events: LedgerEvent[]) => playOn(newLedger(false, FRESH), BEGIN, ...events);

export function playOn(ledger: Ledger, ...events: LedgerEvent[]) {
  const effects: LedgerEffect[] = [];
  for (const event of events) {
    const [next, more] = step(ledger, event);
    ledger = next;
    effects.push(...more);
  }
  return { ledger, effects, did: effects.map(({ type }) => type).join(" ") };
}
