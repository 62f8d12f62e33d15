// Decides which copies of a task's message enter the inbox and which mail must wait, and begins a task when its mail is shown.
import { hasClaim, isReview, openQuestion, type TaskRecord } from "../api/task-record.ts";
import { isOpen } from "../api/task.ts";
import { idForModel, label, MAX_BODY_CHARS, quoted } from "../mail/batch.ts";
import type { Change } from "../mail/inbox.ts";
import { type Arrival, keyOf, leasesOf } from "../mail/intake.ts";
import { asksForOutcome, type Mail } from "../mail/mail.ts";
import type { TaskEvent } from "./machine/machine.ts";
import { mailKeyOf } from "./machine/transitions.ts";
import {
  eventOfReply,
  inFocus,
  isInHand,
  isLost,
  isMessageOf,
  isOver,
  needsOwnSession,
  newTaskOf,
  type TaskContext,
  taskIdOf,
} from "./task-mail.ts";
import { takenOver, yourBranch } from "./wording.ts";

export function screen(arrival: Arrival, context: TaskContext): Arrival | Change[] {
  const { store, me, mailbox, claims } = context;
  const { message, lease } = arrival;
  const stored = asksForOutcome(message) ? store.get(keyOf(message.id, lease)) : undefined;
  if (!stored || !isMessageOf(stored, message)) return arrival;
  const task = takeUpIfRead(stored, arrival, context);
  const isMine = task.holder?.seatId === me.seatId;
  if (task.isDelivered || (!task.holder && isOver(task)))
    return [{ type: "finish", keys: [], shown: false, leases: lease ? [lease] : [] }];
  if (isMine && hasClaim(task) && !mailbox.inbox.held.has(mailKeyOf(task))) {
    if (lease) claims.retain(task.id, lease);
    return [];
  }
  // Another seat's task is dropped without an acknowledgement, because the broker must keep it until that seat has read it.
  return task.holder && !isMine ? [] : { ...arrival, key: mailKeyOf(task) };
}

/** After a fall-back to the database's copy, a session may have read a task that is queued. It is then asked for the outcome. */
function takeUpIfRead(task: TaskRecord, { message, now }: Arrival, context: TaskContext): TaskRecord {
  const key = mailKeyOf(task);
  if (task.stage.name !== "queued" || task.outsider || !context.mailbox.inbox.finished.get(key)) return task;
  return claim({ ...message, key, taskId: task.id, lane: "direct", receivedAt: now }, context) ?? task;
}

/** The keys of the mail that has to wait. */
export function deferred({ mailbox, store, me, claims }: TaskContext): string[] {
  const { inbox, inFlight } = mailbox;
  if (inbox.held.size === 0) return [];
  const held = store.heldBy(me.seatId);
  // Any mail could set the model to work, on the files under a check or on a task that has moved on.
  if (held.some((task) => task.stage.name === "checking" || claims.isInDoubt(task))) return [...inbox.held.keys()];
  const undecided = claims.areInForce ? inbox.where((mail) => claims.isUndecided(mail)) : [];
  // A seat works on one task at a time, so that a cost, a check and an answer each belong to one.
  const begun = new Set(held.flatMap(({ unread }) => unread));
  const unbegun = inbox.where((mail) => asksForOutcome(mail) && !inFlight.has(mail.key) && !begun.has(mail.key));
  const isBusy = held.some((task) => isInHand(task, mailbox));
  // A task that was blocked comes late, and keeps its place in the order.
  const first = !isBusy && unbegun.length > 1 ? store.firstUnblockedOf(me.id)?.id : undefined;
  const next = isBusy ? undefined : (unbegun.find(({ key }) => key === first) ?? unbegun[0]);
  return [...undecided, ...unbegun.filter((mail) => mail !== next)].map(({ key }) => key);
}

/** Gives the lines to show before this mail, or nothing if it had to throw some away. Plain mail writes nothing. */
export function begin(mails: readonly Mail[], context: TaskContext): string[] | undefined {
  const { store, mailbox, me, claims } = context;
  const requests = mails.filter(asksForOutcome);
  const claimAll = (): (TaskRecord | undefined)[] => requests.map((mail) => claim(mail, context));
  const tasks = requests.length > 0 ? store.change(claimAll) : [];
  const begun = requests.flatMap((mail, index) => (tasks[index] ? { mail, task: tasks[index] } : []));
  const stale = begun.filter(({ mail, task }) => !isOpen(task) || isLost(task, mail.key, me.seatId));
  for (const { mail, task } of stale) mailbox.record(dropping(mail, task, context));
  if (stale.length > 0) return undefined;
  for (const mail of mails) hearReply(mail, context);
  for (const [id, event] of eventsIn(mails, context)) store.apply(id, event);
  const handovers = begun.flatMap(({ mail, task }) => {
    const name = claims.formerHolder(mail) ?? task.formerHolders.at(-1)?.name;
    return name ? takenOver(idForModel(task.id), label(name)) : [];
  });
  const { open, worktree } = context;
  if (open.taskId !== undefined)
    store.noteMessages(
      open.taskId,
      me.seatId,
      mails.map(({ id }) => id),
    );
  const branch =
    worktree && open.branch && begun.some(({ task }) => !isReview(task))
      ? [yourBranch(open.branch, worktree.verify)]
      : [];
  return [...branch, ...handovers, ...background(mails, context)];
}

