// What the steps of a task are made of.
import { hasClaim, isReview, type Owed, type Stage, type TaskPart, type TaskRecord } from "../../api/task-record.ts";
import type { EndState, StepKind } from "../../api/task.ts";
import * as words from "../wording.ts";

export interface Stop {
  state: Exclude<EndState, "done" | "unanswered">;
  reason: string;
  toldAs?: string;
  isSilent?: boolean;
}

/** A task after an event, the lines that its story gains, and what seats now owe because of it. */
export interface Transition {
  task: TaskRecord;
  steps: { kind: StepKind; text: string }[];
  owed: Owed[];
}

export const WORKING: Stage = { name: "working" };

export const UNBEGUN = {
  stage: { name: "queued" },
  holder: undefined,
  failedChecks: 0,
  isReminded: false,
  wasToldOfUncommitted: undefined,
  isStalled: undefined,
} as const;

/** The key of the task's own mail. It changes with each handover, since a former holder has finished with the old one. */
export function mailKeyOf({ id, formerHolders }: TaskRecord): string {
  return formerHolders.length === 0 ? id : `${id}~${formerHolders.length}`;
}

/** Ends a task for a person or a limit, and tells its holder to leave it. */
export function stop(task: TaskRecord, how: Stop): Transition {
  const { state, reason, toldAs, isSilent } = how;
  const over = { ...task, isDelivered: task.isDelivered || !(hasClaim(task) && task.holder) };
  const next =
    toldAs || isSilent ? end({ ...over, lastMessageId: toldAs }, state, reason) : giveUp(over, state, reason);
  const seatId = task.holder?.seatId;
  return seatId && seatId !== task.from.seatId
    ? owing(next, { kind: "aside", seatId, text: words.withdrawn(task, reason) })
    : next;
}

/** Ends a task that has no final answer, and tells whoever waits for one. The operator sees it in the store. */
export function giveUp(task: TaskRecord, outcome: EndState, reason: string): Transition {
  const next = end(task, outcome, reason);
  const text = words.endedWithoutAnswer(task, outcome, reason);
  const { seatId } = task.from;
  if (!seatId)
    return task.origin === "operator"
      ? next
      : tellSender(next, text, { outcome, isStopped: isReview(task) || undefined });
  return asLastMessage(owing(next, { kind: "note", seatId, text, replyTo: task.id }));
}

export function end(task: TaskRecord, outcome: EndState, reason?: string): Transition {
  return step({ ...task, stage: endStage(task, outcome), reason }, "ended", reason ?? task.answer);
}

export function endStage(task: TaskRecord, outcome: EndState): Stage {
  return { name: hasClaim(task) && task.holder ? "telling" : "ended", outcome };
}

export function tellSender(next: Transition, text: string, part: TaskPart, id?: string): Transition {
  const { holder, from, contextId, id: replyTo } = next.task;
  // The operator reads a review's verdict in the store, and not as mail.
  if (!holder || (isReview(next.task) && next.task.origin === "operator")) return next;
  const message = { kind: "message", seatId: holder.seatId, to: from.id, text, replyTo, contextId, part } as const;
  return asLastMessage(owing(next, message, id));
}

function asLastMessage(next: Transition): Transition {
  return { ...next, task: { ...next.task, lastMessageId: next.owed.at(-1)?.id } };
}

/** Wakes the holder with a note, which it must read before its turn counts as over. */
export function noteForHolder(next: Transition, text: string): Transition {
  const told = owing(next, { kind: "note", seatId: next.task.holder?.seatId ?? "", text });
  const unread = [...told.task.unread, ...told.owed.slice(-1).map(({ id }) => id)];
  return { ...told, task: { ...told.task, unread } };
}

export function owing(next: Transition, owed: Omit<Owed, "id" | "taskId">, id?: string): Transition {
  const { id: taskId, steps } = next.task;
  // Short enough to be a key as it is, and never the id of the task itself.
  const ownId = `${taskId.slice(-100).replace(/[^\w-]/g, "_")}-${owed.kind}-${steps}`;
  return { ...next, owed: [...next.owed, { ...owed, taskId, id: id ?? ownId }] };
}

export function andThen(first: Transition, second: (task: TaskRecord) => Transition): Transition {
  const { task, steps, owed } = second(first.task);
  return { task, steps: [...first.steps, ...steps], owed: [...first.owed, ...owed] };
}

export function step(task: TaskRecord, kind: StepKind, text = ""): Transition {
  return { task: { ...task, steps: task.steps + 1 }, steps: [{ kind, text }], owed: [] };
}

export function only(task: TaskRecord): Transition {
  return { task, steps: [], owed: [] };
}
