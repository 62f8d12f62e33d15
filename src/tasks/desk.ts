import { DIALOG_TIMED_OUT } from "../api/dialog.ts";
import type { SeatEvent } from "../api/events.ts";
import type { Holder, TaskRecord, TaskStep } from "../api/task.ts";
import { inBackground } from "../base/errors.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import { type Check, sweepCheck, type Verdict } from "./check.ts";
import { Checker, roundOf } from "./checker.ts";
import type { Claims } from "./claims.ts";
import { noteCommits } from "./commits.ts";
import type { TaskHub } from "./hub.ts";
import { Keeper, problemWith, RETRY_MS } from "./keeper.ts";
import { mailKeyOf } from "./machine.ts";
import { outlookOf } from "./outlook.ts";
import type { TaskStore } from "./store.ts";
import { inFocus, isInHand, type Post } from "./task-mail.ts";
import { keepUp, leave, offerOrphan } from "./upkeep.ts";

const MAX_SAID_CHARS = 2000;

/** A seat as its desk sees it. */
export interface DeskSeat {
  me: () => Holder;
  mesh: () => string;
  /** `retired` and `deleted` are said only once no Pi of the seat's is left. */
  standing: () => "present" | "retired" | "deleted";
  maxTaskCost: () => number;
  hasCheck: () => boolean;
  check: () => Check;
  checkMark: string;
  isOperator: (principal: string) => boolean;
  /** Takes mail out of the session, and ends a turn that works on it. */
  leaveOut: (keys: string[]) => void;
  claims: Claims;
  /** Whether the turn works on a task that may have moved on, and so must wait. */
  doubt: (isInDoubt: boolean) => void;
  emit: (event: SeatEvent) => void;
}

/** One seat's tasks. It keeps nothing of its own that matters: the next desk finds it all in the store and the spool. */
export class TaskDesk {
  /** Why its tasks wait. */
  problem: string | undefined;
  readonly #hub: TaskHub;
  readonly #seat: DeskSeat;
  readonly #checker = new Checker();
  readonly #unlisten: () => void;
  /** Changes that nobody waits for, until the store has taken them. */
  readonly #unstored: ((store: TaskStore) => void)[] = [];
  #open: { mailbox: Mailbox; keeper: Keeper } | undefined;
  #focus: string[] = [];
  #inHand: TaskRecord[] = [];
  #reported: string | undefined;
  #due: NodeJS.Immediate | undefined;
  #retry: NodeJS.Timeout | undefined;
  #hasSwept = false;
  #isClosed = false;

  constructor(hub: TaskHub, seat: DeskSeat) {
    this.#hub = hub;
    this.#seat = seat;
    this.#unlisten = hub.listen((step, task) => this.#hearStep(step, task));
    this.#changed();
  }

  /** What a session that was cut off must hear before it carries on. */
  get aside(): string | undefined {
    this.#catchUp();
    return this.#open?.keeper.aside;
  }

  /** Asked before each paid request, since a host that wakes from sleep has had no time to notice anything. */
  get isInDoubt(): boolean {
    const { claims } = this.#seat;
    return claims.areInForce && this.#inHand.some((task) => claims.isInDoubt(task));
  }

