import { doubling } from "../base/time.ts";
import { conditionOf, isStorageError } from "./provider-errors.ts";
import type { Ledger, LedgerEffect, LedgerEvent, Reply, Step, Tracked, Trouble } from "./ledger-types.ts";
import type { SessionFault } from "../tools/port.ts";

const MAX_RETRY_DELAY_MS = 300_000;
// Mail that is compacted away each time it is shown would otherwise be paid for without end.
const MAX_DROPS = 2;
const RETRY_NOTE =
  "Your last turn did not finish. Carry on with it, and with any Cotal mail above that you have not dealt with.";

export function newLedger(supervised: boolean, batches: Tracked[], abortedByPerson: boolean): Ledger {
  const trouble = abortedByPerson ? personAbortTrouble(batches) : undefined;
  const counters = { retryDelayMs: 0, failures: 0, drops: 0 };
  return {
    supervised,
    batches,
    abortedByPerson,
    trouble,
    ...counters,
    run: "closed",
    compacting: false,
    overflowed: false,
    faulted: false,
  };
}

/** The proof ledger: what may be sent, what has been seen, and what may be acknowledged. */
export function step(ledger: Ledger, event: LedgerEvent): Step {
  const [next, effects] = transition(ledger, event);
  const [final, sends] = canSend(next) && next.run === "idle" ? wake(next) : [next, []];
  return [final, [...effects, ...sends]];
}

/** One batch is outstanding at a time, and none during compaction, which loses it on 0.79. */
export function canSend({ batches, compacting, faulted }: Ledger): boolean {
  return !compacting && !faulted && !batches.some(({ stage }) => stage === "sent");
}

export function isAnswer(reply: Reply | undefined): boolean {
  return reply?.kind === "stop" || reply?.kind === "toolUse" || (reply?.kind === "length" && reply.hasOutput);
}

function isFailure(reply: Reply | undefined): boolean {
  return reply !== undefined && reply.kind !== "aborted" && !isAnswer(reply);
}

function transition(ledger: Ledger, event: LedgerEvent): Step {
  const only = (change: Partial<Ledger>): Step => [{ ...ledger, ...change }, []];
  const { batches, request, run } = ledger;
  switch (event.type) {
    case "begin":
      return only({ retryDelayMs: event.retryDelayMs, ...(run === "closed" ? { run: "idle", note: event.note } : {}) });
    case "offered":
      return only({ batches: [...batches, { ...event.batch, stage: "ready" }] });
    case "prompted":
      return only(run === "idle" ? { run: "prompted" } : {});
    case "riding":
      return only({ batches: [...batches, { ...event.batch, stage: "sent" }] });
    case "runStarted": {
      const trouble = ledger.failures > 0 || isFailure(ledger.reply) ? withoutRetry(ledger.trouble) : undefined;
      return only({
        run: "running",
        faulted: ledger.faulted && run !== "dispatched",
        compacting: false,
        abortedByPerson: false,
        overflowed: false,
        reply: undefined,
        note: undefined,
        trouble,
      });
    }
    case "entered":
      return only({ batches: advance(batches, [event.batchId], ["ready", "sent"], "entered") });
    case "context":
      return onContext(ledger, event.batchIds);
    case "payload":
      return only({
        request: request && { ...request, batchIds: request.batchIds.filter((id) => event.batchIds.includes(id)) },
      });
    case "response":
      if (!request) return only({});
      return only({
        request: { ...request, status: event.status },
        trouble: isSuccess(event.status) ? undefined : ledger.trouble,
      });
    case "replied":
      return onReply(ledger, event.reply);
    case "turnEnded":
      if (event.aborted) return only({ reply: { kind: "aborted" } });
      return ledger.reply?.kind === "stop" ? commitSeen(ledger, false) : only({});
    case "steerWindow":
      return run === "running" && canSend(ledger) ? sendReadyBatch(ledger) : only({});
    case "runEnded":
      return only(run === "running" ? { run: "ended" } : {});
    case "settled":
      if (run === "prompted") return only({ run: "idle", batches: unsent(batches) });
      return run === "running" || run === "ended" ? onSettled(ledger, event.aborted) : only({});
    case "compactionStarted":
      return only({ compacting: true, overflowed: ledger.overflowed || event.overflow });
    case "compactionEnded": {
      const displace = (batch: Tracked): Tracked => (batch.stage === "entered" ? { ...batch, displaced: true } : batch);
      return only({ compacting: false, batches: event.rewritten ? batches.map(displace) : batches });
    }
    case "personAborts": {
      const resting =
        run === "idle" || run === "closed"
          ? { trouble: personAbortTrouble(batches), failures: 0, note: undefined }
          : {};
      return [{ ...ledger, abortedByPerson: true, ...resting }, [{ type: "recordAbort" }]];
    }
    case "retryDue":
      return only(
        run === "idle" && ledger.trouble?.retryInMs ? { note: RETRY_NOTE, trouble: withoutRetry(ledger.trouble) } : {},
      );
    case "watchdog":
      return run === "dispatched"
        ? fail(ledger, "watchdog", { code: "failed", message: "Pi did not start a turn for its mail" })
        : only({});
    case "storageFailed":
      return fail(ledger, "storage", { code: "failed", message: `The session cannot be saved: ${event.message}` });
  }
}

