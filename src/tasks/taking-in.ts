// The way from the broker to the model: which copies come in, which mail waits, and what showing it begins.
import { hasClaim, isOpen, openQuestion, type TaskRecord } from "../api/task.ts";
import { label } from "../mailbox/batch-text.ts";
import type { Change } from "../mailbox/inbox.ts";
import { type Arrival, keyOf, leasesOf } from "../mailbox/intake.ts";
import type { Mail } from "../mailbox/mail.ts";
import { mailKeyOf } from "./machine.ts";
import type { TaskEvent } from "./machine.ts";
import type { TaskStore } from "./store.ts";
import {
  asksForOutcome,
  heardOf,
  isInHand,
  isLost,
  isMessageOf,
  isOver,
  newTaskOf,
  type Post,
  taskIdOf,
} from "./task-mail.ts";
import { takenOver } from "./wording.ts";

export function screen(arrival: Arrival, { hub, me, mailbox, claims }: Post): Arrival | Change[] {
  const { message, lease } = arrival;
  const leases = lease ? [lease] : [];
  const key = keyOf(message.id, lease);
  const task = asksForOutcome(message) ? hub.store.get(key) : undefined;
  if (!task || !isMessageOf(task, message)) return arrival;
  const isMine = task.holder?.seatId === me.seatId;
  if (task.isDelivered || (!task.holder && isOver(task))) return [{ type: "finish", keys: [], shown: false, leases }];
  if (isMine && hasClaim(task) && !mailbox.inbox.held.has(mailKeyOf(task))) {
    if (lease) claims.retain(task.id, lease);
    return [];
  }
  // The holder's own handle acknowledges every copy. Until it does, the broker must keep the request.
  return task.holder && !isMine ? [] : { ...arrival, key: mailKeyOf(task) };
}

/** A seat works on one task at a time, so that a cost, a check and an answer each belong to one. */
export function deferred(post: Post): string[] {
  const { mailbox, hub, me, claims } = post;
  if (!claims.areInForce) return inTurn(post);
  // Any mail could set the model to work on a task that has moved on.
  const isInDoubt = hub.store.heldBy(me.seatId).some((task) => claims.isInDoubt(task));
  return [
    ...mailbox.inbox.where((mail) => isInDoubt || claims.isUndecided(mail)).map(({ key }) => key),
    ...inTurn(post),
  ];
}

function inTurn({ mailbox, hub, me }: Post): string[] {
  const waiting = mailbox.inbox.where((mail) => asksForOutcome(mail) && !mailbox.inFlight.has(mail.key));
  if (waiting.length === 0) return [];
  const held = hub.store.heldBy(me.seatId) ?? [];
  const unbegun = waiting.map(({ key }) => key).filter((key) => !held.some(({ unread }) => unread.includes(key)));
  // A task whose turn has just ended may yet earn a reminder or a check.
  const isBusy = held.some(
    (task) => isInHand(task, mailbox) || task.unread.some((key) => mailbox.inbox.finished.has(key)),
  );
  return unbegun.slice(isBusy ? 0 : 1);
}

/** Gives the lines to show before this mail, or nothing if it had to throw some away. Plain mail writes nothing. */
export function begin(mails: readonly Mail[], post: Post): string[] | undefined {
  const { hub, mailbox } = post;
  const requests = mails.filter(asksForOutcome);
  const store = requests.length > 0 ? hub.store : hub.store;
  if (!store) return [];
  const news = (): [string, TaskEvent][] => newsIn(mails, store, post);
  if (requests.length === 0 && news().length === 0) return [];
  const { stale, lines } = store.change(() => {
    const begun = requests.map((mail) => ({ mail, task: claim(mail, store, post) }));
    const unwanted = begun.filter(
      ({ mail, task }) => task && (!isOpen(task) || isLost(task, mail.key, post.me.seatId)),
    );
    if (unwanted.length === 0) for (const [id, event] of news()) store.apply(id, event);
    const formers = begun.flatMap(({ mail, task }) => {
      const name = post.claims.formerHolder(mail) ?? task?.formerHolders.at(-1)?.name;
      return task && name ? { task, name } : [];
    });
    return { stale: unwanted, lines: formers.map(({ task, name }) => takenOver(label(task.id), label(name))) };
  });
  for (const { mail, task } of stale) mailbox.record(dropping(mail, task, post));
  return stale.length === 0 ? lines : undefined;
}

/** Finishes mail unread. The broker hears of it only if no other seat still counts on its copy. */
export function dropping(mail: Mail, task: TaskRecord | undefined, { me, claims }: Post): Change {
  const isMine = task?.holder?.seatId === me.seatId;
  if (isMine && hasClaim(task) && mail.route.kind === "anycast") {
    if (mail.lease) claims.retain(task.id, mail.lease);
    return { type: "finish", keys: [mail.key], shown: false };
  }
  const isSpent = !task || task.isDelivered || (isOver(task) && (isMine || !task.holder));
  return { type: "finish", keys: [mail.key], shown: false, leases: isSpent ? leasesOf([mail]) : [] };
}

/** Makes the seat the holder, unless the task has one. Mail that only shares a task's id gives nothing. */
export function claim(mail: Mail, store: TaskStore, post: Post): TaskRecord | undefined {
  const task = store.get(taskIdOf(mail)) ?? store.add(newTaskOf(mail, post));
  if (!isMessageOf(task, mail)) return undefined;
  if (task.holder || mail.key !== mailKeyOf(task)) return task;
  const begun = store.apply(task.id, { type: "begun", holder: post.me, key: mail.key }) ?? task;
  const isContested = post.claims.areInForce && mail.route.kind === "anycast";
  return (isContested && store.apply(task.id, { type: "claimed", seatId: post.me.seatId })) || begun;
}

/** What replies and answers mean for the tasks that the seat has handed on, or has asked about. */
function newsIn(mails: readonly Mail[], store: TaskStore, { me }: Post): [string, TaskEvent][] {
  const letters = mails.filter((mail) => mail.route.kind === "dm" && !asksForOutcome(mail));
  const held = letters.length > 0 ? store.heldBy(me.seatId) : [];
  const asking = new Set(held.filter(openQuestion));
  return letters.flatMap((mail): [string, TaskEvent][] => {
    const { key, from, replyTo, text, receivedAt } = mail;
    if (held.some(({ unread }) => unread.includes(key))) return [];
    const child = replyTo ? store.get(replyTo) : undefined;
    if (child?.from.seatId === me.seatId && openQuestion(child)?.id !== child.id) {
      const heard: [string, TaskEvent][] =
        (child.holder && !hasClaim(child)) || mail.isNote ? [] : [[child.id, heardOf(mail)]];
      return child.parent ? [...heard, [child.parent, { type: "mailShown", seatId: me.seatId, key }]] : heard;
    }
    const theirs = [...asking].filter((each) => openQuestion(each)?.of === from.id);
    const task =
      theirs.find((each) => openQuestion(each)?.id === replyTo) ??
      theirs.find(({ changedAt }) => changedAt <= receivedAt);
    const question = task && openQuestion(task);
    if (!question) return [];
    asking.delete(task);
    return [[task.id, { type: "answered", questionId: question.id, key, text }]];
  });
}
