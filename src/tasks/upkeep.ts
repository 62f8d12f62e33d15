// Brings a seat's tasks and its inbox into line. It goes only by what is stored, so it may run at any time, and again.
import { type Holder, isOpen, openQuestion, stateOf, type TaskRecord } from "../api/task.ts";
import { leasesOf } from "../mailbox/intake.ts";
import type { Mail, SetAside } from "../mailbox/mail.ts";
import { changeFor, noticeFor } from "../mailbox/set-aside.ts";
import { isForRole, mailKeyOf } from "./machine.ts";
import type { TaskStore } from "./store.ts";
import { claim, dropping } from "./taking-in.ts";
import {
  asksForOutcome,
  isInHand,
  isLost,
  isMessageOf,
  mailOfNote,
  mailOfOrphan,
  newTaskOf,
  type Post,
  taskIdOf,
  wasStopped,
} from "./task-mail.ts";

export function keepUp(post: Post): void {
  const { hub, mailbox, me } = post;
  const requests = mailbox.inbox.where(asksForOutcome);
  const parked = [...mailbox.inbox.setAside.values()].filter(({ outcome }) => outcome === "parked");
  const store = requests.length + parked.length > 0 ? hub.store : hub.store;
  if (!store) return;
  review(requests, store, post);
  for (const entry of parked) followParked(entry, store, post);
  for (const task of store.queuedFor(me.id)) if (task.stage.name === "stranded") store.apply(task.id, NOT_STRANDED);
  for (const task of store.heldBy(me.seatId)) move(task, store, post);
  for (const task of store.askedOf(me.id)) if (isIgnored(task, store, post)) ignore(task, store);
  deliverNotes(store, post);
}

/** Offers the seat a request that another gave back after the broker had let go of it. */
export function offerOrphan({ hub, mailbox }: Post): void {
  const { inbox, profile } = mailbox;
  const [orphan] = profile.role ? (hub.store.orphansOf(`@${profile.role}`) ?? []) : [];
  if (orphan && !inbox.held.values().some(({ lane }) => lane === "direct") && !inbox.setAside.has(mailKeyOf(orphan)))
    mailbox.record({ type: "hold", mail: mailOfOrphan(orphan, Date.now()) });
}

/** A retired seat gives its role requests back. What was sent to it by name waits for it, unless it is deleted. */
export function leave(store: TaskStore, me: Holder, isDeleted: boolean, post: Post | undefined): void {
  for (const task of [...store.heldBy(me.seatId), ...store.queuedFor(me.id)]) {
    if (isForRole(task) || !isOpen(task)) {
      const isGivenBack =
        store.apply(task.id, { type: "gaveBack", seatId: me.seatId })?.holder === undefined && isOpen(task);
      const mail = isGivenBack ? post?.mailbox.inbox.held.get(mailKeyOf(task)) : undefined;
      if (!post || !mail) continue;
      post.mailbox.record({ type: "finish", keys: [mail.key], shown: false });
      for (const lease of leasesOf([mail])) post.mailbox.peer.settle(lease, "giveBack");
    } else if (isDeleted) store.apply(task.id, { type: "stopped", state: "failed", reason: `${me.name} was deleted.` });
    else store.apply(task.id, { type: "seatRetired" });
  }
  if (isDeleted) store.forgetSeat(me.seatId);
}

const NOT_STRANDED = { type: "seatReturned" } as const;

/** Stores the tasks that wait in the inbox, and throws out those that have gone to another seat or have been withdrawn. */
function review(requests: readonly Mail[], store: TaskStore, post: Post): void {
  const { mailbox, me } = post;
  const unknown = requests.filter((mail) => mail.route.kind === "dm" && !store.get(taskIdOf(mail)));
  if (unknown.length > 0) store.change(() => unknown.map((mail) => store.add(newTaskOf(mail, post))));
  for (const mail of requests) {
    // A session from before there were tasks may have one open.
    const task = mailbox.inFlight.has(mail.key) ? claim(mail, store, post) : store.get(taskIdOf(mail));
    if (task && isMessageOf(task, mail) && isLost(task, mail.key, me.seatId))
      mailbox.record(dropping(mail, task, post));
  }
}

