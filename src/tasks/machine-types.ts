import type { EndState, Holder, Owed, StepKind, TaskPart, TaskRecord } from "../api/task.ts";
import type { Commit } from "../api/worktree.ts";

export type NewTask = Pick<
  TaskRecord,
  "id" | "mesh" | "from" | "origin" | "to" | "text" | "contextId" | "parent" | "retryOf" | "isMessage"
>;

/** What happens at the holder. It counts only if `seatId` still holds the task. */
export type HolderEvent = { seatId: string } & (
  | { type: "cued"; key: string }
  | { type: "read"; keys: string[] }
  | { type: "spent"; usd: number; capUsd: number }
  | { type: "said"; text: string }
  | { type: "committed"; commits: Commit[] }
  | { type: "replied"; messageId: string; text: string }
  | { type: "asked"; messageId: string; text: string; of: string; isForPerson: boolean }
  | { type: "concluded"; messageId: string; text: string; outcome: "done" | "failed"; hasCheck: boolean }
  /** The holder has read all that concerns the task, ended its turn, and waits for no task that it handed on. */
  | { type: "rested"; hasCheck: boolean }
  | { type: "checked"; passed: boolean; command: string; output: string }
  | { type: "gaveBack" }
  | ClaimEvent
);

/** The mesh has the holder's claim, has ceased to keep claims, has its outcome, or has given it `to` another seat. */
export type ClaimEvent = { type: "claimed" | "unclaimed" | "recorded" | "told" } | { type: "lost"; to: string };

export type TaskEvent =
  | HolderEvent
  | { type: "begun"; holder: Holder; key: string }
  | { type: "answered"; questionId: string; key: string; text: string }
  /** The seat that was asked has read the question and let it lie. */
  | { type: "ignored"; questionId: string }
  /** A reply from outside this home. */
  | { type: "heard"; from: { id: string; name: string }; messageId: string; text: string; part: TaskPart | undefined }
  | { type: "stranded"; isStranded: boolean }
  /** A person or a limit ends it. `toldAs` is the id of a message that already tells the sender, who with `isSilent` needs none. */
  | {
      type: "stopped";
      state: Exclude<EndState, "done" | "unanswered">;
      reason: string;
      toldAs?: string;
      isSilent?: boolean;
    }
  | { type: "dismissed" }
  | { type: "retried"; as: string };

/** A task after an event, the lines that its story gains, and what seats now owe because of it. */
export interface Transition {
  task: TaskRecord;
  steps: { kind: StepKind; text: string }[];
  owed: Owed[];
}
