import * as v from "valibot";
import { digest } from "../base/text.ts";
import type { Fix } from "./command-line.ts";
import { type Costed, TOKEN_FIELDS } from "./spent.ts";
import { Commit } from "./worktree.ts";

const OPEN_STATES = ["queued", "working", "asking"] as const;
const END_STATES = ["done", "failed", "unanswered", "parked", "cancelled"] as const;
export const TaskState = v.picklist([...OPEN_STATES, ...END_STATES]);
export type TaskState = v.InferOutput<typeof TaskState>;
export type EndState = (typeof END_STATES)[number];

/** What an open task waits for, where that is not its holder. */
export type TaskPhase = "blocked" | "checking" | "reviewing" | "landing";

export function isOpen(task: { state: TaskState } | { stage: Stage }): boolean {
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
  /** `stranded` is an open task whose seat is retired, `dialog` a dialog that timed out, and `blocking` a task that others wait for and that did not end as done. */
  kind: "question" | "unanswered" | "parked" | "stranded" | "dialog" | "blocking";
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

const Text = v.optional(v.string());
const Time = v.optional(v.number());
const Party = v.object({ id: v.string(), name: v.string() });

/** A seat of this home. `id` is its principal on the mesh. */
export const Holder = v.object({ ...Party.entries, seatId: v.string() });
export type Holder = v.InferOutput<typeof Holder>;

/** What cotal-pi adds to a message, in a part that other peers ignore. A plain reply to another home has an empty one. */
export const TaskPart = v.object({
  expectReply: v.optional(v.boolean()),
  /** The request is for the review of this commit. */
  reviewOf: v.optional(v.pipe(v.string(), v.regex(/^[\da-f]{40,64}$/))),
  /** The outcome is not the holder's own word, but that of a limit or a person. */
  isStopped: v.optional(v.boolean()),
  outcome: v.optional(v.picklist(["question", ...END_STATES])),
});
export type TaskPart = v.InferOutput<typeof TaskPart>;

/**
 * What a seat has still to do because of a task. A `message` goes out on the mesh. A `note` wakes the seat's own model,
 * and an `aside` waits until that model next works.
 */
export const Owed = v.object({
  id: v.string(),
  kind: v.picklist(["message", "note", "aside"]),
  seatId: v.string(),
  taskId: v.string(),
  text: v.string(),
  /** A principal or an `@role`. */
  to: Text,
  replyTo: Text,
  contextId: Text,
  part: v.optional(TaskPart),
  /** Its place in a chain of answers, where the mail being read does not tell. */
  chain: v.optional(v.number()),
});
export type Owed = v.InferOutput<typeof Owed>;

const Question = v.object({
  id: v.string(),
  text: v.string(),
  of: v.string(),
  isForPerson: v.boolean(),
  /** The gate asks it, and not the agent. It is the work that `accept` would land. */
  head: Text,
});
export type Question = v.InferOutput<typeof Question>;
const Outcome = v.picklist(END_STATES);
const Landed = v.object({ branch: v.string(), commit: v.string() });

const ActiveStage = v.variant("name", [
  /** Its message is put in the outbox of `sender` once these tasks are done. */
  v.object({ name: v.literal("blocked"), waitsFor: v.array(v.string()), sender: v.string() }),
  v.object({ name: v.literal("queued") }),
  /** It went unbegun into the archive of its holder, so no seat here may take it. */
  v.object({ name: v.literal("reserved") }),
  v.object({ name: v.literal("working") }),
  v.object({ name: v.literal("asking"), question: Question }),
  /** The holder has said done, and the check waits for the end of its turn. */
  v.object({ name: v.literal("saidDone") }),
  v.object({ name: v.literal("checking") }),
  /** Its work, up to the commit `head`, is being merged and checked apart from its seat, which is free meanwhile. */
  v.object({ name: v.literal("gate"), head: v.string(), isAccepted: v.boolean() }),
  /** Its work has passed the check as `commit`, and waits for the review that is the task `id`. */
  v.object({
    name: v.literal("reviewing"),
    id: v.string(),
    head: v.string(),
    commit: v.string(),
    weakened: v.array(v.string()),
  }),
  /** The landing branch is being moved, so nothing can stop it any more. */
  v.object({ name: v.literal("landing"), head: v.string(), isAccepted: v.boolean() }),
  /** The holder has an outcome, which counts only once the shared mesh has recorded it. */
  v.object({
    name: v.literal("recording"),
    proposal: v.object({
      outcome: Outcome,
      answer: Text,
      reason: Text,
      steps: v.array(v.object({ kind: StepKind, text: v.string() })),
      owed: v.array(Owed),
    }),
  }),
]);

/** Where a task really stands. A stage with an `outcome` is an end. */
const Stage = v.variant("name", [
  ActiveStage,
  /** Its seat is retired. It goes on from `before` if the seat comes back. */
  v.object({ name: v.literal("stranded"), before: ActiveStage }),
  /** The holder keeps its claim on the shared mesh until the sender has been told. */
  v.object({ name: v.literal("telling"), outcome: Outcome }),
  /** It has ended only in this home, which lost it to another. It is open again if it comes back. */
  v.object({ name: v.literal("movedOn"), outcome: Outcome }),
  v.object({ name: v.literal("ended"), outcome: Outcome }),
]);
export type Stage = v.InferOutput<typeof Stage>;

/** The public words for a stage. */
export function stateOf({ stage }: { stage: Stage }): Pick<Task, "state" | "phase"> {
  switch (stage.name) {
    case "blocked":
      return { state: "queued", phase: "blocked" };
    case "queued":
    case "reserved":
      return { state: "queued", phase: null };
    case "working":
    case "saidDone":
    case "recording":
      return { state: "working", phase: null };
    case "checking":
    case "gate":
      return { state: "working", phase: "checking" };
    case "reviewing":
      return { state: "working", phase: "reviewing" };
    case "landing":
      return { state: "working", phase: "landing" };
    case "asking":
      return { state: "asking", phase: null };
    case "stranded":
      return { ...stateOf({ stage: stage.before }), phase: null };
    case "telling":
    case "movedOn":
    case "ended":
      return { state: stage.outcome, phase: null };
  }
}

/** The question that waits for an answer. A retired seat's can still be answered. */
export function openQuestion({ stage }: { stage: Stage }): Question | undefined {
  const active = stage.name === "stranded" ? stage.before : stage;
  return active.name === "asking" ? active.question : undefined;
}

export function isReview({ reviewOf }: Pick<TaskRecord, "reviewOf">): boolean {
  return reviewOf !== undefined;
}

export function isAtGate({ stage }: { stage: Stage }): boolean {
  return stage.name === "gate" || stage.name === "landing";
}

/** Its commit may be on the landing branch already, and only its holder's gate can find out. */
export function isLanding({ stage }: { stage: Stage }): boolean {
  return (stage.name === "stranded" ? stage.before : stage).name === "landing";
}

export const TASK_BRANCH_PREFIX = "cotal-task/";
/** What is on such a branch is nobody's work. */
export const THROWAWAY_PREFIX = "cotal-scratch/";

/** A peer chooses its own ids, so one that is no UUID may hold anything. */
export function taskBranch(id: string): string {
  const short = shortId(id);
  return TASK_BRANCH_PREFIX + (short !== id || /^[a-z\d][a-z\d_-]{0,39}$/.test(id) ? short : digest(id).slice(0, 8));
}

/** Whether the shared mesh still has a say in it. */
export function hasClaim({ decidedBy, stage }: TaskRecord): boolean {
  return decidedBy === "mesh" && stage.name !== "ended";
}

/** A task as it is stored. Times are epoch milliseconds. */
export const TaskRecord = v.object({
  id: v.string(),
  stage: Stage,
  /** The mesh, as `status` names it. */
  mesh: v.string(),
  from: v.object({ ...Party.entries, seatId: Text }),
  /** This home's operator or one of its seats, cotal-pi somewhere else, or a peer that knows nothing of outcomes. */
  origin: v.picklist(["operator", "seat", "elsewhere", "foreign"]),
  /** `id` is a principal, or the same as `name` for an `@role`. */
  to: Party,
  text: v.string(),
  contextId: Text,
  parent: Text,
  retryOf: Text,
  /** A key names one task in one project, which is the folder that the operator sent it from. */
  key: Text,
  project: Text,
  after: v.optional(v.array(v.string())),
  /** How many tasks are blocked by it. Like its cost, that is counted when it is read. */
  blocks: v.optional(v.number()),
  /** What the tasks that fold into it have cost, which is also counted when it is read. */
  foldedCostUsd: v.optional(v.number()),
  createdAt: v.number(),

  holder: v.optional(Holder),
  /** The seats that began it and gave it back. */
  formerHolders: v.array(Holder),
  /** The peer outside this home that has replied to it. */
  outsider: v.optional(Party),
  /** The broker need not keep its message any longer. */
  isDelivered: v.boolean(),
  /** Who says who holds it and how it ends. That is the mesh for a request to a role that other homes share. */
  decidedBy: v.picklist(["home", "mesh"]),
  /** The keys of the mail that its holder has still to read for it. While there are any, its turn is not over. */
  unread: v.array(v.string()),
  /** The sessions in which a seat sent it and in which its holder last read of it. A new session knows nothing of it. */
  sentInSession: Text,
  readInSession: Text,
  /** Tells its session from the others of its seat. Without one it is worked on in the seat's own. */
  sessionKey: Text,
  /** The branch that holds its work, until that has landed. */
  branch: Text,
  /** The git folder that has its branch and its commits. */
  repository: Text,
  /** It is a review, of this commit. */
  reviewOf: Text,
  /** How many reviews it has had that did not approve it. */
  reviews: v.optional(v.number()),
  /** The work that a reviewer or a person has let pass. */
  approvedHead: Text,
  isRejected: v.optional(v.boolean()),
  wasAskedOfNoChange: v.optional(v.boolean()),
  /** The commit that the landing branch was last about to be moved to. After a kill, it shows whether it was. */
  intended: Text,
  /** It is null for a task that is done with no change. */
  landed: v.optional(v.nullable(Landed)),
  /** How often it has come back with a conflict, and how often with one that the agent should have resolved already. */
  conflicts: v.optional(v.object({ all: v.number(), repeated: v.number() })),
  /** The key of the note about the last conflict, for which the tip is merged into its branch. */
  conflictNote: Text,
  /** The same for the last failed check, which may fail only together with what has landed since. */
  checkNote: Text,
  wasToldOfUncommitted: v.optional(v.boolean()),

  /** Its check failed, and passed when it was run again. */
  hasFlakyCheck: v.optional(v.boolean()),
  /** Its sender has been told that its seat cannot go on. */
  isStalled: v.optional(v.boolean()),
  /** The time in which an agent has worked on it. */
  workedMs: Time,
  answer: Text,
  /** The secrets that stand in its text, its question or its answer. They are masked wherever it is shown. */
  secrets: v.optional(v.array(v.string())),
  /** The last thing that its sender was sent about it. */
  lastMessageId: Text,
  failedChecks: v.number(),
  isReminded: v.boolean(),
  isDismissed: v.boolean(),
  retriedAs: Text,
  reason: Text,
  lastSaid: Text,
  commits: v.optional(v.array(Commit)),
  costUsd: v.number(),
  ...TOKEN_FIELDS,
  /** How many steps its story has, which makes the ids of what is sent about it unique. */
  steps: v.number(),
  begunAt: Time,
  changedAt: v.number(),
  endedAt: Time,
});
export type TaskRecord = v.InferOutput<typeof TaskRecord>;

/** What became of the work of a task that is done. One without a worktree has nothing to say. */
export function whereLanded({ landed, noChange }: Pick<Task, "landed" | "noChange">): string {
  if (landed) return `Landed on ${landed.branch} as ${landed.commit.slice(0, 8)}.`;
  return noChange ? "No change." : "";
}
