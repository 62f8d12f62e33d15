import pLimit from "p-limit";
import { CannotStart, type Problem, problemOf } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { runningTime } from "../base/time.ts";
import { whenFree } from "../base/lock.ts";
import { markFor } from "../process/tree.ts";
import { checkKey, Gate } from "./gate.ts";
import { dropBranch } from "./keep.ts";
import { type Proposal, findLanded, propose } from "./candidate.ts";
import { checkedOut, failing, isAsHeld, isPersons, LandingBranch } from "./landing-branch.ts";
import {
  cannotStart,
  type Checked,
  type LandingEvent,
  type LandingResult,
  type LandingState,
  nextLanding,
  startLanding,
} from "./landing-machine.ts";
import { type Hold, landingFile, type Standing, StoredLanding } from "./landing-record.ts";
import { withProtectedFiles } from "./protect.ts";
import { findPushed, Pause, Remote, RemoteMoved, RemoteTrouble, requireRemote } from "./remote.ts";
import { distinct, inRepository } from "./repository.ts";
import { markLanded, ownBranchOf } from "./work.ts";
import type { SeatContext, WorktreeContext } from "./worktree.ts";

export interface LandingRequest extends Proposal {
  id: string;
  /** A person has accepted its changes to protected files. */
  isAccepted: boolean;
  /** The commit that `mayMove` last said yes to, in a run whose end is not known. */
  intended: string | undefined;
  /** Awaited right before the branch moves. The caller stores the commit as `intended`, or says no. */
  mayMove: (commit: string) => Promise<boolean>;
}

export const MAX_FAILED_CHECKS = 3;
const MAX_TASKS_FAILED_ON_RED = 2;
// What keeps a check from starting lies outside the repository, so no change of a branch tells that it is cured.
const RESTART_CHECK_MS = 60_000;

/** One landing branch of one repository, shared by its seats. Whatever may move the branch runs in one queue. */
export class Landing {
  readonly #stored: StoredLanding;
  readonly #gate: Gate;
  readonly #branch: LandingBranch;
  readonly #remote: Remote;
  readonly #mark: string;
  readonly #queue = pLimit(1);
  readonly #closing = new AbortController();
  readonly #listeners = new Set<() => void>();
  /** Each seat as it was last seen. */
  readonly #contexts = new Map<string, SeatContext>();
  #examination: { stop: AbortController; over: Promise<void> } | undefined;
  #rechecking: Promise<void> | undefined;
  #heldAt = -Infinity;
  /** Callers ask again every few seconds, which is too often for a remote. These are for a hold, and for each held branch. */
  #fetchPause = new Pause();
  readonly #paused = new Map<string, { pause: Pause; result: LandingResult }>();

