import type { ParkCause } from "../api/set-aside.ts";
import type { ConditionCode } from "../mesh/presence.ts";
import type { Batch } from "../mailbox/mail.ts";
import type { BeginOptions, SessionFault } from "../tools/port.ts";
import type { ProviderError } from "./provider-errors.ts";
import type { Repeats, Round } from "./repeats.ts";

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
  /** A supervisor that takes this session over says `begin` again. */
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
  atGate: boolean;
  reply?: Reply;
  overflowed: boolean;
  /** Our own compaction, for an overflow that Pi has not cured. It is tried once between two answers. */
  rescue: "untried" | "running" | "tried";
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
  /** Times that compaction has dropped unseen mail since the last commit. */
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
  | { type: "riding"; batch: Batch }
  | { type: "runStarted" }
  | { type: "entered"; batchId: string }
  | { type: "context"; batchIds: string[] }
  | { type: "payload"; batchIds: string[] }
  | { type: "response"; status: number }
  | { type: "replied"; reply: Reply }
  | { type: "turnEnded"; aborted: boolean }
  | { type: "toolsRan"; round: Round }
  | { type: "steerWindow" }
  | { type: "runEnded" }
  | { type: "settled"; aborted: boolean }
  | { type: "compactionStarted"; overflow: boolean }
  | { type: "compactionEnded"; rewritten: boolean }
  | { type: "rescueEnded"; failure?: FailedRequest }
  | { type: "held"; hold: Hold }
  | { type: "holdOver" }
  | { type: "gate"; waiting: boolean }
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
  | { type: "commit"; keys: string[] }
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
