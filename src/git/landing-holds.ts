// Whether anything may land on a branch: it follows its base and its remote, and tasks wait while a person is needed.
import pLimit from "p-limit";
import { type Problem, problemOf } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { whenFree } from "../base/lock.ts";
import { runningTime } from "../base/time.ts";
import { checkKey, type Gate } from "./gate.ts";
import { checkedOut, failing, isAsHeld, isPersons, type LandingBranch } from "./landing-branch.ts";
import { cannotStart, type Checked, type LandingResult } from "./landing-machine.ts";
import type { Hold, Standing, StoredLanding } from "./landing-record.ts";
import { Pause, type Remote, RemoteMoved, RemoteTrouble } from "./remote.ts";
import { distinct } from "./repository.ts";
import { ownBranchOf } from "./work.ts";
import type { SeatContext, WorktreeContext } from "./worktree.ts";

const MAX_FAILED_CHECKS = 3;
const MAX_TASKS_FAILED_ON_RED = 2;
// What keeps a check from starting lies outside the repository, so no change of a branch tells that it is cured.
const RESTART_CHECK_MS = 60_000;

export class Holds {
  /** Each seat as it was last seen. */
  readonly seats = new Map<string, SeatContext>();
  readonly #stored: StoredLanding;
  readonly #gate: Gate;
  readonly #branch: LandingBranch;
  readonly #remote: Remote;
  readonly #tipChecks = pLimit(1);
  #examination: { stop: AbortController; over: Promise<void> } | undefined;
  #heldAt = -Infinity;
  /** A hold is looked at every few seconds, which is too often for a remote. */
  #fetchPause = new Pause();

  constructor(stored: StoredLanding, gate: Gate, branch: LandingBranch, remote: Remote) {
    this.#stored = stored;
    this.#gate = gate;
    this.#branch = branch;
    this.#remote = remote;
  }

  /** Runs in the queue. Gives the tip that the work on a branch may land on, or why it must wait. */
  async tipFor(context: SeatContext, branch: string, found: Standing, signal: AbortSignal): Promise<string | Problem> {
    const disagreement = this.#remote.disagreement(context);
    if (disagreement) return { code: "worktree_failed", message: disagreement };
    if (found.checkedOutIn) {
      const problem = checkedOut(context, found.checkedOutIn);
      if (isPersons(context, found.checkedOutIn)) this.#setHold(context, found, { cause: "checkedOut", problem });
      return problem;
    }
    const isCurrent = found.tip !== "" && found.tip === found.set && found.tip === found.wanted;
    const standing =
      isCurrent && this.#stored.now.hold?.cause !== "remote" ? found : await this.settle(context, signal);
    const { hold } = this.#stored.now;
    if (standing.tip !== standing.wanted && hold) return hold.problem;
    // What a person has asked of a seat directly may be the very cure for a red tip.
    const mustWait = hold?.cause === "moved" || (hold?.cause === "red" && branch !== ownBranchOf(context.spec.name));
    return mustWait && isAsHeld(hold, context, standing) ? hold.problem : standing.tip;
  }

