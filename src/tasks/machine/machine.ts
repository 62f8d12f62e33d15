// The pure state machine of a task. Its stages are declared in api/task-record.ts.
import {
  type Caps,
  costed,
  minus,
  NOTHING,
  reachedCap,
  type Spent,
  spentBy,
  spentText,
  tokenCount,
} from "../../api/spent.ts";
import {
  hasClaim,
  type Holder,
  isLanding,
  isReverting,
  isReview,
  type Stage,
  taskBranch,
  type TaskPart,
  type TaskRecord,
} from "../../api/task-record.ts";
import { isOpen } from "../../api/task.ts";
import type { Commit } from "../../api/worktree.ts";
import type { Kept } from "../../git/workspace.ts";
import { afterBlocker, type BlockerEvent } from "../dependencies.ts";
import { outlookOf } from "../outlook.ts";
import * as words from "../wording.ts";
import { type ClaimEvent, lost, onClaim, outOfSight, untilRecorded } from "./claim-steps.ts";
import {
  checked,
  type CheckedEvent,
  decided,
  judged,
  type Judged,
  kept,
  onRevert,
  type RevertEvent,
  type ReviewEvent,
} from "./gate-steps.ts";
import {
  andThen,
  end,
  giveUp,
  mailKeyOf,
  noteForHolder,
  only,
  owing,
  step,
  stop,
  type Stop,
  tellSender,
  type Transition,
  UNBEGUN,
  WORKING,
} from "./transitions.ts";

export type NewTask = Pick<
  TaskRecord,
  | "id"
  | "mesh"
  | "from"
  | "origin"
  | "to"
  | "text"
  | "contextId"
  | "parent"
  | "retryOf"
  | "key"
  | "project"
  | "after"
  | "sentInSession"
  | "reviewOf"
  | "sessionKey"
  | "branch"
  | "repository"
>;

/** The holder's work, which counts only until the task has an outcome. */
type WorkEvent =
  | { type: "mailShown"; key: string }
  | { type: "replied"; messageId: string; text: string }
  | { type: "asked"; messageId: string; text: string; of: string; isForPerson: boolean }
  | { type: "concluded"; messageId: string; text: string; outcome: "done" | "failed"; hasCheck: boolean }
  /** The holder has read all that concerns the task, ended its turn, and waits for no task that it handed on. */
  | { type: "rested" }
  | CheckedEvent
  /** The turn in which it said done is over, and its work is on its branch. */
  | ({ type: "kept"; repository?: string } & Kept)
  | { type: "worked"; ms: number; limitMs: number };

/** What happens at the holder. It counts only if `seatId` still holds the task. */
type HolderEvent = { seatId: string } & (
  | { type: "read"; keys: string[]; sessionId?: string }
  /** The task's cost has grown by `added`, and already includes that. */
  | { type: "spent"; added: Spent; caps: Caps }
  | { type: "said"; text: string }
  | { type: "committed"; commits: Commit[] }
  | { type: "gaveBack" | "freed" }
  | { type: "moving"; commit: string }
  | WorkEvent
  | Judged
  | ClaimEvent
);

export type TaskEvent =
  | HolderEvent
  | { type: "begun"; holder: Holder; key: string; hasSession?: boolean; repository?: string }
  | ReviewEvent
  | RevertEvent
  | BlockerEvent
  | { type: "reserved"; holder: Holder }
  /** The only seat that could go on with it has stopped for good. */
  | { type: "stalled"; reason: string }
  | { type: "seatDeleted"; name: string }
  | { type: "answered"; questionId: string; key: string; text: string }
  /** The seat that was asked has read the question and let it lie. */
  | { type: "ignored"; questionId: string }
  /** A reply from outside this home. */
  | { type: "heard"; from: { id: string; name: string }; messageId: string; text: string; part: TaskPart | undefined }
  | { type: "seatRetired" | "seatReturned" | "dismissed" | "branchDropped" }
  /** A person or a limit ends it. `toldAs` is the id of a message that already tells the sender, who with `isSilent` needs none. */
  | ({ type: "stopped" } & Stop)
  | { type: "retried"; as: string; takesBranch?: boolean };

export function created(task: NewTask, now: number, stage: Stage = UNBEGUN.stage): Transition {
  const blank = { formerHolders: [], unread: [], isDelivered: false, isDismissed: false, ...costed(NOTHING), steps: 0 };
  return step(
    { ...task, ...UNBEGUN, ...blank, stage, decidedBy: "home", createdAt: now, changedAt: now },
    "sent",
    task.text,
  );
}

