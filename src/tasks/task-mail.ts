// How mail and tasks stand for each other.
import { readFileSync } from "node:fs";
import { PARKED_NOTICE_PREFIX } from "../api/set-aside.ts";
import { type Holder, isOpen, type Owed, type TaskRecord } from "../api/task.ts";
import { ifPresent } from "../base/files.ts";
import type { Mail } from "../mailbox/mail.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import type { Message } from "../mesh/envelope.ts";
import type { Route } from "../mesh/subjects.ts";
import type { Claims } from "./claims.ts";
import type { TaskHub } from "./hub.ts";
import { mailKeyOf } from "./machine.ts";
import type { NewTask, TaskEvent } from "./machine.ts";

/** A seat that is on its mesh, as the work on its tasks needs it. */
export interface Post {
  me: Holder;
  mesh: string;
  mailbox: Mailbox;
  hub: TaskHub;
  claims: Claims;
  hasCheck: boolean;
  isOperator: (principal: string) => boolean;
}

export function asksForOutcome({ route, task }: Pick<Message, "route" | "task">): boolean {
  return route.kind === "anycast" || (route.kind === "dm" && task?.expectReply === true);
}

export function taskIdOf({ taskId, key }: Mail): string {
  return taskId ?? key;
}

export function routeTo(target: string): Route {
  return target.startsWith("@") ? { kind: "anycast", role: target.slice(1) } : { kind: "dm", to: target };
}

/** A peer chooses its own ids, so one that reuses a task's id must not act on that task. */
export function isMessageOf(task: TaskRecord, { from, route }: Pick<Message, "from" | "route">): boolean {
  const target = route.kind === "anycast" ? `@${route.role}` : route.kind === "dm" ? route.to : undefined;
  return task.from.id === from.id && task.to.id === target && !task.isMessage;
}

export function newTaskOf(mail: Mail, { me, mesh, isOperator }: Post): NewTask {
  const { from, route, file, contextId } = mail;
  const role = route.kind === "anycast" ? `@${route.role}` : undefined;
  return {
    id: taskIdOf(mail),
    mesh,
    from: { id: from.id, name: from.name },
    origin: isOperator(from.id) ? "operator" : mail.task ? "elsewhere" : "foreign",
    to: { id: role ?? me.id, name: role ?? me.name },
    text: (file && ifPresent(() => readFileSync(file, "utf8"))) ?? mail.text,
    contextId,
  };
}

/** What a reply means for a task whose holder is outside this home. */
export function heardOf({ id, from, text, task }: Pick<Message, "id" | "from" | "text" | "task">): TaskEvent {
  const part = id.startsWith(PARKED_NOTICE_PREFIX) ? ({ outcome: "parked" } as const) : task;
  return { type: "heard", from: { id: from.id, name: from.name }, messageId: id, text, part };
}

export function mailOfNote({ id, text, replyTo }: Owed, me: Holder, now: number): Mail {
  const [from, route] = [{ id: me.id, name: "cotal-pi" }, routeTo(me.id)];
  return { id, key: id, ts: now, receivedAt: now, from, route, text, replyTo, lane: "direct", isNote: true };
}

export function mailOfOrphan(task: TaskRecord, now: number): Mail {
  const { id, from, to, text, contextId, createdAt: ts } = task;
  return {
    id,
    key: mailKeyOf(task),
    taskId: id,
    ts,
    receivedAt: now,
    from: { id: from.id, name: from.name },
    fromOperator: task.origin === "operator" || undefined,
    route: routeTo(to.id),
    text,
    contextId,
    lane: "direct",
  };
}

/** Whether a seat that has this task's mail under this key has no business with it any more. */
export function isLost(task: TaskRecord, key: string, seatId: string): boolean {
  if (key !== mailKeyOf(task)) return true;
  return task.holder ? task.holder.seatId !== seatId || wasStopped(task) : isOver(task);
}

/** It has ended, and not only in this home. */
export function isOver(task: TaskRecord): boolean {
  return !isOpen(task) && task.stage.name !== "movedOn";
}

/** It has ended, and not by its holder's word. */
export function wasStopped(task: TaskRecord): boolean {
  return !isOpen(task) && task.reason !== undefined;
}

/** The seat's tasks that the turn under way is about. */
export function inFocus(held: readonly TaskRecord[], { inFlight }: Mailbox): TaskRecord[] {
  return held.filter(({ unread }) => unread.some((key) => inFlight.has(key)));
}

/** Whether a task keeps the seat busy. One that waits for an answer, or for other tasks, does not. */
export function isInHand({ stage, unread }: TaskRecord, { inbox }: Mailbox): boolean {
  return stage.name === "checking" || unread.some((key) => inbox.held.has(key));
}
