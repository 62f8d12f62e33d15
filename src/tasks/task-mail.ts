// What the work on a seat's tasks needs of that seat, and how mail and tasks are turned into each other.
import { readFileSync } from "node:fs";
import type { WaitingRequest } from "../api/calls.ts";
import { OpenSession } from "../api/seat-record.ts";
import { PARKED_NOTICE_PREFIX } from "../api/set-aside.ts";
import type { Caps } from "../api/spent.ts";
import { type Holder, isReview, type Owed, type TaskRecord } from "../api/task-record.ts";
import { isOpen } from "../api/task.ts";
import { ifPresent } from "../base/files.ts";
import type { LandingResult } from "../git/landing-machine.ts";
import type { LandingRequest } from "../git/landing.ts";
import type { Kept } from "../git/workspace.ts";
import type { Mail } from "../mail/mail.ts";
import type { Mailbox } from "../mail/mailbox.ts";
import type { Message } from "../mesh/envelope.ts";
import type { Lease } from "../mesh/lease.ts";
import type { Route } from "../mesh/subjects.ts";
import type { NewTask, TaskEvent } from "./machine/machine.ts";
import { mailKeyOf } from "./machine/transitions.ts";
import type { TaskStore } from "./store.ts";

/** A seat that is on its mesh, as the work on its tasks needs it. */
export interface TaskContext {
  me: Holder;
  mesh: string;
  sessionId: string;
  /** A review has a session of its own even without this. */
  hasTaskSessions: boolean;
  open: OpenSession;
  worktree: TaskWorktree | undefined;
  /** Whether `done` has to pass a check or the gate. */
  hasCheck: boolean;
  /** For how long one task may be worked on. 0 is no limit. */
  timeLimitMs: number;
  /** What one task may cost. */
  caps: Caps;
  isOperator: (principal: string) => boolean;
  mailbox: Mailbox;
  store: TaskStore;
  claims: Claims;
}

/** What the tasks of a seat need of its worktree. */
export interface TaskWorktree {
  /** Whether tasks must wait for a person, because nothing can land. */
  readonly isHeld: boolean;
  /** The open task's branch has yet to get what the remote has, which was out of reach when it was opened. */
  readonly lacksTip: boolean;
  readonly isLandingOwnWork: boolean;
  readonly landingBranch: string;
  readonly verify: string | undefined;
  readonly repository: string;
  readonly hasReview: boolean;
  keep: () => Promise<Kept>;
  land: (request: Omit<LandingRequest, "trailers">, task: TaskRecord, signal: AbortSignal) => Promise<LandingResult>;
  /** Deletes a branch unless it holds work that has not landed, and says whether it is gone. */
  drop: (branch: string) => Promise<boolean>;
}

/** A seat's claims on a mesh that other homes share, where the mesh decides who has a role request and how it ends. */
export interface Claims {
  /** False on a private mesh, and on one that allows no buckets of ours. The rest then holds nothing up. */
  readonly areInForce: boolean;
  /** Asks the mesh whatever is open, and takes its answers into the store. */
  follow: (context: TaskContext, held: readonly TaskRecord[], changed: () => void) => void;
  /** Whether this mail may be another host's, so that it must neither be shown nor wake the seat yet. */
  isUndecided: (mail: Mail) => boolean;
  /** Whether the mesh may have this seat down as the holder of a request that it has not begun. */
  mayHold: (mail: Mail) => boolean;
  /** The seat on another host that began a request. */
  formerHolder: (mail: Mail) => string | undefined;
  /** Whether an open task may have moved on without our knowing. */
  isInDoubt: (task: TaskRecord) => boolean;
  /** Whether the sender may hear how a task has ended. */
  mayTell: (task: TaskRecord) => boolean;
  /** Keeps the broker's copy of a request until its outcome is told, so that it can move on until then. */
  retain: (taskId: string, lease: Lease) => void;
}

export function taskIdOf({ taskId, key }: Mail): string {
  return taskId ?? key;
}

export function routeTo(target: string): Route {
  return target.startsWith("@") ? { kind: "anycast", role: target.slice(1) } : { kind: "dm", to: target };
}

/** A peer chooses its own ids, so one that reuses a task's id must not act on that task. */
export function isMessageOf(
  task: { from: { id: string }; to: { id: string } },
  { from, route }: Pick<Message, "from" | "route">,
): boolean {
  const target = route.kind === "anycast" ? `@${route.role}` : route.kind === "dm" ? route.to : undefined;
  return task.from.id === from.id && task.to.id === target;
}

export function newTaskOf(mail: Mail, { me, mesh, isOperator }: TaskContext): NewTask {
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
    reviewOf: mail.task?.reviewOf,
  };
}

/** What a reply means for a task whose holder is outside this home. */
export function eventOfReply({ id, from, text, task }: Pick<Message, "id" | "from" | "text" | "task">): TaskEvent {
  const part = id.startsWith(PARKED_NOTICE_PREFIX) ? ({ outcome: "parked" } as const) : task;
  return { type: "heard", from: { id: from.id, name: from.name }, messageId: id, text, part };
}

export function mailOfNote({ id, text, replyTo }: Owed, me: Holder, now: number): Mail {
  const [from, route] = [{ id: me.id, name: "cotal-pi" }, routeTo(me.id)];
  return { id, key: id, ts: now, receivedAt: now, from, route, text, replyTo, lane: "direct", isNote: true };
}

export function mailOfStoredRequest(task: TaskRecord, now: number): Mail {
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
    task: isReview(task) ? { reviewOf: task.reviewOf } : undefined,
    lane: "direct",
  };
}

/** Whether the seat must drop this mail, because its task has gone to another seat or has been stopped. */
export function isLost(task: TaskRecord, key: string, seatId: string): boolean {
  if (key !== mailKeyOf(task)) return true;
  return task.holder ? task.holder.seatId !== seatId || wasStopped(task) : isOver(task);
}

/** It has ended, and not only in this home. */
export function isOver(task: TaskRecord): boolean {
  return !isOpen(task) && task.stage.name !== "movedOn";
}

/** A person or a limit has ended it, and not an outcome of its holder's. */
export function wasStopped(task: TaskRecord): boolean {
  return !isOpen(task) && task.reason !== undefined;
}

/** The seat's tasks that the turn under way is about. */
export function inFocus(held: readonly TaskRecord[], { inFlight }: Pick<Mailbox, "inFlight">): TaskRecord[] {
  return held.filter(({ unread }) => unread.some((key) => inFlight.has(key)));
}

/** Whether a task keeps the seat busy. One that waits for an answer, or for other tasks, does not. */
export function isInHand({ stage, unread }: TaskRecord, { inbox }: Mailbox): boolean {
  return stage.name === "checking" || unread.some((key) => inbox.held.has(key));
}

export function needsOwnSession({ task }: Mail, { hasTaskSessions }: TaskContext): boolean {
  return hasTaskSessions || task?.reviewOf !== undefined;
}

/** A role request that is read from the broker's queue, before any seat has it. */
export function requestInQueue({ id, from, route, text, task }: Message, mesh: string): Omit<WaitingRequest, "sentAt"> {
  const role = route.kind === "anycast" ? `@${route.role}` : "";
  const origin = task ? "elsewhere" : "foreign";
  return { id, mesh, from: { id: from.id, name: from.name }, origin, to: { id: role, name: role }, text };
}
