import type { Owed } from "../api/task.ts";
import { hasCode } from "../base/errors.ts";
import { type Post, routeTo } from "./task-mail.ts";

export function isFinalRefusal(error: unknown): boolean {
  return hasCode(error, "message_too_large", "mesh_denied");
}

/** An outcome is published only once the mesh has recorded it as the one that counts. */
export function maySend({ taskId }: Owed, { hub, me, claims }: Post): boolean {
  const task = claims.areInForce ? hub.store.get(taskId) : undefined;
  return task?.holder?.seatId !== me.seatId || claims.mayTell(task);
}

/** Sends the messages that a seat owes. Each stays stored until the broker has it, and keeps its id at every try. */
export class Outbox {
  readonly #sending = new Map<string, Promise<void>>();

  isSending({ id }: Owed): boolean {
    return this.#sending.has(id);
  }

  send(owed: Owed, post: Post): Promise<void> {
    const sending = this.#sending.get(owed.id) ?? publish(owed, post).finally(() => this.#sending.delete(owed.id));
    this.#sending.set(owed.id, sending);
    return sending;
  }
}

async function publish(owed: Owed, { mailbox, hub }: Post): Promise<void> {
  const { id, taskId, to = "", text, replyTo, contextId, part } = owed;
  try {
    await mailbox.send({ route: routeTo(to), text, replyTo, contextId, task: part }, id);
  } catch (error) {
    if (!isFinalRefusal(error)) throw error;
    hub.store.change(() => {
      hub.store.settle(owed);
      if (id === taskId) hub.store.discard(id);
    });
    throw error;
  }
  hub.store.settle(owed);
  mailbox.tasks?.changed();
}
