import type { ParkCause } from "../../api/set-aside.ts";
import { doubling } from "../../base/time.ts";
import type { Batch } from "../../mail/mail.ts";
import type { BeginOptions, SessionFault } from "../../mail/port.ts";
import type { ConditionCode } from "../../mesh/presence.ts";
import type { ProviderError } from "../provider-errors.ts";

/** The tool calls of one reply, once they have run. */
export interface Round {
  /** Equal for two rounds with the same tools, arguments and results. */
  fingerprint: string;
  tools: string[];
  tookMs: number;
}

interface Repeats {
  fingerprint?: string;
  count: number;
}

export const NO_REPEATS: Repeats = { count: 0 };

// A call that takes this long is waiting for something, as a poll does.
const SLOW_MS = 1000;
// It takes two calls to repeat one, and a third to ignore the warning.
const LOWEST_LIMIT = 3;

/** Counts quick, identical rounds in a row. The last but one that `max` allows earns the warning. 0 allows any number. */
export function countRound(before: Repeats, round: Round, max: number): [Repeats, "go on" | "warn" | "hold"] {
  const { fingerprint } = round;
  const earlier = fingerprint === before.fingerprint ? before.count : 0;
  if (max === 0 || round.tookMs >= SLOW_MS) return [{ fingerprint, count: earlier }, "go on"];
  const count = earlier + 1;
  const left = Math.max(max, LOWEST_LIMIT) - count;
  return [{ fingerprint, count }, left > 1 ? "go on" : left === 1 ? "warn" : "hold"];
}

export interface FailedRequest {
  message: string;
  provider: string;
  cause: ProviderError;
}

/** How an assistant message ended. `empty` is a `stop` with no content, and `other` a reason that we do not know. */
export type Reply =
  | { kind: "stop" | "empty" | "toolUse" | "aborted" }
  | { kind: "length"; hasOutput: boolean }
  | ({ kind: "error" } & FailedRequest)
  | { kind: "other"; message: string };

export interface Tracked extends Batch {
  /**
   * `ready` to be given to Pi, `sent` to it, `entered` into the session, and `seen` by a model that then answered.
   * Mail whose turn looped is `held` for as long as this process lives.
   */
  stage: "ready" | "sent" | "entered" | "seen" | "held";
  /** A single message that is shown apart from all others, to learn whether it is what breaks the session. */
  suspect?: boolean;
  /** The context has been rewritten since it entered, so its absence means that it is gone for good. */
  displaced?: boolean;
}

export interface Trouble {
  code: ConditionCode;
  message: string;
  retryInMs?: number;
  provider?: string;
  cause?: ProviderError;
}

/** A wait that a provider has asked for, of this session or of another. */
export interface Hold {
  until: number;
  reason: string;
}

export interface Ledger {
  /** A supervised session also retries work that no mail started, and can ask for a restart. */
  supervised: boolean;
  /** A daemon that takes this session over says `begin` again. */
  hasBegun: boolean;
  retryDelayMs: number;
  maxRepeats: number;
  batches: Tracked[];
  /**
   * A run is about to start once we have `dispatched` mail or someone else has `prompted`. `ended` lasts until it is
   * certain that Pi will not retry, compact or continue.
   */
  run: "closed" | "idle" | "dispatched" | "prompted" | "running" | "ended";
  compacting: boolean;
  /** The unseen batches in the provider request under way, and its last HTTP status. */
  request?: { batchIds: string[]; status?: number; toFormerModel?: boolean };
  hold?: Hold;
  /** A request is waiting for the hold to end. */
  isRequestWaiting: boolean;
  reply?: Reply;
  overflowed: boolean;
  /** Our own compaction, for an overflow that Pi has not cured. It is tried once between two answers. */
  ownCompaction: "untried" | "running" | "tried";
  abortedByPerson: boolean;
  /** Why we are aborting the run ourselves. */
  interruption?: "loop" | "newModel" | "leftOut";
  repeats: Repeats;
  /** What a held turn kept doing. */
  loop?: string;
  /** Requests in a row that were refused, or that left mail with an empty answer. */
  rejections: number;
  /** Whether the provider takes this session as it stands without new mail. Only then can a message be blamed. */
  baseline: "unknown" | "asking" | "accepted";
  /** The keys of mail that is to come again one message at a time. */
  suspects: string[];
  /** The ids of batches that are left out of every request. */
  withdrawn: string[];
  trouble?: Trouble;
  /** Runs in a row that ended badly. */
  failures: number;
  /** Times that compaction has dropped unseen mail since mail was last read. */
  drops: number;
  /** A note that is due, to wake the model. */
  note?: string;
  /** A restart has been asked for, so nothing more is sent. */
  faulted: boolean;
}