export function isForRole({ to }: Pick<TaskRecord, "to">): boolean {
  return to.id.startsWith("@");
}

/** Takes in one event. One that comes twice, too late or from the wrong seat gives `undefined`. */
export function advance(task: TaskRecord, event: TaskEvent, now: number): Transition | undefined {
  const next = takeIn(task, event);
  if (!next || next.steps.length === 0) return next;
  const begunAt = task.begunAt ?? (next.task.holder || next.task.outsider ? now : undefined);
  const endedAt = isOpen(next.task) ? undefined : (task.endedAt ?? now);
  return { ...next, task: { ...next.task, begunAt, endedAt, changedAt: now } };
}

function takeIn(task: TaskRecord, event: TaskEvent): Transition | undefined {
  if (task.stage.name === "stranded") return whileStranded({ ...task, stage: task.stage.before }, event);
  if (!("seatId" in event)) return fromOthers(task, event);
  return task.holder?.seatId === event.seatId ? atHolder(task, event) : undefined;
}

/** A stranded task takes events as its earlier stage would, and stays stranded until it ends or changes hands. */
function whileStranded(task: TaskRecord, event: TaskEvent): Transition | undefined {
  if (event.type === "seatReturned") return only(task);
  const next = event.type === "seatRetired" ? undefined : takeIn(task, event);
  return next && next.task.holder === task.holder ? { ...next, task: stranded(next.task) } : next;
}

function stranded(task: TaskRecord): TaskRecord {
  const { stage } = task;
  return "outcome" in stage || stage.name === "stranded"
    ? task
    : { ...task, stage: { name: "stranded", before: stage } };
}

function fromOthers(task: TaskRecord, event: Exclude<TaskEvent, HolderEvent>): Transition | undefined {
  const { stage, holder } = task;
  const question = stage.name === "asking" ? stage.question : undefined;
  switch (event.type) {
    case "blockerDone":
    case "blockerWaived":
    case "blockerRetried": {
      const next = afterBlocker(task, event);
      return next && (next.stage.name === "queued" ? step(next, "unblocked") : only(next));
    }
    case "begun": {
      if (holder || stage.name === "blocked" || (!isOpen(task) && stage.name !== "movedOn")) return undefined;
      const begun = { ...UNBEGUN, stage: WORKING, holder: event.holder, outsider: undefined, reason: undefined };
      // A task that was sent back with a note has the session of the one before it.
      const sessionKey = event.hasSession
        ? (task.formerHolders.length === 0 && task.sessionKey) || event.key
        : undefined;
      const { repository = task.repository } = event;
      const branch = task.branch ?? (event.repository && !isReview(task) ? taskBranch(task.id) : undefined);
      return step({ ...task, ...begun, sessionKey, branch, repository, unread: [event.key] }, "begun");
    }
    case "reserved":
      return stage.name === "queued" ? only({ ...task, stage: { name: "reserved" }, holder: event.holder }) : undefined;
    case "answered": {
      if (question?.id !== event.questionId) return undefined;
      // A question that belonged to no task was stored as one, and is over with its answer.
      if (question.id === task.id) return end({ ...task, answer: event.text }, "done");
      const unread = holder ? [...new Set([...task.unread, event.key])] : [];
      // A person who sends work back gives it a new set of reviews.
      const next = step(
        { ...task, stage: WORKING, unread, reviews: question.head ? 0 : task.reviews },
        "answered",
        event.text,
      );
      // A question about landing was ours and not the agent's, so the agent must be told what was asked.
      return question.head && holder
        ? owing(next, { kind: "aside", seatId: holder.seatId, text: words.notAccepted(question.text) })
        : next;
    }
    case "branchDropped":
      return isOpen(task) ? undefined : only({ ...task, branch: undefined });
    case "accepted":
    case "reviewable":
    case "reviewed":
    case "unreviewable":
      return decided(task, event);
    case "rejected":
    case "reverted":
    case "notReverted":
      return onRevert(task, event);
    case "ignored":
      if (question?.id !== event.questionId || question.isForPerson) return undefined;
      return step({ ...task, stage: { name: "asking", question: { ...question, isForPerson: true } } }, "ignored");
    case "heard":
      return isOpen(task) && stage.name !== "blocked" ? heard(task, event) : undefined;
    case "seatRetired":
      return (awaitsOutcome(task) && stage.name !== "blocked") || isLanding(task)
        ? step(stranded(task), "stranded")
        : undefined;
    case "seatDeleted":
      return awaitsOutcome(task) || isLanding(task)
        ? stop(task, { state: "failed", reason: words.deleted(task, event.name) })
        : undefined;
    case "stalled": {
      const { seatId } = task.from;
      if (task.isStalled || !seatId || !awaitsOutcome(task)) return undefined;
      const next = step({ ...task, isStalled: true }, "stalled", event.reason);
      return owing(next, { kind: "note", seatId, replyTo: task.id, text: words.stalled(task, event.reason) });
    }
    case "seatReturned":
      return undefined;
    case "stopped":
      if (!awaitsOutcome(task)) return undefined;
      // Parking is the holder's doing, so like any outcome of the holder's it counts only once the mesh has recorded it.
      return event.state === "parked" ? untilRecorded(task, stop(task, event)) : stop(task, event);
    case "dismissed":
      if (task.revert?.name === "failed") return step({ ...task, revert: undefined }, "dismissed");
      return !isOpen(task) && outlookOf(task).kind === "needsPerson"
        ? step({ ...task, isDismissed: true }, "dismissed")
        : undefined;
    case "retried":
      return isOpen(task) || isReverting(task)
        ? undefined
        : step(
            { ...task, revert: undefined, retriedAs: event.as, branch: event.takesBranch ? undefined : task.branch },
            "retried",
            event.as,
          );
  }
}

