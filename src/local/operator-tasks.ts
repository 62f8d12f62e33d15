import { randomUUID } from "node:crypto";
import { OPERATOR_NAME } from "../api/identity.ts";
import { hasClaim, type TaskRecord } from "../api/task.ts";
import { hasCode } from "../base/errors.ts";
import type { Home } from "../config/home.ts";
import { OperatorInbox } from "../journal/operator-inbox.ts";
import type { NewTask } from "../tasks/machine.ts";
import { readTasks } from "../tasks/queries.ts";
import { changeTasks } from "../tasks/store.ts";
import { heardOf, routeTo } from "../tasks/task-mail.ts";
import type { Operator } from "./operator.ts";

/** The task is stored first, so that whichever seat gets the message finds it. Returns its id. */
export async function sendTask(
  home: Home,
  operator: Operator,
  task: Pick<NewTask, "mesh" | "to" | "text" | "retryOf">,
): Promise<string> {
  const id = randomUUID();
  const from = { id: operator.principal, name: OPERATOR_NAME };
  changeTasks(home.tasks, (store) => store.add({ ...task, id, from, origin: "operator" }));
  try {
    return await operator.send({ route: routeTo(task.to.id), text: task.text, task: { expectReply: true } }, id);
  } catch (error) {
    if (!hasCode(error, "not_confirmed")) changeTasks(home.tasks, (store) => store.discard(id));
    throw error;
  }
}

/** The operator's open tasks that no seat of this home is sure to hold. Only the operator's mail can say how those stand. */
export function tasksHeldElsewhere(home: Home): TaskRecord[] {
  const open = readTasks(home.tasks, (tasks) => tasks.open()) ?? [];
  return open.filter((task) => task.origin === "operator" && mayBeElsewhere(task));
}

function mayBeElsewhere(task: TaskRecord): boolean {
  return !task.holder || hasClaim(task);
}

/** Takes in the replies to these tasks that have been collected since the last time. */
export function hearReplies(home: Home, which: readonly { id: string }[]): void {
  if (which.length === 0) return;
  const inbox = new OperatorInbox(home.operator);
  try {
    for (const { id } of which) {
      const replies = inbox.repliesTo(id);
      const task = replies.length > 0 ? readTasks(home.tasks, (tasks) => tasks.get(id)) : undefined;
      const news = replies.slice(replies.findIndex((reply) => reply.id === task?.lastMessageId) + 1);
      if (!task || !mayBeElsewhere(task) || news.length === 0) continue;
      changeTasks(home.tasks, (store) => {
        if (store.get(id)?.lastMessageId === task.lastMessageId)
          for (const reply of news) store.apply(id, heardOf(reply));
      });
    }
  } finally {
    inbox.close();
  }
}
