import { randomUUID } from "node:crypto";
import { Problem } from "../api/errors.ts";
import { saidIn, type SeatEvent } from "../api/events.ts";
import { DIALOG_TIMED_OUT } from "../api/pi-link.ts";
import { OpenSession } from "../api/seat-record.ts";
import { eachAmount } from "../api/spent.ts";
import { hasClaim, type Holder, isOpen, type Owed, type TaskRecord, type TaskStep } from "../api/task.ts";
import { describe, inBackground } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import { label } from "../mail/batch.ts";
import type { Change } from "../mail/inbox.ts";
import type { Arrival } from "../mail/intake.ts";
import { asksForOutcome, type Mail, type TurnMoment } from "../mail/mail.ts";
import type { Mailbox } from "../mail/mailbox.ts";
import type { OutgoingDm, TaskHooks } from "../mail/task-hooks.ts";
import type { Sender } from "../mesh/envelope.ts";
import { type Check, CheckRunner, sweepCheck } from "../process/check.ts";
import { keepMaskedPost } from "../store/operator.ts";
import type { OutboxSender } from "../store/outbox.ts";
import { GateRunner } from "./gate.ts";
import { begin, deferred, screen } from "./intake.ts";
import { isUndecided, type TaskEvent } from "./machine/machine.ts";
import { mailKeyOf } from "./machine/transitions.ts";
import { outlookOf } from "./outlook.ts";
import { handOn, nextMessage, openOutbox, type Sending, sendLetter } from "./sending.ts";
import { mailForElsewhere, mailToTurnTo, sessionFor, sessionOf, usesSessions } from "./sessions.ts";
import { Stopwatch } from "./stopwatch.ts";
import type { TaskStore } from "./store.ts";
import { type Claims, inFocus, isInHand, type TaskContext, taskIdOf } from "./task-mail.ts";
import { type Breakdown, giveUpWork, keepUp, leave, moveOn, offerOrphan, takeBackStranded } from "./upkeep.ts";

const RETRY_MS = 500;
const MAX_SAID_CHARS = 2000;

/** What the service needs of its seat. */
export interface TaskSeat {
  /** How the seat is set up at this moment. */
  settings: () => Omit<TaskContext, "mailbox" | "store" | "claims">;
  /** `retired` and `deleted` are said only once no Pi of the seat's is left. */
  standing: () => "present" | "retired" | "deleted";
  breakdown: () => Breakdown | undefined;
  /** Ends its Pi if that is idle, so that the next can open another session. */
  changeSession: () => void;
  /** Whether its agent is doing nothing, so that a check sees the files as the agent left them. */
  isQuiet: () => boolean;
  check: () => Check | undefined;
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
  reviewed: WeakSet<Mail>;
  /** The asides that have been shown, each with a key of the batch that it came with. */
  shownWith: Map<string, string>;
  hasReturned: boolean;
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
  readonly #checks = new CheckRunner();
  readonly #gate = new GateRunner(() => this.changed());
  readonly #stopwatch: Stopwatch;
  #isWorking = false;
  readonly #unlisten: (() => void)[];
  /** Changes that nobody waits for, until the store has taken them. */
  readonly #unstored: (() => void)[] = [];
  /** The latest one. It goes on asking while it closes, after it has been detached. */
  #mailbox: Mailbox | undefined;
  #attachment: Attachment | undefined;
  #focus: string[] = [];
  #inHand: TaskRecord[] = [];
  #isFinishing = false;
  #usesSessions = false;
  #reported: string | undefined;
  #due: NodeJS.Immediate | undefined;
  #retry: NodeJS.Timeout | undefined;
  #hasSwept = false;
  #isClosed = false;

  constructor(store: TaskStore, seat: TaskSeat) {
    this.#store = store;
    this.#seat = seat;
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

  /** What a session that was cut off must hear before it carries on. */
  get aside(): string | undefined {
    this.#catchUp();
    return this.#guarded(() => this.#asides().map(lineOf).join("\n")) || undefined;
  }

  /** Why a finished task cannot land for now. */
  get heldAtGate(): Problem | undefined {
    return this.#gate.problem;
  }

  /** Asked before each paid request, since a host that wakes from sleep has had no time to notice anything. */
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
    const context = this.#context();
    if (!usesSessions(context)) return {};
    const unkept = this.#unkeptElsewhere(context);
    if (unkept) return sessionOf(unkept, context);
    const mail = mailToTurnTo(context, new Set(deferred(context)));
    return mail && sessionFor(mail, context);
  }

  /** A task from before its seat had task sessions goes on where it was begun, but on a branch of its own. */
  sessionOfOlderTask(): OpenSession | undefined {
    const older = this.#held().filter(
      (task) => isOpen(task) && task.sessionKey === undefined && task.branch === undefined,
    );
    const task = older.find(({ unread, stage }) => unread.length > 0 || stage.name === "checking") ?? older.at(-1);
    return task && sessionOf(task, this.#seat.settings());
  }

