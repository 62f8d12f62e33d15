import { DEFAULT_MAX_REPEATS } from "../../api/limits.ts";
import { isStorageError } from "../../process/shortage.ts";
import { beginInquiry, isRejection, isTestingSuspect, leaveOutNow, track } from "./inquiry.ts";
import { EMPTY_NOTE, loopWarning, RETRY_NOTE } from "./notes.ts";
import { markSeenAsRead, MAX_DROPS, onOwnCompactionEnded, onSettled, unsent } from "./settling.ts";
import {
  countRound,
  fail,
  type Hold,
  holdFor,
  isAnswer,
  isFailure,
  type Ledger,
  type LedgerEvent,
  NO_REPEATS,
  personAbortTrouble,
  type Reply,
  type Round,
  type Step,
  type Tracked,
  troubleOf,
  withoutRetry,
} from "./state.ts";

export function newLedger(
  supervised: boolean,
  { batches, abortedByPerson, withdrawn }: Pick<Ledger, "batches" | "abortedByPerson" | "withdrawn">,
): Ledger {
  const trouble = abortedByPerson ? personAbortTrouble(batches) : undefined;
  const counters = { retryDelayMs: 0, maxRepeats: 0, failures: 0, drops: 0, rejections: 0, repeats: NO_REPEATS };
  return {
    supervised,
    batches,
    abortedByPerson,
    withdrawn,
    trouble,
    ...counters,
    hasBegun: false,
    run: "closed",
    compacting: false,
    overflowed: false,
    ownCompaction: "untried",
    isRequestWaiting: false,
    baseline: "unknown",
    suspects: [],
    faulted: false,
  };
}

/** The ledger decides what may be sent, what has been seen, and what may be acknowledged. */
export function step(ledger: Ledger, event: LedgerEvent): Step {
  const [next, effects] = transition(ledger, event);
  const [final, sends] = isOpen(next) && next.run === "idle" ? wake(next) : [next, []];
  return [final, [...effects, ...sends]];
}

/** Whether more mail may be given to Pi now. */
export function canSend(ledger: Ledger): boolean {
  return isOpen(ledger) && !isTestingSuspect(ledger);
}

/** One batch is outstanding at a time, and none during compaction, which loses it on 0.79. */
function isOpen({ batches, compacting, ownCompaction, interruption, faulted }: Ledger): boolean {
  const isBusy = compacting || ownCompaction === "running" || interruption !== undefined;
  return !isBusy && !faulted && !batches.some(({ stage }) => stage === "sent");
}

function transition(ledger: Ledger, event: LedgerEvent): Step {
  const only = (change: Partial<Ledger>): Step => [{ ...ledger, ...change }, []];
  const { batches, request, run } = ledger;
  switch (event.type) {
    case "begin": {
      const { retryDelayMs, maxRepeats = DEFAULT_MAX_REPEATS, note, leaveOut = [], inquiry } = event;
      const opening = run === "closed" ? { run: "idle" as const, note } : {};
      const begun = { ...ledger, retryDelayMs, maxRepeats, hasBegun: true, ...opening };
      const [next, effects] = beginInquiry(begun, leaveOut, ledger.hasBegun ? undefined : inquiry);
      return [next.note && event.aside ? { ...next, note: `${next.note}\n${event.aside}` } : next, effects];
    }
    case "leftOut":
      return leaveOutNow(ledger, event.keys);
    case "offered":
      return [track(ledger, event.batch, "ready"), []];
    case "prompted":
      if (run !== "idle") return only({});
      // The prompt may be what the provider refuses next.
      return only({
        run: "prompted",
        repeats: NO_REPEATS,
        baseline: ledger.baseline === "asking" ? "asking" : "unknown",
      });
    case "addedToPrompt":
      return [track(ledger, event.batch, "sent"), []];
    case "runStarted": {
      const trouble = ledger.failures > 0 || isFailure(ledger.reply) ? withoutRetry(ledger.trouble) : undefined;
      return only({
        run: "running",
        faulted: ledger.faulted && run !== "dispatched",
        compacting: false,
        abortedByPerson: false,
        interruption: undefined,
        overflowed: false,
        reply: undefined,
        note: undefined,
        trouble,
      });
    }
    case "entered":
      return only({ batches: advance(batches, [event.batchId], ["ready", "sent"], "entered"), repeats: NO_REPEATS });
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
      if (event.byTools && ledger.reply?.kind === "toolUse")
        return markSeenAsRead({ ...ledger, reply: { kind: "stop" }, repeats: NO_REPEATS }, false);
      return ledger.reply?.kind === "stop" ? markSeenAsRead(ledger, false) : only({});
    case "toolsRan":
      return run === "running" ? onToolsRan(ledger, event.round) : only({});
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
    case "ownCompactionEnded":
      return ledger.ownCompaction === "running" ? onOwnCompactionEnded(ledger, event.failure) : only({});
    case "held":
      return only({ hold: later(ledger.hold, event.hold) });
    case "holdOver":
      return only({ hold: undefined });
    case "requestWaits":
      return only({ isRequestWaiting: event.waiting });
    case "modelChanged":
      return onModelChanged(ledger);
    case "personAborts": {
      const resting =
        run === "idle" || run === "closed"
          ? { trouble: personAbortTrouble(batches), failures: 0, note: undefined }
          : {};
      return [{ ...ledger, abortedByPerson: true, ...resting }, [{ type: "recordAbort" }]];
    }
    case "retryDue":
      if (run !== "idle" || !ledger.trouble?.retryInMs) return only({});
      return only({
        note: ledger.reply?.kind === "empty" ? EMPTY_NOTE : RETRY_NOTE,
        trouble: withoutRetry(ledger.trouble),
      });
    case "watchdog":
      return run === "dispatched" && !ledger.compacting
        ? fail(ledger, "watchdog", { code: "failed", message: "Pi did not start a turn for its mail" })
        : only({});
    case "storageFailed":
      return fail(ledger, "storage", { code: "failed", message: `The session cannot be saved: ${event.message}` });
  }
}

