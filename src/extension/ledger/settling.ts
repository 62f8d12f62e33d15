import { afterRejection, isRejection } from "./inquiry.ts";
import { RETRY_NOTE } from "./notes.ts";
import {
  fail,
  type FailedRequest,
  holdFor,
  isAnswer,
  isOpenInContext,
  type Ledger,
  type LedgerEffect,
  personAbortTrouble,
  retryLater,
  type Step,
  type Tracked,
  troubleOf,
} from "./state.ts";

// Mail that is compacted away each time it is shown would otherwise be paid for without end.
export const MAX_DROPS = 2;
// A summary that fails for a reason that we cannot read may have been paid for.
const MAX_UNEXPLAINED_FAILURES = 2;

/** Decides what follows a run, once it is certain that Pi itself will do no more about it. */
export function onSettled(before: Ledger, wasAborted: boolean): Step {
  const { reply, supervised, interruption } = before;
  const batches = unsent(before.batches);
  const ledger: Ledger = {
    ...before,
    batches,
    run: "idle",
    request: undefined,
    compacting: false,
    interruption: undefined,
  };
  const aborted = wasAborted || reply?.kind === "aborted";

  if (interruption === "leftOut" && !ledger.abortedByPerson) {
    const next = { ...ledger, trouble: undefined, failures: 0 };
    // Without this entry, a restart would take the aborted turn for one to carry on with.
    return batches.some(isOpenInContext)
      ? [{ ...next, note: RETRY_NOTE }, []]
      : [next, [{ type: "markRead", keys: [] }]];
  }
  if (interruption && !ledger.abortedByPerson)
    return [
      { ...ledger, trouble: undefined, failures: 0, note: interruption === "newModel" ? RETRY_NOTE : undefined },
      [],
    ];
  if (reply?.kind === "stop" && before.run === "ended" && !batches.some(({ stage }) => stage === "seen"))
    return afterBoundary(ledger, []);
  if (!aborted && before.run === "ended" && isAnswer(reply) && !(reply?.kind === "length" && ledger.overflowed)) {
    return afterBoundary(...markSeenAsRead(ledger, true));
  }
  if (ledger.abortedByPerson || (aborted && !supervised)) {
    const next = { ...ledger, abortedByPerson: true, failures: 0, trouble: personAbortTrouble(batches) };
    return [next, ledger.abortedByPerson ? [] : [{ type: "recordAbort" }]];
  }
  if (aborted) return fail(ledger, "aborted", { code: "failed", message: "The turn was aborted, and not by a person" });
  const trouble = troubleOf(reply);
  if (trouble.code === "context" || ledger.overflowed) {
    // Pi tries once, and not at all if the user has switched it off. A person at the terminal can decide for themselves.
    if (supervised && ledger.ownCompaction === "untried")
      return [{ ...ledger, ownCompaction: "running", trouble: undefined }, [{ type: "compact" }]];
    return fail(ledger, "overflow", { ...trouble, code: "context" });
  }
  return isRejection(reply) ? afterRejection(ledger, trouble) : [retryLater(ledger, trouble), []];
}

/** If our own compaction failed only because of an outage, it is tried again. */
export function onOwnCompactionEnded(before: Ledger, failure: FailedRequest | undefined): Step {
  const ledger: Ledger = { ...before, ownCompaction: "tried", compacting: false };
  if (!failure) return [{ ...ledger, note: ledger.abortedByPerson ? undefined : RETRY_NOTE }, []];
  if (ledger.abortedByPerson) return [{ ...ledger, ownCompaction: "untried" }, []];
  const { cause, message } = failure;
  const trouble = troubleOf({ kind: "error", ...failure });
  const isFinal =
    cause.code === "failed"
      ? /nothing to compact|already compacted/i.test(message) || ledger.failures >= MAX_UNEXPLAINED_FAILURES
      : cause.class === "overflow" || cause.class === "refused";
  if (isFinal)
    return fail(ledger, "overflow", { code: "context", message: `It cannot be compacted: ${trouble.message}` });
  return [retryLater({ ...ledger, ownCompaction: "untried", hold: holdFor(failure) ?? ledger.hold }, trouble), []];
}

function afterBoundary(ledger: Ledger, effects: LedgerEffect[]): Step {
  const unproved = ledger.batches.filter(({ stage }) => stage === "entered");
  if (unproved.length === 0) return [{ ...ledger, trouble: undefined, failures: 0 }, effects];
  if (unproved.some(({ displaced }) => displaced) && ledger.drops >= MAX_DROPS) {
    const [next, faults] = fail(ledger, "overflow", {
      code: "context",
      message: "Compaction keeps dropping mail before the model sees it",
    });
    return [next, [...effects, ...faults]];
  }
  return [
    retryLater(ledger, {
      code: "failed",
      message: "Mail did not reach the provider: another extension may be removing it",
    }),
    effects,
  ];
}

/**
 * At a clean end, the mail that the model has seen becomes read. `evenIfEmpty` writes the entry without any mail too,
 * so that a restart knows a run to be finished that did not end on `stop`.
 */
export function markSeenAsRead(ledger: Ledger, evenIfEmpty: boolean): Step {
  const keys = ledger.batches.flatMap((batch) => (batch.stage === "seen" ? batch.keys : []));
  const next = {
    ...ledger,
    batches: ledger.batches.filter(({ stage }) => stage !== "seen"),
    drops: keys.length > 0 ? 0 : ledger.drops,
  };
  const effects: LedgerEffect[] = keys.length > 0 || evenIfEmpty ? [{ type: "markRead", keys }] : [];
  return [next, next.drops === 0 ? [...effects, { type: "progress" }] : effects];
}

/** Once Pi has given up, a batch that never entered is not on its way any more. */
export function unsent(batches: Tracked[]): Tracked[] {
  return batches.map((batch) => (batch.stage === "sent" ? { ...batch, stage: "ready" } : batch));
}
