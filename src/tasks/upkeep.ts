// Makes a seat's tasks and its inbox agree. It goes only by what is stored, so it may run at any time, and again.
import { type Holder, isLanding, openQuestion, stateOf, type TaskRecord } from "../api/task-record.ts";
import { isOpen } from "../api/task.ts";
import { leasesOf } from "../mail/intake.ts";
import { asksForOutcome, type Mail, type SetAside } from "../mail/mail.ts";
import type { Mailbox } from "../mail/mailbox.ts";
import { changeFor, noticeFor } from "../mail/set-aside.ts";
import { claim, dropping, hearReply } from "./intake.ts";
import { awaitsOutcome, hasReachedCap, isForRole } from "./machine/machine.ts";
import { mailKeyOf } from "./machine/transitions.ts";
import type { TaskStore } from "./store.ts";
import {
  isInHand,
  isLost,
  isMessageOf,
  mailOfNote,
  mailOfStoredRequest,
  newTaskOf,
  type TaskContext,
  taskIdOf,
  wasStopped,
} from "./task-mail.ts";

/** `compared` is the mail that is known to agree with its task, so that a long queue does not make each change cost more. */
export function syncWithInbox(context: TaskContext, compared: WeakSet<Mail>): void {
  const { store, mailbox, me } = context;
  const mayBeStale = (mail: Mail): boolean =>
    mail.route.kind === "anycast" ||
    (mail.route.kind === "dm" && (!compared.has(mail) || (mailbox.inFlight.has(mail.key) && asksForOutcome(mail))));
  for (const mail of mailbox.inbox.where(mayBeStale)) {
    if (asksForOutcome(mail)) syncRequest(mail, context);
    else hearReply(mail, context);
    compared.add(mail);
  }
  followParked(context);
  applyRead(store.heldBy(me.seatId), context);
  for (const task of store.askedOf(me.id)) passOnIfIgnored(task, context);
}

/** Takes in what the holder has read of these tasks, and gives it the notes that follow from that. */
export function applyRead(held: readonly TaskRecord[], context: TaskContext): void {
  const { store, mailbox, me, sessionId, caps } = context;
  const { seatId } = me;
  for (const task of held) {
    const isCutOff = wasStopped(task) || (!awaitsOutcome(task) && hasReachedCap(task, caps));
    if (isCutOff)
      for (const mail of task.unread.flatMap((key) => mailbox.inbox.held.get(key) ?? []))
        mailbox.record(dropping(mail, task, context));
    const keys = task.unread.filter((key) => isCutOff || mailbox.inbox.finished.has(key));
    const rests = task.stage.name === "working" && keys.length === task.unread.length && !awaitsOthers(task, context);
    if (keys.length > 0) store.apply(task.id, { type: "read", seatId, keys, sessionId });
    if (rests) store.apply(task.id, { type: "rested", seatId });
  }
  deliverNotes(context);
}

/** For a seat that was retired, and is on its mesh again. */
export function takeBackStranded({ store, me }: TaskContext): void {
  for (const { id, stage } of [...store.heldBy(me.seatId), ...store.queuedFor(me.id)])
    if (stage.name === "stranded") store.apply(id, { type: "seatReturned" });
}

/** Puts a role request from the store into the inbox: one that the broker no longer has, or that it would deliver too late. */
export function offerStoredRequest(context: TaskContext): void {
  const { store, mailbox } = context;
  const { inbox, profile } = mailbox;
  const request = profile.role
    ? (store.firstOnlyInStore(`@${profile.role}`) ?? unblockedFor(`@${profile.role}`, context))
    : undefined;
  if (request && !inbox.held.values().some(({ lane }) => lane === "direct") && !inbox.setAside.has(mailKeyOf(request)))
    mailbox.record({
      type: "hold",
      mail: mailOfStoredRequest({ ...request, text: store.requestOf(request) }, Date.now()),
    });
}