  constructor(file: string) {
    this.#stored = new StoredLanding(file, () => this.#listeners.forEach((listener) => listener()));
    this.#gate = new Gate(this.#stored);
    this.#remote = new Remote(this.#stored);
    this.#branch = new LandingBranch(this.#stored, this.#gate, this.#remote);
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
    const trouble = await this.#fetch(context, AbortSignal.any([signal, this.#closing.signal]));
    const standing = await this.#branch.read(context);
    if (trouble && (isNew || !standing.tip)) throw CannotStart.of(trouble);
    if (trouble) this.#holdForRemote(context, standing, trouble);
    if (trouble || disagreement) return standing.set || standing.tip;
    // What was committed on it while someone has it checked out is not checked yet.
    if (this.#branch.isSettled(context, standing)) return (standing.checkedOutIn && standing.set) || standing.tip;
    return (await this.#inQueue(signal, (stop) => this.#settle(context, stop))).tip;
  }

  /** Rejects only if `signal` aborts, or the daemon closes. */
  land(given: SeatContext, request: LandingRequest, signal: AbortSignal): Promise<LandingResult> {
    const context = this.#own(given);
    const paused = this.#paused.get(request.branch);
    if (paused && !paused.pause.isOver) return Promise.resolve(paused.result);
    return this.#inQueue(signal, async (stop) => {
      let machine = startLanding(request.intended, request.isAccepted);
      while (machine.state.name !== "ended") {
        const event = await this.#perform(context, request, machine.state, stop).catch(
          (error: unknown): LandingEvent => {
            if (error === stop.reason || (stop.aborted && machine.state.name !== "moving")) throw stop.reason;
            if (error instanceof RemoteMoved) return { type: "overtaken" };
            if (error instanceof RemoteTrouble) return { type: "turnedDown", problem: problemOf(error) };
            return { type: "troubled", problem: problemOf(error), isError: true };
          },
        );
        machine = nextLanding(machine, event);
      }
      const result = await this.#conclude(context, request, machine.state.result);
      this.#paused.delete(request.branch);
      if (result.kind === "held" && context.worktree.push) {
        this.#paused.set(request.branch, { pause: (paused?.pause ?? new Pause()).begin(), result });
      }
      return result;
    });
  }

  /** Whether an `intended` commit has landed, for a task that must not land any more. It throws if git cannot tell. */
  hasLanded(given: SeatContext, commit: string): Promise<boolean> {
    const context = this.#own(given);
    return this.#inQueue(this.#closing.signal, async (stop) => {
      if (context.worktree.push) await this.#remote.fetch(context, stop);
      return this.#branch.hasLanded(await this.#branch.read(context), commit);
    });
  }

  /** Checks the tip in the background, unless its verdict is known. It gives way to any landing. */
  examineTip(given: SeatContext): void {
    if (this.#examination || given.spec.verify === undefined) return;
    const [context, stop] = [this.#own(given), new AbortController()];
    const signal = AbortSignal.any([stop.signal, this.#closing.signal]);
    const examine = async (): Promise<void> => {
      const { tip } = await this.#branch.read(context);
      if (tip) await this.#checkTip(context, tip, { trustsRed: true }, signal);
    };
    const over = examine()
      .catch((error: unknown) =>
        signal.aborted ? undefined : context.tell(`The tip could not be checked: ${describe(error)}`),
      )
      .finally(() => (this.#examination = undefined));
    this.#examination = { stop, over };
  }

  /** Lifts the hold if its cause is gone. It takes one call of git while nothing has changed, unless `isForced`. */
  recheck(given: SeatContext, { isForced = false } = {}): Promise<void> {
    const own = this.#own(given);
    const look = async (): Promise<void> => {
      const { hold } = this.#stored.now;
      if (isForced) this.#paused.clear();
      if (!hold) return;
      const context = (own.isInService(hold.seatId) && this.#contexts.get(hold.seatId)) || own;
      // What cures a hold may happen on the remote.
      if (context.worktree.push && hold.cause !== "checkedOut") {
        if (!isForced && !this.#fetchPause.isOver) return;
        this.#fetchPause.begin();
        const trouble = await this.#fetch(context, this.#closing.signal);
        if (trouble) return this.#holdForRemote(context, await this.#branch.read(context), trouble);
      }
      const standing = await this.#branch.read(context);
      const isDue =
        hold.cause === "remote" ||
        (hold.cause !== "checkedOut" && standing.tip !== standing.wanted) ||
        (hold.cause === "unstarted" && runningTime() > this.#heldAt + RESTART_CHECK_MS);
      const isSame = hold.cause === "checkedOut" ? standing.checkedOutIn !== "" : isAsHeld(hold, context, standing);
      if (!isSame || isDue || isForced)
        await this.#inQueue(this.#closing.signal, (stop) => this.#reconsider(context, stop));
      if (!this.#stored.now.hold) this.#paused.clear();
    };
    return (this.#rechecking ??= look().finally(() => (this.#rechecking = undefined)));
  }

  /** For a task that has ended as failed before its last check, as when its agent gave up. It counts if it met a red tip. */
  async noteFailure(context: SeatContext, id: string): Promise<void> {
    if (this.#stored.now.red?.failures.includes(id)) await this.#countOnRed(this.#own(context), id, MAX_FAILED_CHECKS);
  }

  /** Removes a branch of work once it has landed or held nothing. One with commits or edits that have not landed stays. */
  async drop(context: SeatContext, branch: string): Promise<void> {
    await dropBranch({ ...context, mark: this.#mark }, branch);
  }

  /** The seat is purged. Says so if the branch has to be kept. */
  leave(given: SeatContext, hasStarted: boolean): Promise<string | undefined> {
    const context = this.#own(given);
    this.#contexts.delete(context.seatId);
    this.#examination?.stop.abort();
    return this.#inQueue(this.#closing.signal, () => this.#branch.leave(context, hasStarted));
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.allSettled([this.#examination?.over, this.#rechecking, this.#queue(() => undefined)]);
  }

  async #perform(
    context: SeatContext,
    request: LandingRequest,
    state: Exclude<LandingState, { name: "ended" }>,
    signal: AbortSignal,
  ): Promise<LandingEvent> {
    switch (state.name) {
      case "merging":
        return this.#merge(context, request, state.intended, signal);
      case "checking":
        this.#examination?.stop.abort();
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
        return { type: "checked", verdict: await this.#checkTip(context, state.tip, how, signal) };
      }
      case "asking":
        signal.throwIfAborted();
        return { type: "answered", mayMove: await request.mayMove(state.candidate.commit) };
      case "moving":
        await this.#branch.move(context, state.candidate, state.candidate.commit, `land ${request.id}`, signal);
        await markLanded(context, request);
        return { type: "moved" };
    }
  }

  async #merge(
    context: SeatContext,
    request: LandingRequest,
    intended: string | undefined,
    signal: AbortSignal,
  ): Promise<LandingEvent> {
    const trouble = await this.#fetch(context, signal);
    let standing = await this.#branch.read(context);
    const hasLanded = intended && (await this.#branch.hasLanded(standing, intended));
    const landed = hasLanded ? intended : context.worktree.push && (await findPushed(standing, request.trailers));
    if (landed) {
      // Whoever hears that it has landed expects it on the branch here too.
      if (standing.tip !== standing.wanted && !standing.checkedOutIn) await this.#remote.mirror(context, standing);
      return findLanded(context, request, landed);
    }
    signal.throwIfAborted();
    if (trouble) {
      this.#holdForRemote(context, standing, trouble);
      return { type: "troubled", problem: trouble };
    }
    const disagreement = this.#remote.disagreement(context);
    if (disagreement) return { type: "troubled", problem: { code: "worktree_failed", message: disagreement } };
    if (standing.checkedOutIn) {
      const problem = checkedOut(context, standing.checkedOutIn);
      if (isPersons(context, standing.checkedOutIn)) this.#setHold(context, standing, { cause: "checkedOut", problem });
      return { type: "troubled", problem };
    }
    const isCurrent = standing.tip !== "" && standing.tip === standing.set && standing.tip === standing.wanted;
    if (!isCurrent || this.#stored.now.hold?.cause === "remote") standing = await this.#settle(context, signal);
    const { hold } = this.#stored.now;
    if (standing.tip !== standing.wanted && hold) return { type: "troubled", problem: hold.problem };
    // What a person has asked of a seat directly may be the very cure for a red tip.
    const mustWait =
      hold?.cause === "moved" || (hold?.cause === "red" && request.branch !== ownBranchOf(context.spec.name));
    if (mustWait && isAsHeld(hold, context, standing)) return { type: "troubled", problem: hold.problem };
    return propose(context, request, standing.tip);
  }

  async #conclude(context: SeatContext, request: LandingRequest, result: LandingResult): Promise<LandingResult> {
    const { hold, red } = this.#stored.now;
    try {
      if (result.kind === "unchanged") await markLanded(context, request);
      if (result.kind === "landed" && hold && hold.cause !== "base" && !red) this.#stored.update({ hold: undefined });
      if (result.kind === "failed" && result.isTipRed) await this.#countOnRed(context, request.id, 1);
      if (result.kind === "held" && !hold && red?.verdict.kind === "unstarted")
        this.#setHold(context, await this.#branch.read(context), {
          cause: "unstarted",
          problem: cannotStart(red.verdict),
        });
      return result;
    } catch (error) {
      return { kind: "held", problem: problemOf(error), isError: true };
    }
  }

  async #countOnRed(context: SeatContext, id: string, checks: number): Promise<void> {
    const { red } = this.#stored.now;
    if (!red) return;
    const failures = [...red.failures, ...Array.from({ length: checks }, () => id)];
    this.#stored.update({ red: { ...red, failures } });
    const hasFailed = (task: string): boolean => failures.filter((each) => each === task).length >= MAX_FAILED_CHECKS;
    if (distinct(failures).filter(hasFailed).length >= MAX_TASKS_FAILED_ON_RED)
      this.#setHold(context, await this.#branch.read(context), holdForTip(context, { ...red.verdict, kind: "failed" }));
  }

  async #checkTip(
    context: SeatContext,
    tip: string,
    how: { trustsRed: boolean; subject?: string },
    signal: AbortSignal,
  ): Promise<Checked> {
    const [key, { red }] = [checkKey(context), this.#stored.now];
    const known = red?.tip === tip && red.key === key ? red : undefined;
    if (known && how.trustsRed) return known.verdict;
    const verdict = await this.#gate.check(context, tip, how.subject ?? context.branch, signal);
    if (verdict.kind === "passed") {
      if (red && context.spec.verify !== undefined) this.#stored.update({ red: undefined });
    } else if ((await this.#branch.read(context)).tip === tip) {
      this.#stored.update({ red: { tip, key, verdict, failures: known?.failures ?? [] } });
    }
    return verdict;
  }

  /** Runs in the queue. A seat without a check of its own borrows one, so that the base is not merged unchecked. */
  async #settle(given: SeatContext, signal: AbortSignal, { isForced = false } = {}): Promise<Standing> {
    const checking = [given, ...this.#contexts.values()].find(
      (each) =>
        each.spec.verify !== undefined &&
        each.worktree.push === given.worktree.push &&
        (each === given || given.isInService(each.seatId)),
    );
    const context = checking ?? given;
    const before = await this.#branch.read(context);
    if (before.checkedOutIn || (!isForced && this.#branch.isSettled(context, before))) return before;
    const hold = await this.#followRemote(context, signal);
    const after = await this.#branch.read(context);
    const cause = this.#stored.now.hold?.cause;
    if (hold) this.#setHold(context, { ...after, base: before.base }, hold);
    else if (cause !== "red" && cause !== "unstarted") this.#stored.update({ hold: undefined });
    return after;
  }

  /** Mirrors what was fetched and follows the base, again whenever another host has moved the branch meanwhile. */
  async #followRemote(context: SeatContext, signal: AbortSignal): Promise<Pick<Hold, "cause" | "problem"> | undefined> {
    for (;;) {
      try {
        const standing = await this.#branch.read(context);
        if (standing.tip === standing.wanted) return await this.#branch.follow(context, standing, signal);
        await this.#remote.mirror(context, standing);
      } catch (error) {
        if (error instanceof RemoteTrouble) return { cause: "remote", problem: problemOf(error) };
        if (!(error instanceof RemoteMoved)) throw error;
      }
    }
  }

  /** Says why not, if the seat has a remote that cannot be fetched from. */
  async #fetch(context: SeatContext, signal: AbortSignal): Promise<Problem | undefined> {
    try {
      if (context.worktree.push) await this.#remote.fetch(context, signal);
      return undefined;
    } catch (error) {
      if (error instanceof RemoteTrouble) return problemOf(error);
      throw error;
    }
  }

  /** Another hold stays, since its cause would outlast this one. So do the first words, as git's differ with each try. */
  #holdForRemote(context: SeatContext, standing: Standing, problem: Problem): void {
    const { hold } = this.#stored.now;
    const gist = ({ message }: Problem): string => message.replace(/\d+/g, "");
    if (!hold || (hold.cause === "remote" && gist(hold.problem) !== gist(problem)))
      this.#setHold(context, standing, { cause: "remote", problem });
  }

  /** The hold stays in place while this looks, so that no task starts in between. */
  async #reconsider(context: SeatContext, signal: AbortSignal): Promise<void> {
    const standing = await this.#settle(context, signal, { isForced: true });
    const cause = this.#stored.now.hold?.cause;
    if (cause !== "red" && cause !== "unstarted") return;
    const verdict = await this.#checkTip(context, standing.tip, { trustsRed: false }, signal);
    const isCured = verdict.kind === "passed" || (cause === "unstarted" && verdict.kind === "failed");
    if (isCured) this.#stored.update({ hold: undefined });
    else this.#setHold(context, standing, holdForTip(context, verdict));
  }

  #setHold(context: SeatContext, { tip, base }: Standing, why: Pick<Hold, "cause" | "problem">): void {
    this.#heldAt = runningTime();
    if (!this.#stored.now.hold) this.#fetchPause = new Pause();
    this.#stored.update({ hold: { ...why, tip, base, key: checkKey(context), seatId: context.seatId } });
  }

  /** A caller that aborts while it waits for its turn gets its answer at once. */
  #inQueue<T>(given: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const signal = AbortSignal.any([given, this.#closing.signal]);
    return whenFree(this.#queue, signal, () => work(signal));
  }

  /** Its git has a mark of its own, since the seat's processes are ended whenever its Pi is. */
  #own(given: SeatContext): SeatContext {
    const context = { ...given, mark: this.#mark, signal: undefined };
    this.#contexts.set(context.seatId, context);
    return context;
  }
}

function holdForTip(
  { branch }: WorktreeContext,
  verdict: Exclude<Checked, { kind: "passed" }>,
): Pick<Hold, "cause" | "problem"> {
  if (verdict.kind === "unstarted") return { cause: "unstarted", problem: cannotStart(verdict) };
  const text = `Two tasks have failed on ${branch}, which fails its check without them, so the others wait. Put the check or the code right.`;
  return { cause: "red", problem: failing(text, verdict) };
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