  /** Has the model of the open session told this when it next works. */
  tell(text: string): void {
    const { me, open } = this.#seat.settings();
    this.#store.owe({ id: randomUUID(), kind: "aside", seatId: me.seatId, taskId: open.taskId ?? "", text });
  }

  attach(mailbox: Mailbox): void {
    if (this.#attachment && this.#mailbox === mailbox) return;
    this.#letGo();
    this.#mailbox = mailbox;
    const [changed, warn] = [(): void => this.changed(), (text: string): void => this.#warn(text)];
    const outbox = openOutbox(() => this.#context(), changed, warn);
    const closed = new AbortController();
    this.#attachment = { outbox, closed, reviewed: new WeakSet(), shownWith: new Map(), hasReturned: false };
    mailbox.tasks = this;
    this.changed();
  }

  /** To be called before the mailbox closes, which a seat that retires needs for giving its requests back. */
  async detach(): Promise<void> {
    this.#catchUp();
    this.#letGo();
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
      // Mail waits for the verdict, but a person's prompt does not. The check runs afresh after that turn.
      if (this.#checks.isRunning) void this.#checks.stop();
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
      this.#store.change(() => moveOn(tasks, context));
      this.finishing();
    });
  }

  /** Keeps a drain from ending the seat before the next update has found what is now due. */
  finishing(): void {
    this.#setFinishing(true);
    this.changed();
  }

  screen(arrival: Arrival): Arrival | Change[] {
    // A copy that is left alone comes again.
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
    const shownWith = this.#attachment?.shownWith;
    if (this.problem || !shownWith) return [];
    return this.#guarded(() => {
      const context = this.#context();
      const lines = begin(mails, context);
      if (!lines) return undefined;
      const asides = this.#asides().filter(({ id }) => !shownWith.has(id));
      for (const { id } of asides) shownWith.set(id, mails[0]?.key ?? "");
      const inFlight = new Set([...context.mailbox.inFlight, ...mails.map(({ key }) => key)]);
      this.#setFocus(inFocus(this.#held(), { inFlight }));
      this.#store.tell();
      this.changed();
      return [...asides.map(lineOf), ...lines];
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

  async sendLetter(letter: OutgoingDm): Promise<string | undefined> {
    const sending = this.#sending();
    const isPlain = !letter.outcome && !letter.expectReply && letter.answering && !asksForOutcome(letter.answering);
    if (!isPlain || this.#guarded(() => this.#held())) return sendLetter(letter, sending).finally(sending.changed);
    const { id, to, text, thread } = letter;
    return sending.mailbox.send({ route: { kind: "dm", to: to.id }, text, ...thread }, id).then(() => undefined);
  }

  async sendRequest(id: string, role: string, text: string, after?: string[]): Promise<string | undefined> {
    const sending = this.#sending();
    return handOn(id, { id: `@${role}`, name: `@${role}` }, text, sending, after).finally(sending.changed);
  }

  #applyNow(ids: readonly string[], event: TaskEvent): void {
    if (ids.length > 0) this.#storeNow(() => this.#store.change(() => ids.map((id) => this.#store.apply(id, event))));
  }

  /** At once, so that a task that has reached its cap is stopped before Pi's next request. */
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
    this.#store.tell();
    this.#setFinishing(isFinishing ?? false);
  }

  /** Does whatever is due, going only by what is stored. Returns whether a finished task is still on its way out. */
  #update(): boolean {
    for (; this.#unstored[0]; this.#unstored.shift()) this.#unstored[0]();
    const [store, attachment, standing] = [this.#store, this.#attachment, this.#seat.standing()];
    if (!this.#hasSwept && !attachment && this.#held().some(({ stage }) => stage.name === "checking"))
      inBackground(sweepCheck(this.#seat.checkMark), "Ending an earlier check failed", (text) => this.#warn(text));
    this.#hasSwept = true;
    if (standing !== "present") leave(store, this.#me(), standing === "deleted", attachment && this.#mailbox);
    const breakdown = standing === "present" ? this.#seat.breakdown() : undefined;
    if (breakdown) giveUpWork(store, this.#me(), breakdown, attachment && this.#mailbox);
    if (standing !== "present" || breakdown || !attachment) return false;

    const context = this.#context();
    const { mailbox, claims } = context;
    if (!attachment.hasReturned) takeBackStranded(context);
    attachment.hasReturned = true;
    keepUp(context, attachment.reviewed);
    for (const [id, key] of attachment.shownWith) {
      if (mailbox.inbox.finished.get(key)) store.settle({ id });
      if (!mailbox.inFlight.has(key)) attachment.shownWith.delete(id);
    }
    const held = this.#held();
    claims.follow(context, held, () => this.changed());
    this.#inHand = held.filter((task) => isInHand(task, mailbox));
    this.takesRequests = this.#inHand.length === 0 && !context.worktree?.isHeld;
    this.#setFocus(inFocus(held, mailbox));
    if (this.takesRequests) offerOrphan(context);
    const hasMessage = nextMessage(context) !== undefined;
    if (hasMessage) attachment.outbox.wake();
    if (context.worktree) this.#gate.follow(held, context, context.worktree, this.#seat.isQuiet());
    else this.#runCheck(held, attachment);
    this.#stopwatch.runFor(
      this.#isWorking && context.timeLimitMs > 0 ? inFocus(held, mailbox).filter(isUndecided) : [],
    );
    this.#usesSessions = usesSessions(context);
    if (this.#usesSessions) this.#turnToOtherSession(context);
    if (mailbox.leaveOut.length > 0) this.#seat.leaveOut(mailbox.leaveOut);
    this.#seat.setInDoubt(this.isInDoubt);
    mailbox.offer();
    mailbox.peer.roomChanged();
    // A mesh that is away holds no drain up. What is owed to it waits for the seat's next start.
    const isRecording = (task: TaskRecord): boolean => task.stage.name === "recording" && !claims.isInDoubt(task);
    const isSending =
      mailbox.peer.problem === undefined && ((hasMessage && attachment.outbox.isEager) || held.some(isRecording));
    return isSending || context.worktree?.isLandingOwnWork === true || held.some((task) => this.#gate.isUnderWay(task));
  }

  #turnToOtherSession(context: TaskContext): void {
    const { store, me, open } = context;
    // Nothing more is said in the session of a task that is no longer this seat's to do.
    for (const aside of store
      .owedBy(me.seatId)
      .filter(({ kind, taskId }) => kind === "aside" && taskId !== open.taskId)) {
      const task = store.get(aside.taskId);
      if (task?.sessionKey !== undefined && !(isOpen(task) && task.holder?.seatId === me.seatId)) store.settle(aside);
    }
    if (!this.#seat.isQuiet() || context.mailbox.inFlight.size > 0) return;
    if (this.#unkeptElsewhere(context) ?? mailToTurnTo(context, new Set(deferred(context)))) this.#seat.changeSession();
  }

  /** A task whose work is due at the gate, and is not in the worktree. */
  #unkeptElsewhere({ worktree, open }: TaskContext): TaskRecord | undefined {
    return worktree && this.#held().find(({ id, stage }) => stage.name === "checking" && id !== open.taskId);
  }

  #runCheck(held: readonly TaskRecord[], attachment: Attachment): void {
    const due = held.filter(({ stage }) => stage.name === "checking");
    const [task] = due;
    const check = task && this.#seat.check();
    this.#checks.keepOnly(due.map(roundOf), check?.command);
    if (!task || this.#checks.isRunning || !this.#seat.isQuiet()) return;
    const conclude = (verdict: { command: string; passed: boolean; output: string; file?: string }): Promise<unknown> =>
      this.#stored(attachment, () => {
        if (roundOf(this.#store.get(task.id) ?? task) !== roundOf(task)) return;
        this.#store.apply(task.id, { type: "checked", seatId: this.#me().seatId, ...verdict });
      });
    // A person may have taken the check away since.
    const over = check
      ? this.#checks.start(roundOf(task), check, (verdict) =>
          conclude({ ...verdict, command: check.command, file: check.outputFile }),
        )
      : conclude({ command: "(none)", passed: true, output: "" });
    over.then(
      () => this.changed(),
      (error: unknown) => this.#attachment === attachment && this.#failed(error),
    );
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
    if (mail) this.#attachment?.reviewed.delete(mail);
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

  #letGo(): void {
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

  #asides(): Owed[] {
    const { me, open } = this.#seat.settings();
    const isForThisSession = ({ taskId }: Owed): boolean =>
      taskId === open.taskId || (open.key === undefined && this.#store.get(taskId)?.sessionKey === undefined);
    return this.#store.owedBy(me.seatId).filter((owed) => owed.kind === "aside" && isForThisSession(owed));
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

/** Each `done` of a task is checked by itself. */
function roundOf({ id, lastMessageId }: TaskRecord): string {
  return `${id} ${lastMessageId}`;
}

function mayConcernTask(mail: Mail): boolean {
  return mail.route.kind !== "channel" && (asksForOutcome(mail) || mail.replyTo !== undefined);
}

/** An aside holds a peer's name and id, which must not start a line of their own. */
function lineOf({ text }: Owed): string {
  return text.split(/\s+/).map(label).join(" ");
}