/** It is open, and has no outcome that waits for the mesh or for git. */
export function awaitsOutcome(task: TaskRecord): boolean {
  return isOpen(task) && task.stage.name !== "recording" && task.stage.name !== "landing";
}

function atHolder(task: TaskRecord, event: HolderEvent): Transition | undefined {
  // The turn that ends a task goes on for a moment, and what it reads, says and spends still belongs to the task.
  switch (event.type) {
    case "read": {
      const unread = task.unread.filter((key) => !event.keys.includes(key));
      if (unread.length === task.unread.length) return undefined;
      const isDelivered = task.isDelivered || (!hasClaim(task) && event.keys.includes(mailKeyOf(task)));
      return only(withUnread({ ...task, isDelivered, readInSession: event.sessionId }, unread));
    }
    case "said":
      return only({ ...task, lastSaid: event.text });
    case "committed": {
      return task.landed === undefined ? only({ ...task, commits: event.commits }) : undefined;
    }
    case "spent":
      return spent(task, event);
    case "gaveBack":
      return gaveBack(task);
    case "freed":
      return task.stage.name === "reserved" ? only({ ...task, ...UNBEGUN }) : undefined;
    case "claimed":
    case "unclaimed":
    case "recorded":
    case "told":
    case "lost":
      return onClaim(task, event);
    case "judged":
      // An error from git does not say that the branch has not moved, so a task that is landing stays so.
      if (event.result.kind === "held" && event.result.isError) return undefined;
      return (task.stage.name === "gate" || task.stage.name === "landing") && task.stage.head === event.head
        ? untilRecorded(task, judged({ ...task, stage: { ...task.stage, name: "gate" } }, event))
        : undefined;
    case "moving":
      return task.stage.name === "gate" || task.stage.name === "landing"
        ? only({ ...task, stage: { ...task.stage, name: "landing" }, intended: event.commit })
        : undefined;
    case "kept":
    case "worked":
    case "mailShown":
    case "replied":
    case "asked":
    case "concluded":
    case "rested":
    case "checked":
      return awaitsOutcome(task) ? atWork(task, event) : undefined;
  }
}

function atWork(task: TaskRecord, event: WorkEvent): Transition | undefined {
  if ("messageId" in event && event.messageId === task.lastMessageId) return undefined;
  const { stage } = task;
  switch (event.type) {
    case "mailShown":
      return only(withUnread(task, [...new Set([...task.unread, event.key])]));
    case "replied": {
      // What follows a `done` is a postscript.
      const answer = hasSaidDone(task) ? task.answer : event.text;
      return step({ ...task, answer, lastMessageId: event.messageId }, "replied", event.text);
    }
    case "asked": {
      const { messageId: id, text, of, isForPerson } = event;
      if (stage.name === "asking" && stage.question.id === id) return undefined;
      return step({ ...task, stage: { name: "asking", question: { id, text, of, isForPerson } } }, "asked", text);
    }
    case "concluded": {
      const { outcome, text, messageId } = event;
      const concluded = { ...task, answer: text, lastMessageId: messageId };
      if (outcome === "done" && event.hasCheck)
        return step(withUnread({ ...concluded, stage: { name: "saidDone" } }, task.unread), "replied", text);
      return untilRecorded(task, tellSender(end(concluded, outcome), text, { outcome }, messageId));
    }
    case "rested":
      if (stage.name !== "working" || task.unread.length > 0) return undefined;
      if (!task.isReminded) return noteForHolder(step({ ...task, isReminded: true }, "reminded"), words.reminder(task));
      return untilRecorded(task, giveUp(task, "unanswered", words.whyUnanswered(task)));
    case "checked":
      return stage.name === "checking" ? untilRecorded(task, checked(task, event)) : undefined;
    case "kept":
      return stage.name === "checking" ? untilRecorded(task, kept(task, event)) : undefined;
    case "worked": {
      const worked = { ...task, workedMs: (task.workedMs ?? 0) + event.ms };
      const isOver = event.limitMs > 0 && worked.workedMs >= event.limitMs;
      return isOver ? stop(worked, { state: "failed", reason: words.tookTooLong(event.limitMs) }) : only(worked);
    }
  }
}