/** Presence is proved afresh for every request, because compaction can remove a batch between two tries. */
function onContext(ledger: Ledger, present: string[]): Step {
  const unseen = ledger.batches.filter(({ stage }) => stage === "entered");
  const gone = unseen.filter(({ id, displaced }) => displaced && !present.includes(id) && ledger.drops < MAX_DROPS);
  const next: Ledger = {
    ...ledger,
    batches: ledger.batches.filter((batch) => !gone.includes(batch)),
    drops: ledger.drops + (gone.length > 0 ? 1 : 0),
    request: { batchIds: unseen.map(({ id }) => id).filter((id) => present.includes(id)) },
    reply: undefined,
    overflowed: false,
  };
  return [next, gone.length > 0 ? [{ type: "release", keys: gone.flatMap(({ keys }) => keys) }] : []];
}

function onReply(ledger: Ledger, reply: Reply): Step {
  const { request } = ledger;
  const next: Ledger = {
    ...ledger,
    reply,
    request: undefined,
    trouble: isFailure(reply) ? troubleOf(reply) : undefined,
  };
  if (reply.kind === "error" && isStorageError(reply.message))
    return transition(next, { type: "storageFailed", message: reply.message });
  // A transport that reports no status is taken at its answer.
  const proved = isAnswer(reply) && request && isSuccess(request.status ?? 200) ? request.batchIds : [];
  if (proved.length === 0) return [next, []];
  return [
    { ...next, batches: advance(next.batches, proved, ["entered"], "seen") },
    [{ type: "recordSeen", batchIds: proved }],
  ];
}