/** A request that was blocked keeps its place in the order. Where others share the role's queue, only the broker may give it out. */
function unblockedFor(role: string, { store, mailbox, mesh, claims }: TaskContext): TaskRecord | undefined {
  const task =
    claims.areInForce || mailbox.peer.connection.wire?.authenticated ? undefined : store.firstUnblockedOf(role);
  return task?.mesh === mesh ? task : undefined;
}

/** A retired seat gives its role requests back. What was sent to it by name waits for it, unless it is deleted. */
export function releaseTasksOfRetired(
  store: TaskStore,
  me: Holder,
  isDeleted: boolean,
  mailbox: Mailbox | undefined,
): void {
  const queued = isDeleted ? store.queuedFor(me.id) : store.unstrandedFor(me.id);
  for (const task of [...store.heldBy(me.seatId), ...queued]) {
    if ((isForRole(task) && !isLanding(task)) || !isOpen(task)) giveBack(task, store, me, mailbox);
    else if (isDeleted) store.apply(task.id, { type: "seatDeleted", name: me.name });
    else if (task.stage.name !== "stranded") {
      store.apply(task.id, { type: "stalled", reason: "It is retired." });
      store.apply(task.id, { type: "seatRetired" });
    }
  }
  if (!isDeleted) return;
  store.forgetSeat(me.seatId);
  for (const { id } of store.parkedBy(me.id)) store.forgetParked(id);
}

/** Why a seat has stopped by itself for good. `hasStandIn` says that another seat of the home has its role. */
export interface Breakdown {
  reason: string;
  role: string | undefined;
  hasStandIn: boolean;
}

/** A seat that has stopped for good gives its role requests to another. The senders of its other tasks are told. */
export function releaseTasksOfStopped(
  store: TaskStore,
  me: Holder,
  { reason, role, hasStandIn }: Breakdown,
  mailbox: Mailbox | undefined,
): void {
  for (const task of store.heldBy(me.seatId).filter(awaitsOutcome)) {
    if (hasStandIn && isForRole(task)) giveBack(task, store, me, mailbox);
    else store.apply(task.id, { type: "stalled", reason });
  }
  const queued = [...store.queuedFor(me.id), ...(role && !hasStandIn ? store.queuedFor(`@${role}`) : [])];
  for (const { id, from } of queued) if (from.seatId) store.apply(id, { type: "stalled", reason });
}

function giveBack(task: TaskRecord, store: TaskStore, me: Holder, mailbox: Mailbox | undefined): void {
  store.apply(task.id, { type: "gaveBack", seatId: me.seatId });
  const mail = isOpen(task) ? mailbox?.inbox.held.get(mailKeyOf(task)) : undefined;
  if (!mailbox || !mail) return;
  mailbox.record({ type: "finish", keys: [mail.key], shown: false });
  for (const lease of leasesOf([mail])) mailbox.peer.settle(lease, "giveBack");
}

/** Stores a task that waits in the inbox, or throws it out if it has gone to another seat or has been withdrawn. */
function syncRequest(mail: Mail, context: TaskContext): void {
  const { store, mailbox, me } = context;
  // A session from before there were tasks may have one open.
  const task = mailbox.inFlight.has(mail.key)
    ? claim(mail, context)
    : (store.get(taskIdOf(mail)) ?? (mail.route.kind === "dm" ? store.add(newTaskOf(mail, context)) : undefined));
  if (task && isMessageOf(task, mail) && isLost(task, mail.key, me.seatId))
    mailbox.record(dropping(mail, task, context));
}

/** A task that was handed on is awaited until its sender has read the last word on it. */
function awaitsOthers({ id }: TaskRecord, { store, me, mailbox: { inbox } }: TaskContext): boolean {
  if (store.hasOpenChild(id, me.seatId)) return true;
  return store
    .children(id)
    .some(
      ({ from, lastMessageId: last }) => from.seatId === me.seatId && last !== undefined && !inbox.finished.has(last),
    );
}

/** A question that the seat has read and done nothing about goes to a person, or its asker would wait for ever. */
function passOnIfIgnored(task: TaskRecord, { store, mailbox }: TaskContext): void {
  const question = openQuestion(task);
  if (!question || question.isForPerson || !mailbox.inbox.finished.has(question.id)) return;
  const own = task.parent ? store.get(task.parent) : undefined;
  if (!own || (!openQuestion(own) && !isInHand(own, mailbox)))
    store.apply(task.id, { type: "ignored", questionId: question.id });
}

