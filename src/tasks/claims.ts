import type { Holder, TaskRecord } from "../api/task.ts";
import type { Mail } from "../mailbox/mail.ts";
import type { Lease } from "../mesh/lease.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import type { TaskHub } from "./hub.ts";

export interface Claimant {
  me: Holder;
  mailbox: Mailbox;
  hub: TaskHub;
}

/** A seat's standing on a mesh that other homes share, where the mesh decides who has a role request and how it ends. */
export interface Claims {
  /** False on a private mesh, and on one that allows no buckets of ours. The rest then holds nothing up. */
  readonly areInForce: boolean;
  /** Asks the mesh whatever is open, and takes its answers into the store. */
  follow: (post: Claimant, held: readonly TaskRecord[], changed: () => void) => void;
  /** Whether this mail may be another host's, so that it must neither be shown nor wake the seat yet. */
  isUndecided: (mail: Mail) => boolean;
  /** Whether the mesh may have this seat down as the holder of a request that it has not begun. */
  mayHold: (mail: Mail) => boolean;
  /** The seat on another host that began a request. */
  formerHolder: (mail: Mail) => string | undefined;
  /** Whether an open task may have moved on without our knowing. */
  isInDoubt: (task: TaskRecord) => boolean;
  /** Whether the sender may hear how a task has ended. */
  mayTell: (task: TaskRecord) => boolean;
  /** Keeps the broker's copy of a request until its outcome is told, so that it can move on until then. */
  retain: (taskId: string, lease: Lease) => void;
}
