import * as v from "valibot";
import type { Fix } from "./command-line.ts";
import type { Costed } from "./spent.ts";
import { Commit } from "./worktree.ts";

const OPEN_STATES = ["queued", "working", "asking"] as const;
export const END_STATES = ["done", "failed", "unanswered", "parked", "cancelled"] as const;
export const TaskState = v.picklist([...OPEN_STATES, ...END_STATES]);
export type TaskState = v.InferOutput<typeof TaskState>;
export type EndState = (typeof END_STATES)[number];

/** What an open task waits for, where that is not its holder. Only a task that is done can be `reverting`. */
export type TaskPhase = "blocked" | "checking" | "reviewing" | "landing" | "reverting";

/** What a task's state is shown as where more can be said, with the state that each word is part of. */
export const FINER_STATES = {
  blocked: "queued",
  checking: "working",
  reviewing: "working",
  landing: "working",
  landed: "done",
  "no-change": "done",
  rejected: "done",
} as const satisfies Record<string, TaskState>;
export type FinerState = keyof typeof FINER_STATES;

export function isOpen(task: { state: TaskState } | { stage: { name: string } }): boolean {
  return "stage" in task ? !("outcome" in task.stage) : OPEN_STATES.some((open) => open === task.state);
}

/** As much of an id as a table shows, and as a printed command uses. */
export function shortId(id: string): string {
  return /^[\da-f]{8}-/.test(id) ? id.slice(0, 8) : id;
}

/** A task in `tasks --json`. Times are ISO 8601. */
export interface Task {
  id: string;
  /** The person's own name for it, such as `#12` or `ABC-12`. */
  key: string | null;
  /** The ids of the tasks that must be done before it begins. */
  after: string[];
  state: TaskState;
  phase: TaskPhase | null;
  from: string;
  /** A name, or `@role`. */
  to: string;
  /** The name of the seat that holds it, or that held it when it ended. */
  seat: string | null;
  seatId: string | null;
  text: string;
  /** The holder's latest reply, which is the final one once the task has ended. */
  answer: string | null;
  /** The task for which this one was handed on. */
  parent: string | null;
  /** What its holders spent on it, without the tasks that they handed on. */
  costUsd: number;
  tokens: number;
  /** The part of `tokens` that no provider reported. If there is one, `costUsd` is an estimate too. */
  estimatedTokens: number;
  /** The same with all that was handed on for it, its reviews and its earlier tries. */
  totalCostUsd: number;
  createdAt: string;
  begunAt: string | null;
  endedAt: string | null;
  /** Whether the operator of this home sent it. */
  byOperator: boolean;
  question: string | null;
  /** Its question is whether its change may land, which `accept` allows. */
  canAccept: boolean;
  /** Why it ended, where the holder did not say so itself. */
  reason: string | null;
  /** The holder's latest chat text, or the text of its outcome if that came later. Only the operator sees it. */
  lastSaid: string | null;
  failedChecks: number;
  /** The commits that its holders made for it in their worktrees, oldest first. */
  commits: Commit[];
  /** The branch that holds its work, for as long as that has not landed. */
  branch: string | null;
  landed: { branch: string; commit: string } | null;
  /** It is done, and has changed nothing. */
  noChange: boolean;
  hasFlakyCheck: boolean;
  /** Its work passes the check only with its own edits to these protected files. */
  protectedEdits: string[];
  /** A person has taken its landed change out again. */
  rejected: boolean;
  /** It is the review of its `parent`. `done` approves, and `failed` with no `reason` has findings. */
  isReview: boolean;
  retryOf: string | null;
  retriedAs: string | null;
  needsPerson: boolean;
}

export const StepKind = v.picklist([
  "sent",
  "unblocked",
  "begun",
  "replied",
  "asked",
  "ignored",
  "answered",
  "reminded",
  "checkPassed",
  "checkFailed",
  "uncommitted",
  "conflict",
  "checking",
  "askedOfNoChange",
  "reviewAsked",
  "approved",
  "changesAsked",
  "noVerdict",
  "accepted",
  "landed",
  "reverting",
  "notReverted",
  "rejected",
  "stalled",
  "gaveBack",
  "lost",
  "stranded",
  "ended",
  "dismissed",
  "retried",
]);
export type StepKind = v.InferOutput<typeof StepKind>;