/** Puts parked mail before a person, and carries out what that person has decided. */
function followParked(context: TaskContext): void {
  const { store, mailbox, me } = context;
  const stale = new Map(store.parkedBy(me.id).map((message) => [message.id, message]));
  for (const entry of [...mailbox.inbox.setAside.values()].filter(({ outcome }) => outcome === "parked")) {
    const { mail } = entry;
    const id = parkedIdOf(mail, me);
    const task = asksForOutcome(mail) ? store.get(id) : undefined;
    const message = stale.get(id);
    if (message?.retriedAs)
      mailbox.record(changeFor("release", { ...entry, mail: { ...mail, key: message.retriedAs } }));
    if (task ? isDoneWith(task, mail, me) : message?.retriedAs || message?.isDismissed) {
      mailbox.record(changeFor("dismiss", entry));
      continue;
    }
    stale.delete(id);
    if (task ? awaitsOutcome(task) : !message) store.change(() => park(entry, context));
    if (entry.owesNotice) oweNotice(entry, id, context);
  }
  for (const id of stale.keys()) store.forgetParked(id);
}

/** Whether a parked request has gone to another seat, has ended otherwise, or has been dealt with by a person. */
function isDoneWith(task: TaskRecord, { key }: Mail, me: Holder): boolean {
  if (isOpen(task)) return isLost(task, key, me.seatId);
  return stateOf(task).state !== "parked" || task.isDismissed || task.retriedAs !== undefined;
}

/** Several seats may park the same post. */
function parkedIdOf(mail: Mail, me: Holder): string {
  return mail.route.kind === "channel" ? `${mail.key}@${me.name}` : taskIdOf(mail);
}

/** Parked mail ends the task that it is, and those that it belongs to. */
function park(entry: SetAside, context: TaskContext): void {
  const { store, me, mesh } = context;
  const { mail, reason, at } = entry;
  const id = parkedIdOf(mail, me);
  for (const task of store.heldBy(me.seatId))
    if (task.id !== id && task.unread.includes(mail.key))
      store.apply(task.id, { type: "stopped", state: "parked", reason });
  if (!asksForOutcome(mail)) return store.addParked({ id, principal: me.id, seat: me.name, mesh, at, reason });
  store.add(newTaskOf(mail, context));
  store.apply(id, { type: "stopped", state: "parked", reason, toldAs: noticeFor(entry, me.id).id });
}

/** The notice about a task is its outcome, so the outbox holds it back until a shared mesh has recorded that. */
function oweNotice(entry: SetAside, taskId: string, { store, mailbox, me }: TaskContext): void {
  const { id, draft } = noticeFor(entry, me.id);
  const { text, replyTo, contextId, chain } = draft;
  store.owe({
    id,
    kind: "message",
    seatId: me.seatId,
    taskId,
    to: entry.mail.from.id,
    text,
    replyTo,
    contextId,
    chain,
  });
  mailbox.markNoticed(entry);
}

function deliverNotes({ store, mailbox, me }: TaskContext): void {
  const { inbox } = mailbox;
  for (const note of store.owedBy(me.seatId).filter(({ kind }) => kind === "note")) {
    // One that replies to a task is for its sender. Any other is for its holder, and is dropped once it is no longer in the task's `unread`.
    const isVoid = !note.replyTo && !store.get(note.taskId)?.unread.includes(note.id);
    const isOver = inbox.finished.has(note.id) || inbox.setAside.has(note.id);
    if (isVoid && inbox.held.has(note.id)) mailbox.record({ type: "finish", keys: [note.id], shown: false });
    if (isVoid || isOver) store.removeOwed(note);
    else if (!inbox.held.has(note.id)) {
      mailbox.record({ type: "hold", mail: mailOfNote(note, me, Date.now()) });
      mailbox.answered.add(note.id);
    }
  }
}
