import { randomUUID } from "node:crypto";
import { Problem } from "../api/errors.ts";
import { saidIn, type SeatEvent } from "../api/events.ts";
import { DIALOG_TIMED_OUT } from "../api/pi-link.ts";
import { OpenSession } from "../api/seat-record.ts";
import { eachAmount } from "../api/spent.ts";
import { hasClaim, type Holder, type Owed, type TaskRecord } from "../api/task-record.ts";
import { isOpen, type TaskStep } from "../api/task.ts";
import { describe, inBackground } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import type { Change } from "../mail/inbox.ts";
import type { Arrival } from "../mail/intake.ts";
import { asksForOutcome, type Mail, type TurnMoment } from "../mail/mail.ts";
import type { Mailbox } from "../mail/mailbox.ts";
import type { OutgoingDm, TaskHooks } from "../mail/task-hooks.ts";
import type { Sender } from "../mesh/envelope.ts";
import { sweepCheck } from "../process/check.ts";
import { keepMaskedPost } from "../store/operator.ts";
import type { OutboxSender } from "../store/outbox.ts";
import { asideLine, asidesFor, dropStaleAsides, removeReadAsides, showAsides, type ShownAsides } from "./asides.ts";
import { type CheckedSeat, TaskChecks } from "./check.ts";
import { GateRunner } from "./gate.ts";
import { begin, deferred, screen } from "./intake.ts";
import { awaitsOutcome, type TaskEvent } from "./machine/machine.ts";
import { mailKeyOf } from "./machine/transitions.ts";
import { outlookOf } from "./outlook.ts";
import { handOn, nextMessage, openOutbox, type Sending, sendLetter } from "./sending.ts";
import { mailForElsewhere, nextSession, sessionOfOlderTask, usesSessions, wantsOtherSession } from "./sessions.ts";
import { Stopwatch } from "./stopwatch.ts";
import type { TaskStore } from "./store.ts";
import { type Claims, inFocus, isInHand, type TaskContext, taskIdOf } from "./task-mail.ts";
import {
  applyRead,
  type Breakdown,
  offerStoredRequest,
  releaseTasksOfRetired,
  releaseTasksOfStopped,
  syncWithInbox,
  takeBackStranded,
} from "./upkeep.ts";

const RETRY_MS = 500;
const MAX_SAID_CHARS = 2000;

/** What the service needs of its seat. */
export interface TaskSeat extends CheckedSeat {
  /** How the seat is set up at this moment. */
  settings: () => Omit<TaskContext, "mailbox" | "store" | "claims">;
  /** It is `retired` or `deleted` only once the seat's Pi has ended. */
  standing: () => "present" | "retired" | "deleted";
  breakdown: () => Breakdown | undefined;
  /** Ends its Pi if that is idle, so that the next can open another session. */
  changeSession: () => void;
  checkMark: string;
  claims: Claims;
  /** Takes mail out of the session, and ends a turn that works on it. */
  leaveOut: (keys: string[]) => void;
  /** Whether the turn works on a task that may have moved on, and so must wait. */
  setInDoubt: (isInDoubt: boolean) => void;
  /** Whether a finished task is still being checked, or its outcome sent. A drain waits for that. */
  setFinishing: (isFinishing: boolean) => void;
  emit: (event: SeatEvent) => void;
}

/** What lasts for as long as the seat is on its mesh. */
interface Attachment {
  outbox: OutboxSender<Owed>;
  closed: AbortController;
  /** The mail that has been compared with the store since its task last changed. */
  compared: WeakSet<Mail>;
  shownAsides: ShownAsides;
  /** The tasks that were stranded while the seat was retired have been taken up again. */
  hasTakenBackStranded: boolean;
}

/**
 * Updates one seat's tasks as its mail comes and is read, runs its checks, and sends what it owes. All that matters is in the
 * store, so the next service carries on from there. While the store fails, plain mail flows and all other mail waits.
 */