  /** The tasks that the turn under way is about. */
  get focus(): string[] {
    if (this.#due) this.#catchUp();
    return this.#focus;
  }

  /** Has it look at everything again. */
  refresh(): void {
    this.#changed();
  }

  attach(mailbox: Mailbox): void {
    if (this.#open?.mailbox === mailbox) return;
    const getProblem = (): string | undefined => this.problem;
    const keeper = new Keeper({
      post: () => this.#post(mailbox),
      get problem() {
        return getProblem();
      },
      failed: (error) => this.#failed(error),
      changed: () => this.#changed(),
      warn: (text) => this.#warn(text),
      showing: (keys) => this.#showing(keys, mailbox),
    });
    this.#open?.keeper.close();
    this.#open = { mailbox, keeper };
    mailbox.tasks = keeper;
    this.#changed();
  }

  /** To be called before the mailbox closes, which a seat that retires needs for giving its requests back. */
  async detach(): Promise<void> {
    this.#catchUp();
    this.#open?.keeper.close();
    this.#open = undefined;
    this.#inHand = [];
    await this.#checker.stop();
  }

  hear({ type, data }: SeatEvent): void {
    const { seatId, name } = this.#seat.me();
    if (type === "seat.state" && data.state === "retired") this.#catchUp();
    // A restart may have changed the command.
    if (type === "seat.state" && this.#checker.isRunning) this.#changed();
    if (type === "dialog.closed" && data.how === DIALOG_TIMED_OUT)
      this.#store((store) => store.addMissedDialog(data.id, seatId, name, data.question));
    if (type === "worktree.commits") this.#store((store) => noteCommits(store, seatId, data));
    if (type !== "cost.spent" && type !== "turn.reply") return;
    if (this.#due) this.#catchUp();
    const [ids, capUsd] = [this.#focus, this.#seat.maxTaskCost()];
    const event =
      type === "turn.reply"
        ? ({ type: "said", seatId, text: data.text.slice(-MAX_SAID_CHARS).toWellFormed() } as const)
        : ({ type: "spent", seatId, usd: data.usd / ids.length, capUsd } as const);

    if (ids.length > 0) this.#store((store) => store.change(() => ids.map((id) => store.apply(id, event))));
  }

  close(): void {
    this.#catchUp();
    this.#isClosed = true;
    this.#unlisten();
    clearTimeout(this.#retry);
  }

  /** At once, so that a task that has reached its cap is stopped before Pi's next request. */
  #store(change: (store: TaskStore) => void): void {
    this.#unstored.push(change);
    this.#catchUp();
  }

  #changed(): void {
    this.#due ??= setImmediate(() => this.#catchUp());
  }

  #catchUp(): void {
    clearImmediate(this.#due);
    this.#due = undefined;
    if (this.#isClosed) return;
    try {
      this.problem = undefined;
      this.#work();
      if (!this.problem) this.#reported = undefined;
    } catch (error) {
      this.#failed(error);
    }
    this.#hub.tell();
  }

  #work(): void {
    const hub = this.#hub;
    const [me, standing] = [this.#seat.me(), this.#seat.standing()];
    for (; this.#unstored[0]; this.#unstored.shift()) this.#unstored[0](hub.store);
    const post = this.#open && this.#post(this.#open.mailbox);
    if (post && standing === "present") keepUp(post);
    const store = hub.store;
    if (!this.#hasSwept && store?.heldBy(me.seatId).some(({ stage }) => stage.name === "checking") && !post)
      inBackground(sweepCheck(this.#seat.checkMark), "Ending an earlier check failed", (text) => this.#warn(text));
    this.#hasSwept = true;
    if (standing !== "present") return store && leave(store, me, standing === "deleted", post);
    if (!post || !this.#open) return;

    const { mailbox, keeper } = this.#open;
    const held = store?.heldBy(me.seatId) ?? [];
    keeper.follow(held);
    post.claims.follow(post, held, () => this.#changed());
    this.#inHand = held.filter((task) => isInHand(task, mailbox));
    this.#setFocus(inFocus(held, mailbox));
    if (keeper.takesRequests) offerOrphan(post);
    keeper.outbox.wake();
    this.#runCheck(held, post, keeper);
    if (mailbox.leaveOut.length > 0) this.#seat.leaveOut(mailbox.leaveOut);
    this.#seat.doubt(this.isInDoubt);
    mailbox.offer();
    mailbox.peer.roomChanged();
  }

  #runCheck(held: readonly TaskRecord[], { mailbox, me, hub, hasCheck }: Post, keeper: Keeper): void {
    const awaiting = held.filter(({ stage }) => stage.name === "checking");
    this.#checker.keepOnly(awaiting, () => (hasCheck ? this.#seat.check().command : undefined));
    const task = awaiting.find(({ unread }) => unread.length === 0);
    // The agent's own edits would spoil the check.
    if (!task || this.#checker.isRunning || inFocus(held, mailbox).length > 0) return;
    const conclude = (command: string, verdict: Verdict): Promise<unknown> =>
      keeper.stored(() => {
        if (roundOf(hub.store.get(task.id) ?? task) !== roundOf(task)) return;
        hub.store.apply(task.id, { type: "checked", seatId: me.seatId, command, ...verdict });
      });
    // A person may have taken the check away since.
    const check = hasCheck ? this.#seat.check() : undefined;
    const over = check
      ? this.#checker.start(task, check, (verdict) => conclude(check.command, verdict))
      : conclude("(none)", { passed: true, output: "" });
    over.then(
      () => this.#changed(),
      (error: unknown) => this.#open?.keeper === keeper && this.#failed(error),
    );
  }

  #hearStep({ kind, state, text, seatId }: TaskStep, task: TaskRecord): void {
    const me = this.#seat.me();
    const isAddressed = task.to.id === me.id;
    if ((seatId ?? task.from.seatId) === me.seatId || (isAddressed && !seatId && !task.from.seatId)) {
      const [byOperator, needsPerson] = [task.origin === "operator", outlookOf(task).kind === "needsPerson"];
      this.#seat.emit({
        type: "task.changed",
        data: { id: task.id, step: kind, state, text, byOperator, needsPerson },
      });
    }
    const mailbox = this.#open?.mailbox;
    const isOffered =
      kind === "gaveBack" ? task.to.id === `@${mailbox?.profile.role}` : mailbox?.inbox.held.has(mailKeyOf(task));
    if (isAddressed || isOffered || [seatId, task.from.seatId].includes(me.seatId)) this.#changed();
  }

  #showing(keys: string[], mailbox: Mailbox): void {
    const held = this.#hub.store.heldBy(this.#seat.me().seatId) ?? [];
    this.#setFocus(held.filter(({ unread }) => unread.some((key) => keys.includes(key) || mailbox.inFlight.has(key))));
    this.#hub.tell();
  }

  #setFocus(tasks: readonly TaskRecord[]): void {
    const ids = tasks.map(({ id }) => id);
    if (ids.join() === this.#focus.join()) return;
    this.#focus = ids;
    this.#seat.emit({ type: "task.focus", data: { ids } });
  }

  #post(mailbox: Mailbox): Post {
    const { me, mesh, hasCheck, isOperator, claims } = this.#seat;
    return { me: me(), mesh: mesh(), hasCheck: hasCheck(), isOperator, claims, mailbox, hub: this.#hub };
  }

  #failed(error: unknown): void {
    this.problem = problemWith(error);
    if (this.problem !== this.#reported) this.#warn(this.problem);
    this.#reported = this.problem;
    this.#retryLater();
  }

  #retryLater(): void {
    clearTimeout(this.#retry);
    if (!this.#isClosed) this.#retry = setTimeout(() => this.#catchUp(), RETRY_MS).unref();
  }

  #warn(text: string): void {
    this.#seat.emit({ type: "warning", data: { text } });
  }
}
