import type { ConditionCode } from "../mesh/presence.ts";
import type { Batch } from "../mailbox/mail.ts";
import type { SessionFault } from "../tools/port.ts";

/** How an assistant message ended. `other` is a stop reason that we do not know. */
export type Reply =
  | { kind: "stop" | "toolUse" | "aborted" }
  | { kind: "length"; hasOutput: boolean }
  | { kind: "error" | "other"; message: string };

export interface Tracked extends Batch {
  /** `ready` to be given to Pi, `sent` to it, `entered` into the session, and `seen` by a model that then answered. */
  stage: "ready" | "sent" | "entered" | "seen";
  /** The context has been rewritten since it entered, so its absence means that it is gone for good. */
  displaced?: boolean;
}

export interface Trouble {
  code: ConditionCode;
  message: string;
  retryInMs?: number;
}

export interface Ledger {
  /** A supervised session also retries work that no mail started, and can ask for a restart. */
  supervised: boolean;
  retryDelayMs: number;
  batches: Tracked[];
  /**
   * A run is about to start once we have `dispatched` mail or someone else has `prompted`. `ended` lasts until it is
   * certain that Pi will not retry, compact or continue.
   */
  run: "closed" | "idle" | "dispatched" | "prompted" | "running" | "ended";
  compacting: boolean;
  /** The unseen batches in the provider request under way, and its last HTTP status. */
  request?: { batchIds: string[]; status?: number };
  reply?: Reply;
  overflowed: boolean;
  abortedByPerson: boolean;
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
  | { type: "begin"; retryDelayMs: number; note?: string }
  | { type: "offered"; batch: Batch }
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
  | { type: "steerWindow" }
  | { type: "runEnded" }
  | { type: "settled"; aborted: boolean }
  | { type: "compactionStarted"; overflow: boolean }
  | { type: "compactionEnded"; rewritten: boolean }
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
  | { type: "progress" }
  | { type: "fault"; fault: SessionFault; reason: string };

export type Step = [Ledger, LedgerEffect[]];