function hasSaidDone({ stage }: TaskRecord): boolean {
  return stage.name === "saidDone" || stage.name === "checking" || stage.name === "gate" || stage.name === "reviewing";
}

/** The check is due once the holder has said done and has nothing more to read for the task. */
function withUnread(task: TaskRecord, unread: string[]): TaskRecord {
  const afterDone: Stage = { name: unread.length > 0 ? "saidDone" : "checking" };
  return { ...task, unread, stage: hasSaidDone(task) ? afterDone : task.stage };
}

export function hasReachedCap(task: TaskRecord, caps: Caps): boolean {
  return reachedCap(spentBy(task), caps) !== undefined;
}

/** The task's cost has grown by `added` already. */
function spent(task: TaskRecord, { added, caps, seatId }: HolderEvent & { type: "spent" }): Transition | undefined {
  const total = spentBy(task);
  const reached = reachedCap(total, caps);
  if (!reached) return undefined;
  const { measure, cap } = reached;
  const reason = `It cost ${spentText(total, measure)}, and one task may cost ${measure === "usd" ? `$${cap}` : tokenCount(cap)}.`;
  if (awaitsOutcome(task)) return stop(task, { state: "failed", reason });
  // The outcome stands, but the turn that went on after it is ended, and the model is told why.
  const hadReachedIt = reachedCap(minus(total, added), caps);
  if (hadReachedIt || task.reason !== undefined) return undefined;
  return owing(only(task), { kind: "aside", seatId, text: words.withdrawn(task, reason) });
}

function heard(task: TaskRecord, event: TaskEvent & { type: "heard" }): Transition | undefined {
  const { from, messageId, text, part } = event;
  // On a shared mesh, only the outcome that was recorded is ever published, by whichever seat.
  const isRecorded = hasClaim(task) && part?.outcome !== undefined && part.outcome !== "question";
  if (isRecorded && task.holder && task.holder.id !== from.id)
    return andThen(lost(task, from.name), (now) => (isOpen(now) && heard(now, event)) || only(now));
  const isFromHolder = isForRole(task)
    ? isRecorded || !task.formerHolders.some(({ id }) => id === from.id)
    : from.id === task.to.id;
  if (task.holder || !isFromHolder || messageId === task.lastMessageId) return undefined;
  const told = { ...task, outsider: from, lastMessageId: messageId };
  // A peer that knows nothing of outcomes can only ever reply.
  if (!part && isReview(task)) return end({ ...told, answer: text }, "unanswered", "Its reply has no outcome.");
  const outcome = part ? part.outcome : "done";
  if (outcome === "question") {
    const question = { id: messageId, text, of: task.from.id, isForPerson: task.origin === "operator" };
    return step({ ...told, stage: { name: "asking", question } }, "asked", text);
  }
  if (outcome === "done" || outcome === "failed")
    return end({ ...told, answer: text }, outcome, part?.isStopped && isReview(task) ? text : undefined);
  if (outcome) return end(told, outcome, text);
  return step({ ...told, stage: task.stage.name === "asking" ? task.stage : WORKING, answer: text }, "replied", text);
}

function gaveBack(task: TaskRecord): Transition | undefined {
  const { stage, holder } = task;
  if ("outcome" in stage)
    return task.unread.length > 0 || stage.name === "telling"
      ? only({ ...task, stage: { name: "ended", outcome: stage.outcome }, unread: [], isDelivered: true })
      : undefined;
  if (!isForRole(task) || !holder || isLanding(task)) return undefined;
  const formerHolders = [...task.formerHolders, holder];
  const back = step({ ...task, ...UNBEGUN, unread: [], answer: undefined, formerHolders }, "gaveBack");
  const next = owing(back, { kind: "aside", seatId: holder.seatId, text: words.givenBack(task) });
  return hasClaim(task) && !task.isDelivered ? outOfSight(next, "It went back to the queue of its role.") : next;
}
