// The part of the task machine for a role request on a shared mesh.
import { isOpen, type TaskRecord } from "../api/task.ts";
import type { ClaimEvent, Transition } from "./machine-types.ts";
import { end, mailKeyOf, only, owing, step, andThen, UNBEGUN } from "./transitions.ts";
import { movedOn } from "./wording.ts";

/** Keeps the holder's outcome aside, so that nobody sees one that the mesh then refuses. */
export function untilRecorded(task: TaskRecord, next: Transition): Transition {
  if (!task.isClaimed || isOpen(next.task)) return next;
  const { state, answer, reason, lastMessageId } = next.task;
  const ending = { state, answer, reason, steps: next.steps, owed: next.owed };
  return only({ ...task, state: "working", question: undefined, awaitsCheck: false, lastMessageId, ending });
}

export function onClaim(task: TaskRecord, event: ClaimEvent): Transition | undefined {
  if (event.type === "claimed") return isOpen(task) && !task.isClaimed ? only({ ...task, isClaimed: true }) : undefined;
  if (!task.isClaimed) return undefined;
  switch (event.type) {
    case "recorded":
      return task.ending && recorded(task);
    case "told":
      return isOpen(task) ? undefined : only({ ...task, isClaimed: undefined, isDelivered: true });
    case "unclaimed": {
      const isDelivered = !task.cues.includes(mailKeyOf(task));
      return recorded({ ...task, isClaimed: undefined, isDelivered });
    }
    case "lost":
      return lost(task, event.to);
  }
}

export function lost(task: TaskRecord, to: string): Transition {
  const { holder, from, origin } = task;
  const formerHolders = [...task.formerHolders, ...(holder ? [holder] : [])];
  const taken = { ...task, holder: undefined, cues: [], formerHolders, lastMessageId: undefined };
  const isSentFromHere = origin === "operator" || from.seatId !== undefined;
  const hasMovedOn = !isSentFromHere || undefined;
  if (!isOpen(task)) return step({ ...taken, hasMovedOn }, "lost", `to ${to}`);
  const moved = step({ ...taken, ...UNBEGUN, answer: undefined, hasMovedOn }, "lost", `to ${to}`);
  const next = owing(moved, { kind: "aside", seatId: holder?.seatId ?? "", text: movedOn(task, to) });
  // Only its sender's home hears how it ends.
  return isSentFromHere ? next : andThen(next, (now) => end(now, "cancelled", `It has moved on to ${to}.`));
}

function recorded({ ending, ...task }: TaskRecord): Transition {
  if (!ending) return only(task);
  const { steps, owed, ...outcome } = ending;
  return { task: { ...task, ...outcome, isStranded: false, steps: task.steps + steps.length }, steps, owed };
}