export class TaskService implements TaskHooks {
  /** Why its tasks wait. */
  problem: string | undefined;
  takesRequests = false;
  readonly #store: TaskStore;
  readonly #seat: TaskSeat;
  readonly #checks: TaskChecks;
  readonly #gate = new GateRunner(() => this.changed());
  readonly #stopwatch: Stopwatch;
  #isWorking = false;
  readonly #unlisten: (() => void)[];
  /** Changes that the store has yet to take. They are tried again at each update. */
  readonly #unstored: (() => void)[] = [];
  /** It is kept after `detach`, because a mailbox still calls its hooks while it closes. */
  #mailbox: Mailbox | undefined;
  #attachment: Attachment | undefined;
  #focus: string[] = [];
  #inHand: TaskRecord[] = [];
  #isFinishing = false;
  #usesSessions = false;
  #reported: string | undefined;
  #due: NodeJS.Immediate | undefined;
  #retry: NodeJS.Timeout | undefined;
  #hasEndedOldCheck = false;
  #isClosed = false;

  constructor(store: TaskStore, seat: TaskSeat) {
    this.#store = store;
    this.#seat = seat;
    this.#checks = new TaskChecks(seat);
    this.#stopwatch = new Stopwatch(store, seat.settings, {
      onDue: () => this.changed(),
      guarded: (work) => this.#guarded(work),
    });
    this.#unlisten = [
      store.listen((step, task) => this.#hearStep(step, task)),
      store.onParked((principal) => principal === this.#me().id && this.changed()),
    ];
    this.changed();
  }

  /** The asides to show a session whose turn was cut off, before it carries on. */
  get aside(): string | undefined {
    this.#catchUp();
    const asides = this.#guarded(() => asidesFor({ ...this.#seat.settings(), store: this.#store }));
    return asides?.map(asideLine).join("\n") || undefined;
  }

  /** Why a finished task cannot land for now. */
  get heldAtGate(): Problem | undefined {
    return this.#gate.problem;
  }

  /** Whether another host may have taken the task in hand. It is asked before each paid request, since this host may have slept. */
  get isInDoubt(): boolean {
    const { claims } = this.#seat;
    return claims.areInForce && this.#inHand.some((task) => claims.isInDoubt(task));
  }

  /**
   * The tasks that the latest work was for. Until a session has said what it is reading, as after a restart of the daemon,
   * those are the tasks whose turn was cut off.
   */
  get workedOn(): string[] {
    const inFlight = this.#attachment && this.#mailbox?.inFlight;
    const { open } = this.#seat.settings();
    if (open.key !== undefined && open.taskId !== undefined) return [open.taskId];
    const isRead = (key: string): boolean => !inFlight?.size || inFlight.has(key);
    // A task that has a session of its own is not worked on in this one, whatever mail waits for it.
    const isWorkedOn = ({ sessionKey, unread }: TaskRecord): boolean => sessionKey === undefined && unread.some(isRead);
    return this.#guarded(() => this.#held().flatMap((task) => (isWorkedOn(task) ? task.id : []))) ?? this.#focus;
  }

  /** The session for a new Pi that has no turn to carry on. It may begin a task. */
  nextSession(): OpenSession | undefined {
    this.#catchUp();
    return nextSession(this.#context());
  }

  sessionOfOlderTask(): OpenSession | undefined {
    return sessionOfOlderTask(this.#held(), this.#seat.settings());
  }

  /** Stores an aside, which the open session's model is shown when it next works. */
  tell(text: string): void {
    const { me, open } = this.#seat.settings();
    this.#store.owe({ id: randomUUID(), kind: "aside", seatId: me.seatId, taskId: open.taskId ?? "", text });
  }

  attach(mailbox: Mailbox): void {
    if (this.#attachment && this.#mailbox === mailbox) return;
    this.#dropAttachment();
    this.#mailbox = mailbox;
    const [changed, warn] = [(): void => this.changed(), (text: string): void => this.#warn(text)];
    const outbox = openOutbox(() => this.#context(), changed, warn);
    const closed = new AbortController();
    this.#attachment = { outbox, closed, compared: new WeakSet(), shownAsides: new Map(), hasTakenBackStranded: false };
    mailbox.tasks = this;
    this.changed();
  }

  /** Call it before the mailbox closes, because a seat that retires gives its requests back through that mailbox. */
  async detach(): Promise<void> {
    this.#catchUp();
    this.#dropAttachment();
    this.#setFinishing(false);
    this.#stopwatch.runFor([]);
    await Promise.all([this.#checks.stop(), this.#gate.stop()]);
  }

  close(): void {
    this.#catchUp();
    this.#isClosed = true;
    for (const unlisten of this.#unlisten) unlisten();
    clearTimeout(this.#retry);
  }

  hear(event: SeatEvent): void {
    const { type, data } = event;
    if (type === "seat.state") {
      if (data.state === "retired") this.#catchUp();
      // A check waits for the end of a turn, and a restart may have changed its command.
      this.#isWorking = data.state === "working";
      if (this.#isFinishing || this.#usesSessions || this.#seat.settings().timeLimitMs > 0) this.changed();
    } else if (type === "tool.started") {
      // A person's prompt can start a turn during a check, and change its files. The check runs again after that turn.
      void this.#checks.stop();
    } else if (type === "dialog.closed" && data.how === DIALOG_TIMED_OUT) {
      const { seatId, name } = this.#me();
      this.#storeNow(() => this.#store.addMissedDialog(data.id, seatId, name, data.question));
    } else if (type === "worktree.commits") {
      this.#applyNow(data.taskIds, { type: "committed", seatId: this.#me().seatId, commits: data.commits });
    } else if (type === "cost.spent") {
      const { me, caps } = this.#seat.settings();
      const ids = caps.usd || caps.tokens ? this.workedOn : [];
      const added = eachAmount((name) => data[name] / ids.length);
      this.#applyNow(ids, { type: "spent", seatId: me.seatId, added, caps });
    }
    const text = saidIn(event)?.slice(-MAX_SAID_CHARS).toWellFormed();
    if (text) this.#applyNow(this.workedOn, { type: "said", seatId: this.#me().seatId, text });
  }

  changed(): void {
    this.#due ??= setImmediate(() => this.#catchUp());
  }

  read(keys: readonly string[]): void {
    this.#guarded(() => {
      const tasks = this.#held().filter(({ unread }) => unread.some((key) => keys.includes(key)));
      if (tasks.length === 0) return;
      const context = this.#context();
      this.#store.change(() => applyRead(tasks, context));
      this.finishing();
    });
  }

  /** Keeps a drain from ending the seat before the next update has found what is now due. */
  finishing(): void {
    this.#setFinishing(true);
    this.changed();
  }

  screen(arrival: Arrival): Arrival | Change[] {
    // If the store fails, the message is not acknowledged, so the broker delivers it again.
    return this.#guarded(() => screen(arrival, this.#context())) ?? [];
  }

  deferred(moment: TurnMoment): ReadonlySet<string> {
    const context = this.#context();
    const keys = this.problem
      ? undefined
      : this.#guarded(() => [
          ...deferred(context),
          ...(usesSessions(context) ? mailForElsewhere(context, moment) : []),
        ]);
    return new Set(keys ?? context.mailbox.inbox.where(mayConcernTask).map(({ key }) => key));
  }

  begin(mails: readonly Mail[]): string[] | undefined {
    const shownAsides = this.#attachment?.shownAsides;
    if (this.problem || !shownAsides) return [];
    return this.#guarded(() => {
      const context = this.#context();
      const lines = begin(mails, context);
      if (!lines) return undefined;
      const asides = showAsides(context, shownAsides, mails[0]?.key ?? "");
      const inFlight = new Set([...context.mailbox.inFlight, ...mails.map(({ key }) => key)]);
      this.#setFocus(inFocus(this.#held(), { inFlight }));
      this.#store.announceSteps();
      this.changed();
      return [...asides, ...lines];
    });
  }

  sending(id: string): void {
    const { me, open } = this.#seat.settings();
    if (open.taskId !== undefined) this.#store.noteMessages(open.taskId, me.seatId, [id]);
  }

  posting(id: string, text: string): void {
    keepMaskedPost(this.#store.store, id, text);
  }

  keeps(mail: Mail): boolean {
    if (this.#seat.claims.mayHold(mail)) return true;
    return this.#guarded(() => this.#held().some(({ unread }) => unread.includes(mail.key))) ?? true;
  }

  isUndecided(mail: Mail): boolean {
    return this.#seat.claims.isUndecided(mail);
  }

  retains(mail: Mail): boolean {
    if (mail.route.kind !== "anycast" || !mail.lease) return false;
    const task = this.#guarded(() => this.#held().find((each) => hasClaim(each) && each.id === taskIdOf(mail)));
    if (task) this.#seat.claims.retain(task.id, mail.lease);
    return task !== undefined;
  }

  isConcluded({ key }: Mail): boolean | undefined {
    const task = this.#guarded(() => this.#held().find(({ unread }) => unread.includes(key)));
    return task && task.stage.name !== "working";
  }

  idsStartingWith(start: string): string[] {
    return this.#guarded(() => this.#store.idsStartingWith(start)) ?? [];
  }

  textOfSent(id: string): string | undefined {
    const task = this.#guarded(() => this.#store.get(id));
    return task?.from.seatId === this.#me().seatId ? task.text : undefined;
  }

  senders(): Sender[] {
    return this.#guarded(() => this.#held().flatMap((task) => (isOpen(task) ? task.from : []))) ?? [];
  }

  async sendLetter(dm: OutgoingDm): Promise<string | undefined> {
    const sending = this.#sending();
    const isPlain = !dm.outcome && !dm.expectReply && dm.answering && !asksForOutcome(dm.answering);
    if (!isPlain || this.#guarded(() => this.#held())) return sendLetter(dm, sending).finally(sending.changed);
    const { id, to, text, thread } = dm;
    return sending.mailbox.send({ route: { kind: "dm", to: to.id }, text, ...thread }, id).then(() => undefined);
  }

  async sendRequest(id: string, role: string, text: string, after?: string[]): Promise<string | undefined> {
    const sending = this.#sending();
    return handOn(id, { id: `@${role}`, name: `@${role}` }, text, sending, after).finally(sending.changed);
  }

  #applyNow(ids: readonly string[], event: TaskEvent): void {
    if (ids.length > 0) this.#storeNow(() => this.#store.change(() => ids.map((id) => this.#store.apply(id, event))));
  }

  /** Stores it at once, so that a task that has reached its cap is stopped before Pi's next request. */
  #storeNow(change: () => void): void {
    this.#unstored.push(change);
    this.#catchUp();
  }

  #catchUp(): void {
    clearImmediate(this.#due);
    this.#due = undefined;
    if (this.#isClosed) return;
    this.problem = undefined;
    const isFinishing = this.#guarded(() => this.#update());
    if (!this.problem) this.#reported = undefined;
    this.#store.announceSteps();
    this.#setFinishing(isFinishing ?? false);
  }

  /** Does whatever is due, going only by what is stored. Returns whether a finished task is still on its way out. */
  #update(): boolean {
    for (; this.#unstored[0]; this.#unstored.shift()) this.#unstored[0]();
    const [store, attachment, standing] = [this.#store, this.#attachment, this.#seat.standing()];
    if (!this.#hasEndedOldCheck && !attachment && this.#held().some(({ stage }) => stage.name === "checking"))
      inBackground(sweepCheck(this.#seat.checkMark), "Ending an earlier check failed", (text) => this.#warn(text));
    this.#hasEndedOldCheck = true;
    if (standing !== "present")
      releaseTasksOfRetired(store, this.#me(), standing === "deleted", attachment && this.#mailbox);
    const breakdown = standing === "present" ? this.#seat.breakdown() : undefined;
    if (breakdown) releaseTasksOfStopped(store, this.#me(), breakdown, attachment && this.#mailbox);
    if (standing !== "present" || breakdown || !attachment) return false;

    const context = this.#context();
    const { mailbox, claims } = context;
    if (!attachment.hasTakenBackStranded) takeBackStranded(context);
    attachment.hasTakenBackStranded = true;
    syncWithInbox(context, attachment.compared);
    removeReadAsides(context, attachment.shownAsides);
    const held = this.#held();
    claims.follow(context, held, () => this.changed());
    this.#inHand = held.filter((task) => isInHand(task, mailbox));
    this.takesRequests = this.#inHand.length === 0 && !context.worktree?.isHeld;
    this.#setFocus(inFocus(held, mailbox));
    if (this.takesRequests) offerStoredRequest(context);
    const hasMessage = nextMessage(context) !== undefined;
    if (hasMessage) attachment.outbox.wake();
    if (context.worktree) this.#gate.follow(held, context, context.worktree, this.#seat.isQuiet());
    else
      this.#checks
        .follow(held, context, (change) => this.#stored(attachment, change))
        ?.then(
          () => this.changed(),
          (error: unknown) => this.#attachment === attachment && this.#failed(error),
        );
    this.#stopwatch.runFor(
      this.#isWorking && context.timeLimitMs > 0 ? inFocus(held, mailbox).filter(awaitsOutcome) : [],
    );
    this.#usesSessions = usesSessions(context);
    if (this.#usesSessions) {
      dropStaleAsides(context);
      if (this.#seat.isQuiet() && wantsOtherSession(context)) this.#seat.changeSession();
    }
    if (mailbox.leaveOut.length > 0) this.#seat.leaveOut(mailbox.leaveOut);
    this.#seat.setInDoubt(this.isInDoubt);
    mailbox.offer();
    mailbox.peer.roomChanged();
    // A drain does not wait for a mesh that is out of reach. Its messages are sent at the seat's next start.
    const isRecording = (task: TaskRecord): boolean => task.stage.name === "recording" && !claims.isInDoubt(task);
    const isSending =
      mailbox.peer.problem === undefined && ((hasMessage && attachment.outbox.isEager) || held.some(isRecording));
    return isSending || context.worktree?.isLandingOwnWork === true || held.some((task) => this.#gate.isUnderWay(task));
  }

  #hearStep({ kind, state, text, seatId }: TaskStep, task: TaskRecord): void {
    const me = this.#me();
    const isAddressed = task.to.id === me.id;
    if ((seatId ?? task.from.seatId) === me.seatId || (isAddressed && !seatId && !task.from.seatId)) {
      const [byOperator, needsPerson] = [task.origin === "operator", outlookOf(task).kind === "needsPerson"];
      this.#seat.emit({
        type: "task.changed",
        data: { id: task.id, step: kind, state, text, byOperator, needsPerson },
      });
    }
    const mailbox = this.#attachment && this.#mailbox;
    const mail = mailbox?.inbox.held.get(task.id) ?? mailbox?.inbox.held.get(mailKeyOf(task));
    if (mail) this.#attachment?.compared.delete(mail);
    const isOffered = mail !== undefined || (kind === "gaveBack" && task.to.id === `@${mailbox?.profile.role}`);
    if (isAddressed || isOffered || [seatId, task.from.seatId].includes(me.seatId)) this.changed();
  }

  #setFocus(tasks: readonly TaskRecord[]): void {
    const ids = tasks.map(({ id }) => id);
    if (ids.join() === this.#focus.join()) return;
    this.#focus = ids;
    this.#seat.emit({ type: "task.focus", data: { ids } });
  }

  #setFinishing(isFinishing: boolean): void {
    if (isFinishing === this.#isFinishing) return;
    this.#isFinishing = isFinishing;
    this.#seat.setFinishing(isFinishing);
  }

  #dropAttachment(): void {
    this.#attachment?.closed.abort();
    this.#attachment?.outbox.stop();
    this.#attachment = undefined;
    this.#inHand = [];
    this.takesRequests = false;
  }

  #me(): Holder {
    return this.#seat.settings().me;
  }

  #held(): TaskRecord[] {
    return this.#store.heldBy(this.#me().seatId);
  }

  #context(): TaskContext {
    if (!this.#mailbox) throw new Error("The seat has not joined its mesh.");
    return { ...this.#seat.settings(), claims: this.#seat.claims, mailbox: this.#mailbox, store: this.#store };
  }

  #sending(): Sending {
    const attachment = this.#attachment;
    if (!attachment) throw new Error("The seat is stopping.");
    const stored: Sending["stored"] = (change) => this.#stored(attachment, change);
    return { ...this.#context(), outbox: attachment.outbox, stored, changed: () => this.changed() };
  }

  /** Runs a change as one transaction, and waits for as long as the store cannot take it. */
  async #stored<T>({ closed: { signal } }: Attachment, change: () => T): Promise<T> {
    for (; !signal.aborted; await pause(RETRY_MS, signal)) {
      const done = this.#guarded(() => ({ result: this.#store.change(change) }));
      if (done) return done.result;
    }
    throw new Error("The seat is stopping.");
  }

  #guarded<T>(work: () => T): T | undefined {
    try {
      return work();
    } catch (error) {
      this.#failed(error);
      return undefined;
    }
  }

  #failed(error: unknown): void {
    this.takesRequests = false;
    this.problem = `Its tasks wait, since they cannot be stored. ${describe(error)}`;
    if (this.problem !== this.#reported) this.#warn(this.problem);
    this.#reported = this.problem;
    clearTimeout(this.#retry);
    if (!this.#isClosed) this.#retry = setTimeout(() => this.#catchUp(), RETRY_MS).unref();
  }

  #warn(text: string): void {
    this.#seat.emit({ type: "warning", data: { text } });
  }
}

function mayConcernTask(mail: Mail): boolean {
  return mail.route.kind !== "channel" && (asksForOutcome(mail) || mail.replyTo !== undefined);
}