/** Each request is checked for the batches that it holds, because compaction can remove a batch between two tries. */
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

function onReply(ledger: Ledger, given: Reply): Step {
  const { request } = ledger;
  // An empty reply is an ordinary end, unless it is the first answer to some mail.
  const reply: Reply = given.kind === "empty" && !request?.batchIds.length ? { kind: "stop" } : given;
  const next: Ledger = {
    ...ledger,
    reply,
    request: undefined,
    trouble: isFailure(reply) ? troubleOf(reply) : undefined,
    rejections: ledger.rejections + (isRejection(reply) ? 1 : 0),
    repeats: reply.kind === "stop" ? NO_REPEATS : ledger.repeats,
  };
  if (reply.kind === "error") {
    // Pi reports its own failures as replies too, but never as the answer to a request.
    if (!request && isStorageError(reply.message))
      return transition(next, { type: "storageFailed", message: reply.message });
    return [request?.toFormerModel ? next : { ...next, hold: later(next.hold, holdFor(reply)) }, []];
  }
  if (!isAnswer(reply)) return [next, []];
  // If the transport reports no HTTP status, an answer counts as success.
  const proved = request && isSuccess(request.status ?? 200) ? request.batchIds : [];
  const batches = advance(next.batches, proved, ["entered"], "seen");
  return [
    { ...next, batches, rejections: 0, baseline: "accepted", ownCompaction: "untried" },
    proved.length > 0 ? [{ type: "recordSeen", batchIds: proved }] : [],
  ];
}

function onToolsRan(ledger: Ledger, round: Round): Step {
  const [repeats, action] = countRound(ledger.repeats, round, ledger.maxRepeats);
  const tools = round.tools.join(" and ");
  if (action === "go on") return [{ ...ledger, repeats }, []];
  if (action === "warn")
    return [{ ...ledger, repeats }, [{ type: "sendNote", text: loopWarning(tools, repeats.count) }]];
  const batchIds = ledger.batches.filter(({ stage }) => stage === "seen").map(({ id }) => id);
  const loop = `The model called ${tools} ${repeats.count} times in a row with the same arguments and result`;
  const batches = advance(ledger.batches, batchIds, ["seen"], "held");
  return [
    { ...ledger, batches, loop, repeats: NO_REPEATS, interruption: "loop" },
    [{ type: "recordHeld", batchIds }, { type: "abort" }],
  ];
}

/** A request that waits for a hold to end is already addressed to the former model, so it is given up and made afresh. */
function onModelChanged(ledger: Ledger): Step {
  const next = { ...ledger, hold: undefined, request: ledger.request && { ...ledger.request, toFormerModel: true } };
  return ledger.isRequestWaiting && ledger.run === "running"
    ? [{ ...next, interruption: "newModel" }, [{ type: "abort" }]]
    : [next, []];
}

function later(one: Hold | undefined, other: Hold | undefined): Hold | undefined {
  return (other?.until ?? 0) > (one?.until ?? 0) ? other : one;
}

/** A due note goes alone and first, so that new mail is not in flight when old mail is what breaks the session. */
function wake(ledger: Ledger): Step {
  if (ledger.note)
    return [{ ...ledger, run: "dispatched", note: undefined }, [{ type: "sendNote", text: ledger.note }]];
  const [next, effects] = canSend(ledger) ? sendReadyBatch(ledger) : [ledger, []];
  return effects.length > 0
    ? [{ ...next, run: "dispatched", trouble: withoutRetry(next.trouble) }, effects]
    : [ledger, []];
}

function sendReadyBatch(ledger: Ledger): Step {
  const batch = ledger.batches.find(({ stage }) => stage === "ready");
  // A suspect gets a turn of its own.
  if (!batch || (batch.suspect && ledger.run !== "idle")) return [ledger, []];
  return [{ ...ledger, batches: advance(ledger.batches, [batch.id], ["ready"], "sent") }, [{ type: "send", batch }]];
}

function advance(batches: Tracked[], ids: string[], from: Tracked["stage"][], stage: Tracked["stage"]): Tracked[] {
  return batches.map((batch) => (ids.includes(batch.id) && from.includes(batch.stage) ? { ...batch, stage } : batch));
}

function isSuccess(status: number): boolean {
  return status >= 200 && status < 300;
}
