// Which tasks go with some seats, and what they are in the home that they come to.
import { isOpen, openQuestion, type Stage, stateOf, type TaskRecord } from "../api/task.ts";
import { isForRole } from "../tasks/machine.ts";

export interface Movers {
  seatIds: ReadonlySet<string>;
  principals: ReadonlySet<string>;
  /** Whether the requests that wait for this `@role` on this mesh move too. */
  takesRole: (mesh: string, role: string) => boolean;
}

/** Ended tasks go too, or a seat that moves back would find open what it has finished. */
export function goesWith(task: TaskRecord, movers: Movers): boolean {
  return isDoneBy(task, movers) || movers.seatIds.has(task.from.seatId ?? "");
}

export function isDoneBy(task: TaskRecord, { seatIds, principals, takesRole }: Movers): boolean {
  if (task.holder) return seatIds.has(task.holder.seatId);
  return isForRole(task) ? takesRole(task.mesh, task.to.id) : principals.has(task.to.id);
}

/** An open task between a seat that moves and one that stays. */
export function isSplit(task: TaskRecord, movers: Movers): boolean {
  return (
    isOpen(task) && task.from.seatId !== undefined && isDoneBy(task, movers) !== movers.seatIds.has(task.from.seatId)
  );
}

/** The task as it is seen from another home, where the seats that stay are outsiders. */
export function asCarried(task: TaskRecord, movers: Movers, isLocal: boolean): TaskRecord {
  const { holder, from } = task;
  const stays = (seatId?: string): boolean => seatId !== undefined && !movers.seatIds.has(seatId);
  // The broker does not move, so a request that waits is offered from the store.
  const waits = isLocal && stateOf(task).state === "queued" && isForRole(task) && isDoneBy(task, movers);
  return {
    ...task,
    ...(stays(from.seatId) ? { from: { id: from.id, name: from.name }, origin: "elsewhere" } : {}),
    ...(holder && stays(holder.seatId)
      ? { holder: undefined, outsider: { id: holder.id, name: holder.name }, unread: [], stage: seenFromOutside(task) }
      : {}),
    ...(task.stage.name === "reserved" ? { stage: { name: "queued" }, holder: undefined, outsider: undefined } : {}),
    isDelivered: task.isDelivered || waits,
  };
}

/** Another home learns no more of a holder's stage than its messages say. */
function seenFromOutside(task: TaskRecord): Stage {
  const question = openQuestion(task);
  if ("outcome" in task.stage) return { name: "ended", outcome: task.stage.outcome };
  return question ? { name: "asking", question } : { name: "working" };
}

/** Makes the operator of the new home the sender, and the one who is asked. */
export function withOperator(task: TaskRecord, from: string, to: string): TaskRecord {
  const { stage } = task;
  const swap = (id: string): string => (id === from ? to : id);
  const question = openQuestion(task);
  const asking = <S extends Stage>(now: S): S =>
    question ? { ...now, question: { ...question, of: swap(question.of) } } : now;
  return {
    ...task,
    from: { ...task.from, id: swap(task.from.id) },
    to: { ...task.to, id: swap(task.to.id) },
    stage: stage.name === "stranded" ? { ...stage, before: asking(stage.before) } : asking(stage),
  };
}
