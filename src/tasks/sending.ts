// What a message from the model does: it hands a task on, answers a question, or replies to the task in hand.
import { isReview, openQuestion, type Owed, stateOf, type TaskRecord } from "../api/task-record.ts";
import { isOpen } from "../api/task.ts";
import { describe, type Warn } from "../base/errors.ts";
import { within } from "../base/time.ts";
import { idForModel, label } from "../mail/batch.ts";
import type { OutgoingDm } from "../mail/task-hooks.ts";
import type { Draft } from "../mesh/envelope.ts";
import { checkSize } from "../mesh/publish.ts";
import { isFinalRefusal, type OutboxRow, OutboxSender, readOutbox } from "../store/outbox.ts";
import type { TaskEvent } from "./machine/machine.ts";
import { OWED_FORMAT } from "./queries.ts";
import { inFocus, routeTo, type TaskContext, wasStopped } from "./task-mail.ts";

export interface Sending extends TaskContext {
  outbox: OutboxSender<Owed>;
  /** Runs a change as one transaction, and waits for as long as the store cannot take it. */
  stored: <T>(change: () => T) => Promise<T>;
  changed: () => void;
}

const RETRY_MS = 500;
// As long as a message is tried before the model is told that it has to wait.
const RECORD_MS = 20_000;
const WAIT_FOR_IT = "End your turn when you have nothing else to do: the answer will arrive as mail.";

/** Sends what the seat owes to others on its mesh. */
export function openOutbox(context: () => TaskContext, changed: () => void, warn: Warn): OutboxSender<Owed> {
  const { store } = context();
  return new OutboxSender(store.store, {
    next: () => nextMessage(context()),
    send: ({ body: { id, to = "", text, replyTo, contextId, chain, part } }) =>
      context()
        .mailbox.send({ route: routeTo(to), text, replyTo, contextId, chain, task: part }, id)
        .finally(changed),
    onRefused: ({ body: { id, taskId } }, error) =>
      id === taskId ? store.discard(id) : warn(`A message about ${taskId} cannot be sent: ${describe(error)}`),
    firstRetryMs: RETRY_MS,
    longestRetryMs: RETRY_MS,
  });
}

export function nextMessage(context: TaskContext): OutboxRow<Owed> | undefined {
  const { store, me } = context;
  const messages = readOutbox(store.database, OWED_FORMAT, "sender = ? AND kind = 'message' ORDER BY seq", me.seatId);
  return messages.find(({ body }) => maySend(body, context));
}

/** An outcome is published only once the mesh has recorded it as the one that counts. */
function maySend({ taskId }: Owed, { store, me, claims }: TaskContext): boolean {
  const task = claims.areInForce ? store.get(taskId) : undefined;
  return task?.holder?.seatId !== me.seatId || claims.mayTell(task);
}

/** Gives what the model is to be told, where that is not the usual. */
export async function sendLetter(dm: OutgoingDm, sending: Sending): Promise<string | undefined> {
  const { id, to, text, outcome, expectReply, thread } = dm;
  const { store, me, mailbox } = sending;
  const held = store.heldBy(me.seatId);
  const task = taskAnswered(
    dm,
    held.filter((each) => isOfOpenSession(each, sending)),
    sending,
  );
  const asked = store.askedOf(me.id).filter(({ holder, outsider }) => (holder ?? outsider)?.id === to.id);
  const questioner = outcome
    ? undefined
    : (asked.find((each) => openQuestion(each)?.id === thread?.replyTo) ?? asked[0]);
  const question = questioner && openQuestion(questioner);

  if (question) {
    const { contextId } = questioner;
    await mailbox.send({ route: routeTo(to.id), text, replyTo: question.id, contextId }, id);
    await apply(questioner, { type: "answered", questionId: question.id, key: id, text }, sending);
    return undefined;
  }
  if (outcome === "question" || (expectReply && !outcome)) {
    const own = task && isOpen(task) ? task : undefined;
    if (own || sending.isOperator(to.id)) return ask(dm, own ?? inFocus(held, mailbox).findLast(isOpen), sending);
    return handOn(id, to, text, sending);
  }
  if (!task || !isOpen(task)) return sendPlain(dm, task, sending);
  if (outcome) return conclude(dm, outcome, task, sending);
  await mailbox.send({ route: routeTo(to.id), text, ...plainReply(task, dm) }, id);
  await apply(task, { type: "replied", seatId: me.seatId, messageId: id, text }, sending);
  if (task.stage.name !== "working") return undefined;
  return `Stored for ${label(to.name)} (id ${idForModel(id)}). Their task stays open until you send an outcome: done, failed or question.`;
}