export type LedgerEvent =
  | ({ type: "begin"; note?: string } & Omit<BeginOptions, "dispatchTimeoutMs">)
  | { type: "offered"; batch: Batch }
  | { type: "leftOut"; keys: string[] }
  | { type: "prompted" }
  /** The batch goes in with a person's prompt, not through `send`. */
  | { type: "addedToPrompt"; batch: Batch }
  | { type: "runStarted" }
  | { type: "entered"; batchId: string }
  | { type: "context"; batchIds: string[] }
  | { type: "payload"; batchIds: string[] }
  | { type: "response"; status: number }
  | { type: "replied"; reply: Reply }
  /** With `byTools`, the results of the reply have ended the turn, and no last reply will follow. */
  | { type: "turnEnded"; aborted: boolean; byTools?: boolean }
  | { type: "toolsRan"; round: Round }
  | { type: "steerWindow" }
  | { type: "runEnded" }
  | { type: "settled"; aborted: boolean }
  | { type: "compactionStarted"; overflow: boolean }
  | { type: "compactionEnded"; rewritten: boolean }
  | { type: "ownCompactionEnded"; failure?: FailedRequest }
  | { type: "held"; hold: Hold }
  | { type: "holdOver" }
  | { type: "requestWaits"; waiting: boolean }
  | { type: "modelChanged" }
  | { type: "personAborts" }
  | { type: "retryDue" }
  | { type: "watchdog" }
  | { type: "storageFailed"; message: string };

export type LedgerEffect =
  | { type: "send"; batch: Batch }
  | { type: "sendNote"; text: string }
  | { type: "recordSeen"; batchIds: string[] }
  | { type: "recordAbort" }
  | { type: "markRead"; keys: string[] }
  | { type: "release"; keys: string[] }
  | { type: "isolate"; keys: string[] }
  /** Takes batches out of the context for good. With a `park` their mail is then parked. */
  | { type: "withdraw"; batchIds: string[]; park?: { keys: string[]; reason: string; cause: ParkCause } }
  | { type: "recordHeld"; batchIds: string[] }
  | { type: "abort" }
  | { type: "compact" }
  | { type: "progress" }
  | { type: "fault"; fault: SessionFault; reason: string };

export type Step = [Ledger, LedgerEffect[]];

const MAX_RETRY_DELAY_MS = 300_000;
const MAX_MESSAGE_CHARS = 500;

export function isAnswer(reply: Reply | undefined): boolean {
  return reply?.kind === "stop" || reply?.kind === "toolUse" || (reply?.kind === "length" && reply.hasOutput);
}

export function isFailure(reply: Reply | undefined): boolean {
  return reply !== undefined && reply.kind !== "aborted" && !isAnswer(reply);
}

export function needsCredentials(trouble: Trouble | undefined): boolean {
  return trouble?.cause?.class === "login" || trouble?.cause?.class === "credit";
}

export function troubleOf(reply: Reply | undefined): Trouble {
  if (reply?.kind === "error") {
    const { message, provider, cause } = reply;
    return { code: cause.code, message: message.slice(0, MAX_MESSAGE_CHARS), provider, cause };
  }
  if (reply?.kind === "other") {
    const reason = reply.message.slice(0, MAX_MESSAGE_CHARS);
    return { code: "failed", message: `The model stopped for an unknown reason (${reason})` };
  }
  if (reply?.kind === "empty") return { code: "failed", message: "The model's answer was empty" };
  if (reply?.kind === "length")
    return { code: "failed", message: "The model reached its length limit without an answer" };
  return { code: "failed", message: "The turn ended without an answer" };
}

export function holdFor({ message, cause }: FailedRequest): Hold | undefined {
  return cause.retryAt ? { until: cause.retryAt, reason: message.slice(0, MAX_MESSAGE_CHARS) } : undefined;
}

export function personAbortTrouble(batches: Tracked[]): Trouble | undefined {
  return batches.some(isOpenInContext)
    ? { code: "input", message: "Aborted by a person. Its mail is kept until the next prompt or message" }
    : undefined;
}

/** The model has this mail before it, and has not finished with it. */
export function isOpenInContext({ stage }: Tracked): boolean {
  return stage === "entered" || stage === "seen";
}

export function withoutRetry(trouble: Trouble | undefined): Trouble | undefined {
  return trouble && { ...trouble, retryInMs: undefined };
}

export function retryLater(ledger: Ledger, trouble: Trouble): Ledger {
  const hasMail = ledger.batches.some(({ stage }) => stage !== "held") || ledger.baseline === "asking";
  const retryInMs =
    ledger.supervised || hasMail ? doubling(ledger.retryDelayMs, ledger.failures, MAX_RETRY_DELAY_MS) : undefined;
  return { ...ledger, failures: ledger.failures + 1, trouble: { ...trouble, retryInMs } };
}

/** Only a daemon can restart Pi. Without one the session waits for its person, or for new mail. */
export function fail(ledger: Ledger, fault: SessionFault, trouble: Trouble): Step {
  return [{ ...ledger, trouble, faulted: ledger.supervised }, [{ type: "fault", fault, reason: trouble.message }]];
}
