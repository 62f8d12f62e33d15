// A task as the daemon stores it, with its stages. What a person or a program sees of it is in task.ts.
import * as v from "valibot";
import { digest } from "../base/text.ts";
import { TOKEN_FIELDS } from "./spent.ts";
import { END_STATES, shortId, StepKind, type Task } from "./task.ts";
import { Commit } from "./worktree.ts";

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
  /** Set if we ask whether work may land, and not the agent. It is the commit that `accept` would land. */
  head: Text,
  /** We ask only because nobody can review that commit, so the question is over once somebody can. */
  lacksReviewer: v.optional(v.boolean()),
});
export type Question = v.InferOutput<typeof Question>;
const Outcome = v.picklist(END_STATES);
const Landed = v.object({ branch: v.string(), commit: v.string() });

const ActiveStage = v.variant("name", [
  /** Its message is put in the outbox of `sender` once these tasks are done. */
  v.object({ name: v.literal("blocked"), waitsFor: v.array(v.string()), sender: v.string() }),
  v.object({ name: v.literal("queued") }),
  /** It was exported with its holder before it was begun, so no seat here may take it. */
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

/** A person's wish to have a landed change taken out, until that is done or given up. The task stays ended meanwhile. */
const Revert = v.variant("name", [
  v.object({ name: v.literal("wanted") }),
  v.object({ name: v.literal("failed"), why: v.string() }),
]);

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

export function isReverting({ revert }: Pick<TaskRecord, "revert">): boolean {
  return revert?.name === "wanted";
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
  /** What decides its holder and its outcome. It is the mesh for a request to a role that other homes share. */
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
  /** The protected files without whose edits its latest work fails the check. */
  protectedEdits: v.optional(v.array(v.string())),
  revert: v.optional(Revert),
  /** Its revert has landed. */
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