/** The task is stored with its message, so that neither can be there without the other. */
export async function handOn(
  id: string,
  to: TaskRecord["to"],
  text: string,
  sending: Sending,
  earlier: readonly string[] = [],
): Promise<string | undefined> {
  const { store, me, mesh, mailbox, sessionId: sentInSession } = sending;
  const after = earlier.map((start) => {
    const task = start.trim() ? store.find(start.trim()) : undefined;
    if (task?.mesh === mesh && task.holder?.seatId !== me.seatId) return task.id;
    throw new Error(`Nothing was sent: "${label(start)}" in after is not the id of a request that you have given.`);
  });
  await sending.stored(() => {
    if (store.get(id)) return;
    const parent = inFocus(store.heldBy(me.seatId), mailbox).findLast(isOpen)?.id;
    store.send(
      { id, mesh, from: me, origin: "seat", to: { id: to.id, name: to.name }, text, parent, sentInSession, after },
      me.seatId,
    );
  });
  if (store.get(id)?.stage.name === "blocked")
    return `Kept (id ${idForModel(id)}). It goes to ${label(to.name)} once those are done.`;
  const delay = await sendOwed(id, sending);
  return (
    delay ?? (to.id.startsWith("@") ? undefined : `Stored for ${label(to.name)} (id ${idForModel(id)}). ${WAIT_FOR_IT}`)
  );
}

/** An outcome ends the task of the session that it comes from, and no other. */
function isOfOpenSession({ id, sessionKey }: TaskRecord, { open }: TaskContext): boolean {
  return open.key === undefined ? sessionKey === undefined : id === open.taskId;
}

/** The recipient's task that a DM is about. One that has ended in this turn still counts, for a postscript. */
function taskAnswered(
  dm: OutgoingDm,
  held: readonly TaskRecord[],
  { mailbox, open: session }: TaskContext,
): TaskRecord | undefined {
  const { id, to, replyTo, answering, outcome } = dm;
  const theirs = held.filter(({ from }) => from.id === to.id);
  if (outcome && session.key !== undefined) return theirs[0];
  const named = theirs.find(
    (task) => task.lastMessageId === id || (replyTo !== undefined && [task.id, ...task.unread].includes(replyTo)),
  );
  if (named || (replyTo && answering)) return named;
  const isOtherMail =
    answering?.lane === "direct" &&
    !mailbox.answered.has(answering.key) &&
    !held.some(({ unread }) => unread.includes(answering.key));
  const focus = inFocus(theirs, mailbox);
  if (isOtherMail && (!outcome || focus.length === 0)) return undefined;
  const likely = focus.length > 0 ? focus : answering || replyTo ? [] : theirs;
  const open = likely.filter(isOpen);
  if (outcome && open.length > 1)
    throw new Error(
      `Nothing was sent. Set replyTo to the task you mean: ${open.map((task) => label(task.id)).join(", ")}.`,
    );
  return open.find(({ answer }) => answer === undefined) ?? open[0] ?? likely[0];
}

async function ask(
  { id, to, text, ...dm }: OutgoingDm,
  task: TaskRecord | undefined,
  sending: Sending,
): Promise<string> {
  const { store, me, mesh, mailbox, sessionId: sentInSession } = sending;
  const isForSender = task?.from.id === to.id;
  const thread = task && isForSender ? threadFor(task, dm) : dm.thread;
  await mailbox.send({ route: routeTo(to.id), text, ...thread, task: { outcome: "question" } }, id);
  const isForPerson = sending.isOperator(to.id) || (isForSender && task.origin === "operator");
  await sending.stored(() => {
    if (!task) {
      store.add({ id, mesh, from: me, origin: "seat", to: { id: to.id, name: to.name }, text, sentInSession });
      store.apply(id, { type: "begun", holder: me, key: id });
      store.apply(id, { type: "read", seatId: me.seatId, keys: [id], sessionId: sentInSession });
    }
    store.apply(task?.id ?? id, { type: "asked", seatId: me.seatId, messageId: id, text, of: to.id, isForPerson });
  });
  return `Asked ${label(to.name)} (id ${idForModel(id)}). ${WAIT_FOR_IT}`;
}

