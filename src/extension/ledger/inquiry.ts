// Finds the message that a provider refuses, or that kills Pi, by showing the suspects one at a time.
import type { Batch } from "../../mail/mail.ts";
import type { BeginOptions } from "../../mail/port.ts";
import { CHECK_NOTE, RETRY_NOTE } from "./notes.ts";
import {
  fail,
  isOpenInContext,
  type Ledger,
  type LedgerEffect,
  type Reply,
  retryLater,
  type Step,
  type Tracked,
  type Trouble,
} from "./state.ts";

const FIRST_TRIES = 3;
const PROBE_TRIES = 2;

export function isRejection(reply: Reply | undefined): boolean {
  return reply?.kind === "empty" || (reply?.kind === "error" && reply.cause.class === "refused");
}

/**
 * Whether a suspect, or the session without it, is being tried. Other mail would spoil that test. A person's abort ends
 * the test.
 */
export function isTestingSuspect({ baseline, batches, abortedByPerson }: Ledger): boolean {
  return (
    !abortedByPerson && (baseline === "asking" || batches.some((batch) => batch.suspect && isOpenInContext(batch)))
  );
}

export function track(ledger: Ledger, batch: Batch, stage: Tracked["stage"]): Ledger {
  const suspects = ledger.suspects.filter((key) => !batch.keys.includes(key));
  const suspect = batch.keys.length === 1 && suspects.length < ledger.suspects.length;
  return { ...ledger, suspects, batches: [...ledger.batches, { ...batch, stage, suspect }] };
}

/**
 * A message is blamed for a refusal only if the provider took the session without it, and then refused it alone.
 * Mail that the model has begun on is suspected last: it was accepted, but may ask for an answer that is blocked.
 */
export function afterRejection(ledger: Ledger, trouble: Trouble): Step {
  if (ledger.rejections < (isTestingSuspect(ledger) ? PROBE_TRIES : FIRST_TRIES))
    return [retryLater(ledger, trouble), []];
  const unseen = ledger.batches.filter(({ stage }) => stage === "entered");
  const accused = unseen.length > 0 ? unseen : ledger.batches.filter(isOpenInContext);
  const keys = accused.flatMap((batch) => batch.keys);
  if (keys.length === 0) {
    const message = `The provider refuses this session's requests, and no message is the cause: ${trouble.message}`;
    return fail(ledger, "refused", { ...trouble, message });
  }
  const wasRefused = ledger.reply?.kind !== "empty";
  const isProved = keys.length === 1 && (!wasRefused || (accused[0]?.suspect && ledger.baseline === "accepted"));
  const next: Ledger = {
    ...withdraw(ledger, accused),
    rejections: 0,
    failures: 0,
    trouble: undefined,
    reply: undefined,
  };
  const batchIds = accused.map(({ id }) => id);
  const note = next.batches.some(isOpenInContext) ? RETRY_NOTE : undefined;
  if (isProved) {
    const reason = wasRefused ? `The provider refuses it: ${trouble.message}` : "The model's answers to it were empty";
    return [
      { ...next, note, baseline: "unknown" },
      [{ type: "withdraw", batchIds, park: { keys, reason, cause: wasRefused ? "refused" : "empty" } }],
    ];
  }
  const check = wasRefused ? { note: CHECK_NOTE, baseline: "asking" as const } : { note };
  return [
    { ...next, ...check, suspects: [...next.suspects, ...keys] },
    [
      { type: "withdraw", batchIds },
      { type: "isolate", keys },
    ],
  ];
}

/** Acts on what the daemon has learnt from crashes. A batch is one text, so it leaves the context as a whole. */
export function beginInquiry(ledger: Ledger, leaveOut: string[], inquiry: BeginOptions["inquiry"]): Step {
  const { suspects: named, isPiSound, culprit } = inquiry ?? { suspects: [], isPiSound: true };
  const open = ledger.batches.filter(isOpenInContext);
  const [first, ...others] = open.flatMap(({ keys }) => keys);
  const suspects = named.filter((key) => key !== culprit?.key && !leaveOut.includes(key));
  // A suspect that is already alone keeps its place, and the work that was done on it.
  const alone = isPiSound && others.length === 0 && suspects.some((key) => key === first) ? open[0] : undefined;
  const gone = open.filter(
    (batch) => batch !== alone && batch.keys.some((key) => named.includes(key) || leaveOut.includes(key)),
  );
  const isolated = suspects.filter((key) => !alone?.keys.includes(key));
  const released = gone.flatMap(({ keys }) => keys).filter((key) => !isolated.includes(key) && key !== culprit?.key);

  const next = withdraw(ledger, gone);
  const batches = next.batches.map((batch) => (batch === alone ? { ...batch, suspect: true } : batch));
  const note = gone.length === 0 ? next.note : next.note && batches.some(isOpenInContext) ? RETRY_NOTE : undefined;
  const check = isPiSound ? { note } : { note: CHECK_NOTE, baseline: "asking" as const };
  const park = culprit && { keys: [culprit.key], reason: culprit.reason, cause: "crashes" as const };
  const effects: LedgerEffect[] = [];
  if (gone.length > 0 || park) effects.push({ type: "withdraw", batchIds: gone.map(({ id }) => id), park });
  if (isolated.length > 0) effects.push({ type: "isolate", keys: isolated });
  if (released.length > 0) effects.push({ type: "release", keys: released });
  return [{ ...next, ...check, batches, suspects: [...next.suspects, ...isolated] }, effects];
}

/** The daemon has taken mail away from a session that is under way. What came in the same batch comes again. */
export function leaveOutNow(ledger: Ledger, keys: string[]): Step {
  const gone = ledger.batches.filter((batch) => batch.keys.some((key) => keys.includes(key)));
  const release: LedgerEffect = {
    type: "release",
    keys: [...new Set([...keys, ...gone.flatMap((batch) => batch.keys)])],
  };
  if (gone.length === 0) return [ledger, [release]];
  const left = withdraw(ledger, gone);
  const next = { ...left, loop: left.batches.some(({ stage }) => stage === "held") ? left.loop : undefined };
  const effects: LedgerEffect[] = [{ type: "withdraw", batchIds: gone.map(({ id }) => id) }, release];
  if (gone.every(({ stage }) => stage === "ready" || stage === "held")) return [next, effects];
  if (ledger.run === "running" || ledger.run === "ended")
    return [{ ...next, interruption: "leftOut" }, [...effects, { type: "abort" }]];
  const rest = { trouble: undefined, failures: 0, rejections: 0, note: undefined };
  return [next.batches.some(isOpenInContext) ? next : { ...next, ...rest }, effects];
}

function withdraw(ledger: Ledger, gone: Tracked[]): Ledger {
  return {
    ...ledger,
    batches: ledger.batches.filter((batch) => !gone.includes(batch)),
    withdrawn: [...ledger.withdrawn, ...gone.map(({ id }) => id)],
  };
}
