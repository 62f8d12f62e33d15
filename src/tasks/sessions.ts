// Which session each piece of mail belongs in, for a seat that gives each task a session of its own.
import { OpenSession } from "../api/seat-record.ts";
import {
  isAtGate,
  isReview,
  openQuestion,
  TASK_BRANCH_PREFIX,
  taskBranch,
  TaskRecord,
  THROWAWAY_PREFIX,
} from "../api/task-record.ts";
import { isOpen } from "../api/task.ts";
import { asksForOutcome, type Mail, triggers, type TurnMoment } from "../mail/mail.ts";
import { askerOf, claim, deferred, sentTaskOf } from "./intake.ts";
import { isMessageOf, needsOwnSession, type TaskContext, taskIdOf } from "./task-mail.ts";

/** The seat's own session, on its own branch. */
const OWN: OpenSession = {};

/** Whether the seat has or needs any session besides its own. */
export function usesSessions(context: TaskContext): boolean {
  const { hasTaskSessions, open, mailbox, store, me } = context;
  if (hasTaskSessions || open.taskId !== undefined) return true;
  if (mailbox.inbox.held.size === 0) return false;
  return (
    mailbox.inbox.held.values().some((mail) => needsOwnSession(mail, context)) || store.heldBy(me.seatId).some(isReview)
  );
}

/** The keys of the mail that belongs in another session than the open one, or that must wait for the gate. */
export function mailForElsewhere(context: TaskContext, moment: TurnMoment): string[] {
  const { mailbox, open } = context;
  const held = context.store.heldBy(context.me.seatId);
  // What is committed on the branch of a task that has ended would never land.
  const isBranchLive = open.branch === undefined || held.some((task) => task.id === open.taskId && isOpen(task));
  const takesPlainMail = isBranchLive && (moment === "midrun" || moment === "prompt");
  const belongsHere = (mail: Mail): boolean => {
    const task = taskOfMail(mail, held, context);
    // A plain message goes to the turn that is running, and otherwise to the seat's own session.
    if (!task) return open.taskId === undefined || (takesPlainMail && !asksForOutcome(mail));
    return task !== "unbegun" && !mustWait(task, context) && isIn(open, task, mail, context);
  };
  return mailbox.inbox.where((mail) => !mailbox.inFlight.has(mail.key) && !belongsHere(mail)).map(({ key }) => key);
}

/** The mail that the seat should turn to in another session. There is none while the open session has any to read. */
function mailToTurnTo(context: TaskContext): Mail | undefined {
  const waiting = new Set(deferred(context));
  const { mailbox, store, me, open } = context;
  const { inbox } = mailbox;
  const held = store.heldBy(me.seatId);
  const due = inbox
    .where(({ key, lane }) => !waiting.has(key) && triggers(lane, "idle", inbox.preferences.attention))
    .map((mail) => ({ mail, task: taskOfMail(mail, held, context) }))
    .filter(({ task }) => !task || !mustWait(task, context));
  const isHere = ({ mail, task }: (typeof due)[number]): boolean =>
    task ? task !== "unbegun" && isIn(open, task, mail, context) : open.taskId === undefined;
  // What has been begun goes before what has not.
  return due.some(isHere) ? undefined : (due.find(({ task }) => task !== "unbegun") ?? due[0])?.mail;
}

/** The session and the branch for a piece of mail. If it is a task that nobody has begun, this begins it. */
function sessionFor(mail: Mail, context: TaskContext): OpenSession {
  const { mailbox, store, me } = context;
  const held = store.heldBy(me.seatId);
  const found = taskOfMail(mail, held, context);
  const task = found === "unbegun" ? store.change(() => claim(mail, context)) : found;
  if (!task || task.holder?.seatId !== me.seatId) return OWN;
  const tipFor = mailbox.inbox.where((each) => takesTip(each, task, context)).map(({ key }) => key);
  return { ...sessionOf(task, context), tipFor };
}

/** A task that has ended keeps its session, but nothing more is done on its branch. */
function sessionOf(task: TaskRecord, { worktree }: Pick<TaskContext, "worktree">): OpenSession {
  const own = task.branch ?? taskBranch(task.id);
  const branch =
    worktree && isOpen(task)
      ? isReview(task)
        ? own.replace(TASK_BRANCH_PREFIX, `${THROWAWAY_PREFIX}review-${task.formerHolders.length}-`)
        : own
      : undefined;
  return { taskId: task.id, key: task.sessionKey, branch };
}