/** The change that drops mail unread. It is acknowledged only if no other seat still needs the broker's copy. */
export function dropping(mail: Mail, task: TaskRecord, { me, claims }: TaskContext): Change {
  const isMine = task.holder?.seatId === me.seatId;
  if (isMine && hasClaim(task) && mail.route.kind === "anycast") {
    if (mail.lease) claims.retain(task.id, mail.lease);
    return { type: "finish", keys: [mail.key], shown: false };
  }
  const isSpent = task.isDelivered || (isOver(task) && (isMine || !task.holder));
  return { type: "finish", keys: [mail.key], shown: false, leases: isSpent ? leasesOf([mail]) : [] };
}

/** Makes the seat the holder, unless the task has one. Mail that only shares a task's id gives nothing. */
export function claim(mail: Mail, context: TaskContext): TaskRecord | undefined {
  const { store, me, claims, mailbox, worktree } = context;
  // A task that is being read was begun in the open session.
  const hasSession = needsOwnSession(mail, context) && !mailbox.inFlight.has(mail.key);
  const task = store.get(taskIdOf(mail)) ?? store.add(newTaskOf(mail, context));
  if (!isMessageOf(task, mail)) return undefined;
  if (task.holder || mail.key !== mailKeyOf(task)) return task;
  const begun =
    store.apply(task.id, { type: "begun", holder: me, key: mail.key, hasSession, repository: worktree?.repository }) ??
    task;
  const isContested = claims.areInForce && mail.route.kind === "anycast";
  return (isContested && store.apply(task.id, { type: "claimed", seatId: me.seatId })) || begun;
}

/** A reply is all that this home learns of a holder outside it, so it counts as it arrives, however busy the seat is. */
export function hearReply(mail: Mail, context: TaskContext): void {
  const task = sentTaskOf(mail, context);
  if (!task || !isOpen(task) || (task.holder && !hasClaim(task))) return;
  const replies = context.mailbox.inbox.where((each) => isPlainDm(each) && !each.isNote && each.replyTo === task.id);
  const news = replies.slice(replies.findIndex(({ id }) => id === task.lastMessageId) + 1);
  for (const reply of news) context.store.apply(task.id, eventOfReply(reply));
}

/** What replies and answers mean for the tasks for which the seat has handed work on, or has asked something. */
function eventsIn(mails: readonly Mail[], context: TaskContext): [string, TaskEvent][] {
  const { store, me } = context;
  const dms = mails.filter(isPlainDm);
  const held = dms.length > 0 ? store.heldBy(me.seatId) : [];
  const asking = new Set(held.filter(openQuestion));
  return dms.flatMap((mail): [string, TaskEvent][] => {
    const { key, text } = mail;
    if (held.some(({ unread }) => unread.includes(key))) return [];
    const child = sentTaskOf(mail, context);
    if (child && openQuestion(child)?.id !== child.id)
      return child.parent ? [[child.parent, { type: "mailShown", seatId: me.seatId, key }]] : [];
    const task = askerOf(mail, [...asking]);
    const question = task && openQuestion(task);
    if (!question) return [];
    asking.delete(task);
    return [[task.id, { type: "answered", questionId: question.id, key, text }]];
  });
}

/** The task whose question a DM answers. One that names no message answers the oldest question to its sender. */
export function askerOf({ from, replyTo, receivedAt }: Mail, held: readonly TaskRecord[]): TaskRecord | undefined {
  const theirs = held.filter((each) => openQuestion(each)?.of === from.id);
  return (
    theirs.find((each) => openQuestion(each)?.id === replyTo) ?? theirs.find(({ changedAt }) => changedAt <= receivedAt)
  );
}

/** Reminds the model of the task that a reply is about, if the seat has started a new session since. */
function background(mails: readonly Mail[], context: TaskContext): string[] {
  const { store, me, mailbox, sessionId } = context;
  const dms = mails.filter(isPlainDm);
  if (dms.length === 0) return [];
  const forgotten = inFocus(store.heldBy(me.seatId), { inFlight: new Set(dms.map(({ key }) => key)) }).filter(
    (task) => task.readInSession !== sessionId && !task.unread.includes(mailKeyOf(task)),
  );
  const own = forgotten
    .filter((task) => inFocus([task], mailbox).length === 0)
    .map((task) => {
      const asked = store.story(task).steps.findLast(({ kind }) => kind === "asked");
      const about = `In an earlier session you began task ${idForModel(task.id)} from ${label(task.from.name)}:`;
      return [about, clipped(task.text), ...(asked ? ["You last asked:", clipped(asked.text)] : [])].join("\n");
    });
  const sent = dms
    .flatMap((mail) => sentTaskOf(mail, context) ?? [])
    .filter((task) => task.sentInSession !== sessionId);
  const theirs = sent.map(
    ({ id, to, text }) =>
      `In an earlier session you sent this to ${label(to.name)} (id ${idForModel(id)}):\n${clipped(text)}`,
  );
  return [...own, ...new Set(theirs)];
}

function clipped(text: string): string {
  return quoted(text.length > MAX_BODY_CHARS ? `${text.slice(0, MAX_BODY_CHARS)}…` : text);
}

/** The task that this seat has sent, and that the DM replies to. */
export function sentTaskOf(mail: Mail, { store, me }: TaskContext): TaskRecord | undefined {
  const task = isPlainDm(mail) && mail.replyTo ? store.get(mail.replyTo) : undefined;
  return task?.from.seatId === me.seatId ? task : undefined;
}

function isPlainDm(mail: Mail): boolean {
  return mail.route.kind === "dm" && !asksForOutcome(mail);
}
