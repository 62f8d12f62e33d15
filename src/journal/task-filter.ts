import type { JournalEvent } from "../api/events.ts";

/** Tells which events belong to a task: its own steps, and what a seat did in a turn about it. It must see them in order. */
export function belongsToTask(taskId: string): (event: JournalEvent) => boolean {
  const atWork = new Set<string>();
  return ({ type, data, seatId }) => {
    if (type === "task.changed") return data.id === taskId;
    if (type === "mail.shown" && data.id === taskId) return true;
    if (type === "task.focus" && data.ids.includes(taskId)) atWork.add(seatId);
    // A daemon that was killed may not have written that the turn was over.
    else if (type === "task.focus" || (type === "seat.state" && data.state === "asleep")) atWork.delete(seatId);
    return atWork.has(seatId);
  };
}