export const STEP_WORDS: Record<StepKind, string> = {
  sent: "sent",
  unblocked: "no longer blocked",
  begun: "begun",
  replied: "replied",
  asked: "asked",
  ignored: "question left unanswered",
  answered: "question answered",
  reminded: "reminded",
  checkPassed: "check passed",
  checkFailed: "check failed",
  uncommitted: "files not committed",
  conflict: "conflict",
  checking: "being checked",
  askedOfNoChange: "asked whether no change is right",
  reviewAsked: "sent for review",
  approved: "approved",
  changesAsked: "changes asked for",
  noVerdict: "review ended with no verdict",
  accepted: "accepted",
  reverting: "being reverted",
  notReverted: "not reverted",
  rejected: "rejected",
  landed: "landed",
  stalled: "its seat has stopped",
  gaveBack: "given back",
  lost: "moved on",
  stranded: "its seat is retired",
  ended: "ended",
  dismissed: "dismissed",
  retried: "sent again",
};

/** Begins the last line of the step `checkFailed`, where the check has named tests. */
export const FAILED_TESTS = "Failed tests: ";

/** One line of a task's story. `seq` orders the steps of all tasks, and `state` is the task's state after the step. */
export const TaskStep = v.object({
  seq: v.number(),
  at: v.string(),
  taskId: v.string(),
  kind: StepKind,
  state: TaskState,
  /** The holder at that moment. */
  seat: v.nullable(v.string()),
  seatId: v.nullable(v.string()),
  text: v.string(),
});
export type TaskStep = v.InferOutput<typeof TaskStep>;

export interface TaskStory {
  task: Task;
  steps: TaskStep[];
  /** The tasks that were handed on for it. */
  children: Task[];
}

/** Where the time since a task was sent has gone. `otherMs` is the rest, such as a wait for an answer or for a seat. */
export type TimeSpent = Record<"queueMs" | "modelMs" | "toolsMs" | "reviewMs" | "checkMs" | "otherMs", number>;

/** What a person calls a task, which every command takes for its id. */
export function nameOf({ id, key }: { id: string; key?: string | null }): string {
  return key ?? shortId(id);
}

/** Something that waits for a person until it is answered, retried or dismissed with `cancel`. */
export interface Need {
  /** `stranded` is an open task whose seat is retired, `dialog` a dialog that timed out, `blocking` a task that others wait for and that did not end as done, and `notReverted` one whose revert has failed. */
  kind: "question" | "unanswered" | "parked" | "stranded" | "dialog" | "blocking" | "notReverted";
  /** The id of the task, of the parked message or of the dialog. */
  id: string;
  seat: string | null;
  /** These tell the seat from its namesakes. */
  seatId?: string;
  mesh?: string;
  at: string;
  /** The question, the holder's last words, or the reason. */
  text: string;
  /** What to run about it, as a command line and as data. */
  command: string;
  fix: Fix;
}

/** A plain message that a seat has parked. It is no task, but `retry` and `cancel` act on it. */
export interface ParkedMessage {
  id: string;
  /** The seat's principal and name. */
  principal: string;
  seat: string;
  mesh: string;
  at: number;
  reason: string;
  isDismissed?: boolean;
  /** The key under which the seat is to read it again. */
  retriedAs?: string;
}

export interface TaskTotals extends Costed {
  counts: Record<TaskState, number>;
}

/** What became of the work of a task that is done. One without a worktree has nothing to say. */
export function whereLanded({ landed, noChange }: Pick<Task, "landed" | "noChange">): string {
  if (landed) return `Landed on ${landed.branch} as ${landed.commit.slice(0, 8)}.`;
  return noChange ? "No change." : "";
}