/** The outcome is stored before anyone hears of it, so that nobody hears of two. */
async function conclude(
  { id, to, text }: OutgoingDm,
  outcome: "done" | "failed",
  task: TaskRecord,
  sending: Sending,
): Promise<string> {
  const { me, mailbox } = sending;
  const hasCheck = sending.hasCheck && !isReview(task);
  checkSize(mailbox.peer.connection, text);
  await apply(task, { type: "concluded", seatId: me.seatId, messageId: id, text, outcome, hasCheck }, sending);
  await untilRecorded(task.id, sending);
  const now = sending.store.get(task.id);
  if (now?.lastMessageId !== id) throw noLongerYours(task);
  if (now.stage.name === "recording") return kept(id);
  if (isOpen(now))
    return `Your work is checked once your turn has ended, and ${label(to.name)} gets this if it passes.`;
  return (
    (await sendOwed(id, sending)) ??
    `Stored for ${label(to.name)} (id ${idForModel(id)}). The task has ended as ${outcome}.`
  );
}

async function untilRecorded(taskId: string, { store, changed }: Sending): Promise<void> {
  if (store.get(taskId)?.stage.name !== "recording") return;
  const { promise, resolve } = Promise.withResolvers<void>();
  const stopListening = store.listen((_, task) => task.id === taskId && task.stage.name !== "recording" && resolve());
  changed();
  await within(RECORD_MS, promise).finally(stopListening);
}

async function sendPlain(dm: OutgoingDm, ended: TaskRecord | undefined, sending: Sending): Promise<string | undefined> {
  const { id, to, text, outcome, replyTo, thread } = dm;
  const { store, me, mailbox } = sending;
  if (ended?.lastMessageId === id) return sendOwed(id, sending);
  const former = ended ?? (thread && store.get(thread.replyTo));
  const isLost =
    former?.holder?.seatId === me.seatId
      ? wasStopped(former) && stateOf(former).state !== "unanswered"
      : former?.formerHolders.some(({ seatId }) => seatId === me.seatId);
  if (former && isLost && (outcome || replyTo)) throw noLongerYours(former);
  const draft = isLost ? {} : ended ? plainReply(ended, dm) : thread;
  await mailbox.send({ route: routeTo(to.id), text, ...draft }, id);
  return undefined;
}

/** Gives what to tell the model if the message has to wait. */
async function sendOwed(id: string, sending: Sending): Promise<string | undefined> {
  const owed = sending.store.owedBy(sending.me.seatId).find((each) => each.id === id);
  if (owed && !maySend(owed, sending)) return kept(id);
  try {
    if (owed) await sending.outbox.sent(id);
    return undefined;
  } catch (error) {
    if (isFinalRefusal(error)) throw error;
    return `${kept(id)} ${describe(error)}`;
  }
}

function kept(id: string): string {
  return `It is kept (id ${idForModel(id)}), and goes out when the mesh is back. Do not send it again.`;
}

function apply({ id }: TaskRecord, event: TaskEvent, { store, stored }: Sending): Promise<unknown> {
  return stored(() => store.apply(id, event));
}

/** A task goes by another id than its message where that has none, or a very long one. */
function threadFor({ id, contextId }: TaskRecord, { answering }: Pick<OutgoingDm, "answering">): OutgoingDm["thread"] {
  return { replyTo: answering?.key === id ? answering.id : id, contextId };
}

/** A reply to another home gets an empty task part. With none, that home would take it for a plain peer's and end the task. */
function plainReply(task: TaskRecord, dm: OutgoingDm): Partial<Draft> {
  return { ...threadFor(task, dm), task: task.origin === "elsewhere" ? {} : undefined };
}

function noLongerYours({ id }: TaskRecord): Error {
  return new Error(`Nothing was sent: task ${idForModel(id)} is no longer yours. Leave it.`);
}