function onSettled(before: Ledger, wasAborted: boolean): Step {
  const { reply, supervised } = before;
  const batches = unsent(before.batches);
  const ledger: Ledger = { ...before, batches, run: "idle", request: undefined, compacting: false };
  const aborted = wasAborted || reply?.kind === "aborted";

  if (reply?.kind === "stop" && before.run === "ended" && !batches.some(({ stage }) => stage === "seen"))
    return afterBoundary(ledger, []);
  if (!aborted && before.run === "ended" && isAnswer(reply) && !(reply?.kind === "length" && ledger.overflowed)) {
    return afterBoundary(...commitSeen(ledger, true));
  }
  if (ledger.abortedByPerson || (aborted && !supervised)) {
    const next = { ...ledger, abortedByPerson: true, failures: 0, trouble: personAbortTrouble(batches) };
    return [next, ledger.abortedByPerson ? [] : [{ type: "recordAbort" }]];
  }
  if (aborted) return fail(ledger, "aborted", { code: "failed", message: "The turn was aborted, and not by a person" });
  const trouble = troubleOf(reply);
  if (trouble.code === "context" || ledger.overflowed) return fail(ledger, "overflow", { ...trouble, code: "context" });
  return [retryLater(ledger, trouble), []];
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

/** A run that does not end on `stop` leaves an entry even with no mail, so that a restart knows it was finished. */
function commitSeen(ledger: Ledger, evenIfEmpty: boolean): Step {
  const keys = ledger.batches.flatMap((batch) => (batch.stage === "seen" ? batch.keys : []));
  const next = {
    ...ledger,
    batches: ledger.batches.filter(({ stage }) => stage !== "seen"),
    drops: keys.length > 0 ? 0 : ledger.drops,
  };
  const effects: LedgerEffect[] = keys.length > 0 || evenIfEmpty ? [{ type: "commit", keys }] : [];
  return [next, next.drops === 0 ? [...effects, { type: "progress" }] : effects];
}

function retryLater(ledger: Ledger, trouble: Trouble): Ledger {
  const oursToRetry = ledger.supervised || ledger.batches.length > 0;
  const retryInMs = oursToRetry ? doubling(ledger.retryDelayMs, ledger.failures, MAX_RETRY_DELAY_MS) : undefined;
  return { ...ledger, failures: ledger.failures + 1, trouble: { ...trouble, retryInMs } };
}

/** Only a supervisor can restart Pi. Without one the session waits for its person, or for new mail. */
function fail(ledger: Ledger, fault: SessionFault, trouble: Trouble): Step {
  return [{ ...ledger, trouble, faulted: ledger.supervised }, [{ type: "fault", fault, reason: trouble.message }]];
}

/** A due note goes alone and first, so that new mail is not in flight when old mail is what breaks the session. */
function wake(ledger: Ledger): Step {
  if (ledger.note)
    return [{ ...ledger, run: "dispatched", note: undefined }, [{ type: "sendNote", text: ledger.note }]];
  const [next, effects] = sendReadyBatch(ledger);
  return effects.length > 0
    ? [{ ...next, run: "dispatched", trouble: withoutRetry(next.trouble) }, effects]
    : [ledger, []];
}

function sendReadyBatch(ledger: Ledger): Step {
  const batch = ledger.batches.find(({ stage }) => stage === "ready");
  if (!batch) return [ledger, []];
  return [{ ...ledger, batches: advance(ledger.batches, [batch.id], ["ready"], "sent") }, [{ type: "send", batch }]];
}

/** Once Pi has given up, a batch that never entered is not on its way any more. */
function unsent(batches: Tracked[]): Tracked[] {
  return batches.map((batch) => (batch.stage === "sent" ? { ...batch, stage: "ready" } : batch));
}

function advance(batches: Tracked[], ids: string[], from: Tracked["stage"][], stage: Tracked["stage"]): Tracked[] {
  return batches.map((batch) => (ids.includes(batch.id) && from.includes(batch.stage) ? { ...batch, stage } : batch));
}

function troubleOf(reply: Reply | undefined): Trouble {
  if (reply?.kind === "error") return { code: conditionOf(reply.message), message: reply.message };
  if (reply?.kind === "other")
    return { code: "failed", message: `The model stopped for an unknown reason (${reply.message})` };
  if (reply?.kind === "length")
    return { code: "failed", message: "The model reached its length limit without an answer" };
  return { code: "failed", message: "The turn ended without an answer" };
}

function personAbortTrouble(batches: Tracked[]): Trouble | undefined {
  const kept = batches.some(({ stage }) => stage === "entered" || stage === "seen");
  return kept
    ? { code: "input", message: "Aborted by a person. Its mail is kept until the next prompt or message" }
    : undefined;
}

function withoutRetry(trouble: Trouble | undefined): Trouble | undefined {
  return trouble && { code: trouble.code, message: trouble.message };
}

function isSuccess(status: number): boolean {
  return status >= 200 && status < 300;
}