function isIn(open: OpenSession, task: TaskRecord, mail: Mail, context: TaskContext): boolean {
  // The turn that has ended a task may still read what came for it.
  const isOnBranch = open.branch === sessionOf(task, context).branch || task.unread.includes(mail.key);
  const hasTip = !takesTip(mail, task, context) || open.tipFor?.includes(mail.key) === true;
  return open.taskId === task.id && open.key === task.sessionKey && isOnBranch && hasTip && !context.worktree?.lacksTip;
}

/** While nothing can land, no money is spent on a task. One at the gate is not to be changed. */
function mustWait(task: TaskRecord | "unbegun", { worktree }: TaskContext): boolean {
  if (task !== "unbegun" && (isAtGate(task) || task.stage.name === "reviewing")) return true;
  return worktree?.isHeld === true && (task === "unbegun" || isOpen(task));
}

/** Whether the agent is to find the landing branch merged in: after a conflict or a failed check, and when work that it handed on is done. */
function takesTip(mail: Mail, task: TaskRecord, context: TaskContext): boolean {
  if (!context.worktree || !isOpen(task)) return false;
  if (mail.key === task.conflictNote || mail.key === task.checkNote) return true;
  return mail.task?.outcome === "done" && sentTaskOf(mail, context)?.parent === task.id;
}

/** The task of this seat's in whose session a piece of mail belongs. Mail for the seat's own session has none. */
function taskOfMail(mail: Mail, held: readonly TaskRecord[], context: TaskContext): TaskRecord | "unbegun" | undefined {
  const task = taskConcerned(mail, held, context);
  const hasSession =
    task === "unbegun" ? needsOwnSession(mail, context) : context.hasTaskSessions || (task && isReview(task));
  return hasSession ? task : undefined;
}

function taskConcerned(
  mail: Mail,
  held: readonly TaskRecord[],
  context: TaskContext,
): TaskRecord | "unbegun" | undefined {
  const { store, me } = context;
  const reading = held.find(({ unread }) => unread.includes(mail.key));
  if (reading) return reading;
  // Mail that only shares its id with a task is plain.
  if (asksForOutcome(mail)) return onlySharesId(mail, context) ? undefined : "unbegun";
  const id = mail.replyTo && (sentTaskOf(mail, context)?.parent ?? store.taskOfMessage(mail.replyTo, me.seatId));
  const threaded = id ? store.get(id) : undefined;
  if (threaded?.holder?.seatId === me.seatId) return threaded;
  const asker = mail.route.kind === "dm" && !sentTaskOf(mail, context) ? askerOf(mail, held) : undefined;
  // A question that belongs to no task is stored as one, but has no session and no branch.
  return asker && openQuestion(asker)?.id !== asker.id ? asker : undefined;
}

function onlySharesId(mail: Mail, { store }: TaskContext): boolean {
  const addresses = store.addressesOf(taskIdOf(mail));
  return addresses !== undefined && !isMessageOf(addresses, mail);
}

/** The session that the seat's next turn belongs in. If that is for a task that nobody has begun, this begins it. */
export function nextSession(context: TaskContext): OpenSession | undefined {
  if (!usesSessions(context)) return OWN;
  const finished = finishedInOtherSession(context);
  if (finished) return sessionOf(finished, context);
  const mail = mailToTurnTo(context);
  return mail && sessionFor(mail, context);
}

/** Whether the open session has nothing more to read, and another has work. */
export function wantsOtherSession(context: TaskContext): boolean {
  return (
    context.mailbox.inFlight.size === 0 && (finishedInOtherSession(context) ?? mailToTurnTo(context)) !== undefined
  );
}

/** A task that was begun before its seat had task sessions goes on in the seat's own, but on a branch of its own. */
export function sessionOfOlderTask(
  held: readonly TaskRecord[],
  context: Pick<TaskContext, "worktree">,
): OpenSession | undefined {
  const older = held.filter((task) => isOpen(task) && task.sessionKey === undefined && task.branch === undefined);
  const task = older.find(({ unread, stage }) => unread.length > 0 || stage.name === "checking") ?? older.at(-1);
  return task && sessionOf(task, context);
}

/** A task whose agent has said done. Its branch must be in the worktree again before its work can be saved for the check. */
function finishedInOtherSession({ worktree, open, store, me }: TaskContext): TaskRecord | undefined {
  return worktree && store.heldBy(me.seatId).find(({ id, stage }) => stage.name === "checking" && id !== open.taskId);
}