  /** What a landing came to may end a hold, or begin one. */
  async noteResult(context: SeatContext, id: string, result: LandingResult): Promise<void> {
    const { hold, red } = this.#stored.now;
    if (result.kind === "landed" && hold && hold.cause !== "base" && !red) this.#stored.update({ hold: undefined });
    if (result.kind === "failed" && result.isTipRed) await this.#countOnRed(context, id, 1);
    if (result.kind === "held" && !hold && red?.verdict.kind === "unstarted")
      this.#setHold(context, await this.#branch.read(context), {
        cause: "unstarted",
        problem: cannotStart(red.verdict),
      });
  }

  /** For a task that has ended as failed before its last check, as when its agent gave up. It counts if it met a red tip. */
  async noteFailure(context: SeatContext, id: string): Promise<void> {
    if (this.#stored.now.red?.failures.includes(id)) await this.#countOnRed(context, id, MAX_FAILED_CHECKS);
  }

  /** Checks the tip in the background, unless its verdict is known. */
  examine(context: SeatContext, closing: AbortSignal): void {
    const isGreen = !this.#stored.now.red && this.#gate.hasPassed(context, this.#branch.lastTip);
    if (this.#examination || context.spec.verify === undefined || isGreen) return;
    const stop = new AbortController();
    const signal = AbortSignal.any([stop.signal, closing]);
    const examine = async (): Promise<void> => {
      const { tip } = await this.#branch.read(context);
      if (tip) await this.checkTip(context, tip, { trustsRed: true }, signal);
    };
    const over = examine()
      .catch((error: unknown) =>
        signal.aborted ? undefined : context.tell(`The tip could not be checked: ${describe(error)}`),
      )
      .finally(() => (this.#examination = undefined));
    this.#examination = { stop, over };
  }

  /** Resolves once it has ended. */
  async stopExamining(): Promise<void> {
    this.#examination?.stop.abort();
    await this.#examination?.over;
  }

  /** Ends the pauses between two looks at a remote, and at a check that cannot start. */
  endPauses(): void {
    this.#fetchPause = new Pause();
    this.#heldAt = -Infinity;
  }

  /** The seat for which to `reconsider` the hold, if its cause may be gone. */
  async dueFor(own: SeatContext, isForced: boolean, signal: AbortSignal): Promise<SeatContext | undefined> {
    const { hold } = this.#stored.now;
    if (!hold) return undefined;
    const context = (own.isInService(hold.seatId) && this.seats.get(hold.seatId)) || own;
    // What cures a hold may happen on the remote.
    if (context.worktree.push && hold.cause !== "checkedOut") {
      if (!isForced && !this.#fetchPause.isOver) return undefined;
      this.#fetchPause.begin();
      const trouble = await this.fetch(context, signal);
      if (trouble) {
        this.holdForRemote(context, await this.#branch.read(context), trouble);
        return undefined;
      }
    }
    const standing = await this.#branch.read(context);
    const isDue =
      hold.cause === "remote" ||
      (hold.cause !== "checkedOut" && standing.tip !== standing.wanted) ||
      (hold.cause === "unstarted" && runningTime() > this.#heldAt + RESTART_CHECK_MS);
    const isSame = hold.cause === "checkedOut" ? standing.checkedOutIn !== "" : isAsHeld(hold, context, standing);
    return !isSame || isDue || isForced ? context : undefined;
  }

  /** Runs in the queue. The hold stays in place while this looks, so that no task starts in between. */
  async reconsider(context: SeatContext, signal: AbortSignal): Promise<void> {
    const standing = await this.settle(context, signal, { isForced: true });
    const cause = this.#stored.now.hold?.cause;
    if (cause !== "red" && cause !== "unstarted") return;
    const verdict = await this.checkTip(context, standing.tip, { trustsRed: false }, signal);
    const isCured = verdict.kind === "passed" || (cause === "unstarted" && verdict.kind === "failed");
    if (isCured) this.#stored.update({ hold: undefined });
    else this.#setHold(context, standing, holdForTip(context, verdict));
  }

  checkTip(
    context: SeatContext,
    tip: string,
    how: { trustsRed: boolean; subject?: string },
    signal: AbortSignal,
  ): Promise<Checked> {
    return whenFree(this.#tipChecks, signal, async () => {
      const [key, { red }] = [checkKey(context), this.#stored.now];
      const known = red?.tip === tip && red.key === key ? red : undefined;
      if (known && how.trustsRed) return known.verdict;
      const verdict = await this.#gate.check(context, tip, how.subject ?? `${context.branch} tip`, signal);
      if (verdict.kind === "passed") {
        if (red && context.spec.verify !== undefined) this.#stored.update({ red: undefined });
      } else if ((await this.#branch.read(context)).tip === tip) {
        this.#stored.update({ red: { tip, key, verdict, failures: known?.failures ?? [] } });
      }
      return verdict;
    });
  }

  /** Runs in the queue. A seat without a check of its own borrows one, so that the base is not merged unchecked. */
  async settle(given: SeatContext, signal: AbortSignal, { isForced = false } = {}): Promise<Standing> {
    const checking = [given, ...this.seats.values()].find(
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

  /** Says why not, if the seat has a remote that cannot be fetched from. */
  async fetch(context: SeatContext, signal: AbortSignal): Promise<Problem | undefined> {
    try {
      if (context.worktree.push) await this.#remote.fetch(context, signal);
      return undefined;
    } catch (error) {
      if (error instanceof RemoteTrouble) return problemOf(error);
      throw error;
    }
  }

  /** Another hold stays, since its cause would outlast this one. So do the first words, as git's differ with each try. */
  holdForRemote(context: SeatContext, standing: Standing, problem: Problem): void {
    const { hold } = this.#stored.now;
    const gist = ({ message }: Problem): string => message.replace(/\d+/g, "");
    if (!hold || (hold.cause === "remote" && gist(hold.problem) !== gist(problem)))
      this.#setHold(context, standing, { cause: "remote", problem });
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

  async #countOnRed(context: SeatContext, id: string, checks: number): Promise<void> {
    const { red } = this.#stored.now;
    if (!red) return;
    const failures = [...red.failures, ...Array.from({ length: checks }, () => id)];
    this.#stored.update({ red: { ...red, failures } });
    const hasFailed = (task: string): boolean => failures.filter((each) => each === task).length >= MAX_FAILED_CHECKS;
    if (distinct(failures).filter(hasFailed).length >= MAX_TASKS_FAILED_ON_RED)
      this.#setHold(context, await this.#branch.read(context), holdForTip(context, { ...red.verdict, kind: "failed" }));
  }

  #setHold(context: SeatContext, { tip, base }: Standing, why: Pick<Hold, "cause" | "problem">): void {
    this.#heldAt = runningTime();
    if (!this.#stored.now.hold) this.#fetchPause = new Pause();
    this.#stored.update({ hold: { ...why, tip, base, key: checkKey(context), seatId: context.seatId } });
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