function move(held: TaskRecord, store: TaskStore, post: Post): void {
  const { mailbox } = post;
  const { inbox } = mailbox;
  const { seatId } = post.me;
  if (wasStopped(held))
    for (const mail of inbox.where(({ key }) => held.unread.includes(key))) mailbox.record(dropping(mail, held, post));
  const keys = held.unread.filter((key) => wasStopped(held) || inbox.finished.has(key));
  const isResting = (task: TaskRecord): boolean =>
    task.stage.name === "working" && task.unread.every((key) => keys.includes(key));
  const rests = isResting(held) && !store.children(held.id).some((child) => isAwaited(child, post));
  if (keys.length === 0 && !rests && held.stage.name !== "stranded") return;
  store.change(() => {
    store.apply(held.id, NOT_STRANDED);
    store.apply(held.id, { type: "read", seatId, keys });
    if (rests) store.apply(held.id, { type: "rested", seatId });
  });
}

/** A task that was handed on is awaited until its sender has read the last word on it. */
function isAwaited(child: TaskRecord, { me, mailbox: { inbox } }: Post): boolean {
  const { from, lastMessageId: last } = child;
  if (from.seatId !== me.seatId) return false;
  return isOpen(child) || (last !== undefined && !inbox.finished.has(last));
}

/** The seat has read a question and done nothing about it, so the holder would wait for ever. */
function isIgnored(task: TaskRecord, store: TaskStore, { mailbox }: Post): boolean {
  const [question, { parent }] = [openQuestion(task), task];
  if (!question || question.isForPerson || !mailbox.inbox.finished.has(question.id)) return false;
  const own = parent ? store.get(parent) : undefined;
  return !own || (!openQuestion(own) && !isInHand(own, mailbox));
}

function ignore(task: TaskRecord, store: TaskStore): void {
  const [question, { id }] = [openQuestion(task), task];
  if (question) store.apply(id, { type: "ignored", questionId: question.id });
}

/** Parked mail ends the task that it belongs to. Any other is stored like one, so that a person finds all in one place. */
function followParked(entry: SetAside, store: TaskStore, post: Post): void {
  const { mail, reason } = entry;
  const { me, mailbox } = post;
  const isRequest = asksForOutcome(mail);
  // Several seats may park the same post.
  const id = isRequest ? taskIdOf(mail) : mail.route.kind === "channel" ? `${mail.key}@${me.name}` : mail.key;
  const task = store.get(id);
  if (task?.isMessage && task.retriedAs) {
    const again = changeFor("release", { ...entry, mail: { ...mail, key: task.retriedAs } });
    return mailbox.record(...(mailbox.inbox.finished.has(task.retriedAs) ? [] : [again]), changeFor("dismiss", entry));
  }
  if (task && !isOpen(task)) {
    if (stateOf(task).state !== "parked" || task.isDismissed || task.retriedAs)
      mailbox.record(changeFor("dismiss", entry));
    return;
  }
  store.change(() => {
    const cued = store.heldBy(me.seatId).filter((each) => each.id !== id && each.unread.includes(mail.key));
    for (const each of cued) store.apply(each.id, { type: "stopped", state: "parked", reason });
    store.add({ ...newTaskOf(mail, post), id, isMessage: isRequest ? undefined : true });
    store.apply(id, { type: "stopped", state: "parked", reason, toldAs: noticeFor(entry, me.id).id });
  });
}

function deliverNotes(store: TaskStore, { mailbox, me }: Post): void {
  const { inbox } = mailbox;
  for (const note of store.owedBy(me.seatId).filter(({ kind }) => kind === "note")) {
    // One that replies to a task is for its sender. Any other is a cue, and is void once the task no longer has it.
    const isVoid = !note.replyTo && !store.get(note.taskId)?.unread.includes(note.id);
    const isOver = inbox.finished.has(note.id) || inbox.setAside.has(note.id);
    if (isVoid && inbox.held.has(note.id)) mailbox.record({ type: "finish", keys: [note.id], shown: false });
    if (isVoid || isOver) store.settle(note);
    else if (!inbox.held.has(note.id)) {
      mailbox.record({ type: "hold", mail: mailOfNote(note, me, Date.now()) });
      mailbox.answered.add(note.id);
    }
  }
}
