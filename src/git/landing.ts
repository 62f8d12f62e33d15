import pLimit from "p-limit";
import { CannotStart, type Problem, problemOf } from "../api/errors.ts";
import { whenFree } from "../base/lock.ts";
import { pause } from "../base/time.ts";
import { markFor } from "../process/tree.ts";
import { findLanded, type Proposal, propose } from "./candidate.ts";
import { Gate } from "./gate.ts";
import { failing, LandingBranch } from "./landing-branch.ts";
import { Holds } from "./landing-holds.ts";
import { LineRunner, type Step } from "./landing-line.ts";
import { cannotStart, type LandingEvent, type LandingResult } from "./landing-machine.ts";
import { landingFile, StoredLanding } from "./landing-record.ts";
import { withProtectedFiles } from "./protect.ts";
import { findPushed, Pause, Remote, RemoteMoved, RemoteTrouble, requireRemote } from "./remote.ts";
import { inRepository } from "./repository.ts";
import { landedUpdates, markLanded } from "./work.ts";
import type { SeatContext, WorktreeContext } from "./worktree.ts";

export interface LandingRequest extends Proposal {
  id: string;
  /** A person has accepted its changes to protected files. */
  isAccepted: boolean;
  /** `mayMove` is going to say no, so nothing should be built on this work yet. */
  needsReview?: boolean;
  /** The commit that `mayMove` last said yes to, in a run whose end is not known. */
  intended: string | undefined;
  /** Awaited right before the branch moves. The caller stores the commit as `intended`, or says no. */
  mayMove: (commit: string) => Promise<boolean>;
}

const RETRY_MS = 2000;

/** What every caller waits before it asks again for work that could not land. It resolves at once if `signal` aborts. */
export function untilRetry(signal: AbortSignal): Promise<void> {
  return pause(RETRY_MS, signal);
}

/** One landing branch of one repository, shared by its seats. Whatever may move the branch runs in one queue. */
export class Landing {
  readonly #stored: StoredLanding;
  readonly #gate: Gate;
  readonly #branch: LandingBranch;
  readonly #remote: Remote;
  readonly #holds: Holds;
  readonly #mark: string;
  readonly #queue = pLimit(1);
  readonly #line = new LineRunner(this.#queue);
  readonly #closing = new AbortController();
  readonly #listeners = new Set<() => void>();
  #rechecking: Promise<void> | undefined;
  #lookingNow: Promise<void> | undefined;
  /** A retry is too soon for a remote, so each branch of work that is held gets its last answer for a while. */
  readonly #paused = new Map<string, { pause: Pause; result: LandingResult }>();

  constructor(file: string) {
    this.#stored = new StoredLanding(file, () => this.#listeners.forEach((listener) => listener()));
    this.#gate = new Gate(this.#stored);
    this.#remote = new Remote(this.#stored);
    this.#branch = new LandingBranch(this.#stored, this.#gate, this.#remote);
    this.#holds = new Holds(this.#stored, this.#gate, this.#branch, this.#remote);
    this.#mark = markFor(file);
  }

  /** The tip is red, or its check cannot start. */
  get notice(): Problem | undefined {
    const verdict = this.#stored.now.red?.verdict;
    if (verdict?.kind === "unstarted") return cannotStart(verdict);
    return verdict && failing("The check fails before any task has changed anything.", verdict);
  }

  /** Tasks must wait, and a person is needed. */
  get hold(): Problem | undefined {
    return this.#stored.now.hold?.problem;
  }

