// An aside is a note for a seat's model that starts no turn. It is shown with the next mail of the session that it is for.
import { isOpen } from "../api/task.ts";
import type { Owed } from "../api/task-record.ts";
import { label } from "../mail/batch.ts";
import type { TaskContext } from "./task-mail.ts";

/** The ids of the asides that have been shown, each with a key of the mail that it came with. */
export type ShownAsides = Map<string, string>;

/** The asides for the open session. */
export function asidesFor({ store, me, open }: Pick<TaskContext, "store" | "me" | "open">): Owed[] {
  const isForThisSession = ({ taskId }: Owed): boolean =>
    taskId === open.taskId || (open.key === undefined && store.get(taskId)?.sessionKey === undefined);
  return store.owedBy(me.seatId).filter((owed) => owed.kind === "aside" && isForThisSession(owed));
}

/** Gives the lines of the asides that are not shown yet, and notes that they go with this mail. */
export function showAsides(context: TaskContext, shown: ShownAsides, mailKey: string): string[] {
  const asides = asidesFor(context).filter(({ id }) => !shown.has(id));
  for (const { id } of asides) shown.set(id, mailKey);
  return asides.map(asideLine);
}

/** An aside counts as read once its mail is. If that mail goes back unread, the aside is shown again. */
export function removeReadAsides({ store, mailbox }: TaskContext, shown: ShownAsides): void {
  for (const [id, key] of shown) {
    if (mailbox.inbox.finished.get(key)) store.removeOwed({ id });
    if (!mailbox.inFlight.has(key)) shown.delete(id);
  }
}

/** The session of a task that has ended or has gone to another seat is not opened again, so its asides would wait for ever. */
export function dropStaleAsides({ store, me, open }: TaskContext): void {
  for (const owed of store.owedBy(me.seatId)) {
    const task = owed.kind === "aside" && owed.taskId !== open.taskId ? store.get(owed.taskId) : undefined;
    if (task?.sessionKey !== undefined && !(isOpen(task) && task.holder?.seatId === me.seatId)) store.removeOwed(owed);
  }
}

/** An aside holds a peer's name and id, which must not start a line of their own. */
export function asideLine({ text }: Owed): string {
  return text.split(/\s+/).map(label).join(" ");
}
