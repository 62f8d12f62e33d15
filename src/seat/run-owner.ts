import type { CrashInquiry } from "../api/crash-inquiry.ts";
import type { Problem } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import type { Limits } from "../api/seat-options.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import type { Fault } from "./machine-types.ts";

/** A seat, as the run of one of its Pis sees it. */
export interface RunOwner {
  mailbox: Mailbox;
  mark: string;
  /** For a Pi that outlives its supervisor: the command that ends all that carries a mark. */
  sweeper?: string[];
  emit: (event: SeatEvent) => void;
  limits: () => Limits;
  /** What a session that was cut off must hear before it carries on. */
  aside: () => string | undefined;
  /** Whether the turn works on a role request that may have moved on to another host. */
  isInDoubt: () => boolean;
  activityChanged: () => void;
  inquiry: () => CrashInquiry | undefined;
  /** The model has produced a message. */
  answered: () => void;
  /** The session file may have a new entry that was paid for. */
  mayHaveSpent: () => void;
  /** Mail has been read, or else parked. */
  finished: (keys: string[], wasRead: boolean) => void;
  /** The model has answered, or a tool has finished. */
  progressed: () => void;
  reachedBoundary: () => void;
  fault: (kind: Fault["kind"], problem: Problem) => void;
}