  /** Hears of each change of `notice` and `hold`. */
  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** Lets the branch follow the base, and gives the tip to build on. Only if there is something to do does it wait for other landings. */
  async follow(given: SeatContext, signal: AbortSignal): Promise<string> {
    const context = this.#own(given);
    const isNew = !this.#stored.now.seats.includes(context.seatId);
    if (context.worktree.push) await requireRemote(context);
    const disagreement = this.#remote.disagreement(context);
    if (isNew && disagreement) throw new CannotStart("worktree_failed", disagreement);
    if (isNew) await this.#inQueue(signal, () => this.#branch.join(context));
    const trouble = await this.#holds.fetch(context, AbortSignal.any([signal, this.#closing.signal]));
    const standing = await this.#branch.read(context);
    if (trouble && (isNew || !standing.tip)) throw CannotStart.of(trouble);
    if (trouble) this.#holds.holdForRemote(context, standing, trouble);
    if (trouble || disagreement) return standing.set || standing.tip;
    // What was committed on it while someone has it checked out is not checked yet.
    if (this.#branch.isSettled(context, standing)) return (standing.checkedOutIn && standing.set) || standing.tip;
    const { tip, set } = await this.#inQueue(signal, (stop) => this.#holds.settle(context, stop));
    return tip || set;
  }

  /** Rejects only if `signal` aborts, or the daemon closes. */
  async land(given: SeatContext, request: LandingRequest, signal: AbortSignal): Promise<LandingResult> {
    const context = this.#own(given);
    const { branch, isAccepted, needsReview = false, intended } = request;
    const paused = this.#paused.get(branch);
    if (paused && !paused.pause.isOver) return paused.result;
    const result = await this.#line.run(
      { window: this.#gate.windowOf(context), isAccepted, needsReview, intended },
      {
        perform: (step, stop) =>
          this.#perform(context, request, step, stop).catch((error: unknown): LandingEvent => {
            if (error === stop.reason || (stop.aborted && step.state.name !== "moving")) throw stop.reason;
            if (error instanceof RemoteMoved) return { type: "overtaken" };
            if (error instanceof RemoteTrouble) return { type: "turnedDown", problem: problemOf(error) };
            return { type: "troubled", problem: problemOf(error), isError: true };
          }),
        conclude: (ended) => this.#conclude(context, request, ended),
      },
      AbortSignal.any([signal, this.#closing.signal]),
    );
    if (result.kind !== "held" || !context.worktree.push) this.#paused.delete(branch);
    else this.#paused.set(branch, { pause: (paused?.pause ?? new Pause()).begin(), result });
    return result;
  }

  /** Checks the tip in the background, unless its verdict is known. It gives way to any landing. */
  examineTip(given: SeatContext): void {
    this.#holds.examine(this.#own(given), this.#closing.signal);
  }

  /** Lifts the hold if its cause is gone. It takes one call of git while nothing has changed, unless `isForced`. */
  recheck(given: SeatContext, { isForced = false } = {}): Promise<void> {
    const [own, { signal }] = [this.#own(given), this.#closing];
    const look = async (): Promise<void> => {
      if (isForced) this.#paused.clear();
      const wasHeld = this.hold !== undefined;
      const context = await this.#holds.dueFor(own, isForced, signal);
      if (context) await this.#inQueue(signal, (stop) => this.#holds.reconsider(context, stop));
      if (wasHeld && !this.hold) this.#paused.clear();
    };
    return (this.#rechecking ??= look().finally(() => (this.#rechecking = undefined)));
  }

  /** Brings `hold` up to date for a person who is about to be told of it, and who may have just removed its cause. */
  lookNow(given: SeatContext): Promise<void> {
    const look = async (): Promise<void> => {
      // A look that is under way may have begun before the cure.
      await Promise.allSettled([this.#rechecking]);
      this.#holds.endPauses();
      this.#paused.clear();
      if (this.hold) return this.recheck(given);
      const context = this.#own(given);
      const trouble = await this.#holds.fetch(context, this.#closing.signal);
      if (trouble) this.#holds.holdForRemote(context, await this.#branch.read(context), trouble);
    };
    return (this.#lookingNow ??= look().finally(() => (this.#lookingNow = undefined)));
  }

  noteFailure(given: SeatContext, id: string): Promise<void> {
    return this.#holds.noteFailure(this.#own(given), id);
  }

  /** The seat is purged. Says so if the branch has to be kept. */
  async leave(given: SeatContext, hasStarted: boolean): Promise<string | undefined> {
    const context = this.#own(given);
    this.#holds.seats.delete(context.seatId);
    await this.#holds.stopExamining();
    return this.#inQueue(this.#closing.signal, () => this.#branch.leave(context, hasStarted));
  }

  async close(): Promise<void> {
    this.#closing.abort();
    const queued = this.#queue(() => undefined);
    await Promise.allSettled([
      this.#holds.stopExamining(),
      this.#rechecking,
      this.#lookingNow,
      this.#line.untilEmpty(),
      queued,
    ]);
  }

  async #perform(
    context: SeatContext,
    request: LandingRequest,
    { state, intended }: Step,
    signal: AbortSignal,
  ): Promise<LandingEvent> {
    switch (state.name) {
      case "looking":
        return this.#look(context, request, intended, signal);
      case "merging":
        return propose(context, request, state.tip);
      case "checking":
        await this.#holds.stopExamining();
        return {
          type: "checked",
          verdict: await this.#gate.check(context, state.candidate.commit, request.branch, signal),
        };
      case "guarding": {
        const restored = await withProtectedFiles(inRepository(context), context, state.candidate);
        const verdict =
          restored && (await this.#gate.check(context, restored.commit, `${request.branch} restored`, signal));
        return { type: "guarded", weakened: restored && verdict?.kind !== "passed" ? restored.files : [] };
      }
      case "checkingTip": {
        // A task that changed nothing is shown the tip's failure, so that needs a fresh run and a file of its own.
        const how = state.failure
          ? { trustsRed: state.failure.kind === "failed" }
          : { trustsRed: false, subject: request.branch };
        return { type: "checked", verdict: await this.#holds.checkTip(context, state.tip, how, signal) };
      }
      case "asking":
        signal.throwIfAborted();
        return { type: "answered", mayMove: await request.mayMove(state.candidate.commit) };
      case "moving": {
        const { candidate } = state;
        await this.#branch.move(
          context,
          candidate,
          candidate.commit,
          `land ${request.id}`,
          signal,
          landedUpdates(request),
        );
        return { type: "moved" };
      }
    }
  }

  async #look(
    context: SeatContext,
    request: LandingRequest,
    intended: string | undefined,
    signal: AbortSignal,
  ): Promise<LandingEvent> {
    const trouble = await this.#holds.fetch(context, signal);
    const standing = await this.#branch.read(context);
    const hasLanded = intended && (await this.#branch.hasLanded(standing, intended));
    const landed = hasLanded ? intended : context.worktree.push && (await findPushed(standing, request.trailers));
    if (landed) {
      // Whoever hears that it has landed expects it on the branch here too.
      if (standing.tip !== standing.wanted && !standing.checkedOutIn) await this.#remote.mirror(context, standing);
      return findLanded(context, request, landed);
    }
    signal.throwIfAborted();
    if (trouble) {
      this.#holds.holdForRemote(context, standing, trouble);
      // Only the remote knows whether an intended commit has reached it.
      return { type: "troubled", problem: trouble, isError: intended !== undefined };
    }
    const tip = await this.#holds.tipFor(context, request.branch, standing, signal);
    return typeof tip === "string" ? { type: "looked", tip } : { type: "troubled", problem: tip };
  }

  async #conclude(context: SeatContext, request: LandingRequest, result: LandingResult): Promise<LandingResult> {
    try {
      if (result.kind === "unchanged") await markLanded(context, request);
      await this.#holds.noteResult(context, request.id, result);
      return result;
    } catch (error) {
      return { kind: "held", problem: problemOf(error), isError: true };
    }
  }

  /** A caller that aborts while it waits for its turn gets its answer at once. */
  #inQueue<T>(given: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const signal = AbortSignal.any([given, this.#closing.signal]);
    return whenFree(this.#queue, signal, () => work(signal));
  }

  /** Its git has a mark of its own, since the seat's processes are ended whenever its Pi is. */
  #own(given: SeatContext): SeatContext {
    const context = { ...given, mark: this.#mark, signal: undefined };
    this.#holds.seats.set(context.seatId, context);
    return context;
  }
}

/** The daemon's landing branches. */
export class Landings {
  readonly #all = new Map<string, Landing>();

  of(context: WorktreeContext): Landing {
    const file = landingFile(context);
    const landing = this.#all.get(file) ?? new Landing(file);
    this.#all.set(file, landing);
    return landing;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#all.values()].map((landing) => landing.close()));
  }
}
