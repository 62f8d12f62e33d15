// The pieces from which the task machine builds a transition.
import type { EndState, Owed, StepKind, TaskRecord } from "../api/task.ts";
import type { Transition } from "./machine-types.ts";

export const UNBEGUN = {
  state: "queued",
  holder: undefined,
  question: undefined,
  isAnswerFresh: false,
  awaitsCheck: false,
  failedChecks: 0,
  isReminded: false,
  isStranded: false,
  ending: undefined,
} as const;

/** The key of the task's own mail. It changes with each handover, since a former holder has finished with the old one. */
export function mailKeyOf({ id, formerHolders }: TaskRecord): string {
  return formerHolders.length === 0 ? id : `${id}~${formerHolders.length}`;
}

export function end(task: TaskRecord, state: EndState, reason?: string): Transition {
  const ended = { ...task, state, reason, question: undefined, awaitsCheck: false, isStranded: false };
  return step(ended, "ended", reason ?? task.answer);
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
