import { randomUUID } from "node:crypto";
import { Problem, problemOf } from "../api/errors.ts";
import { isAtGate, taskBranch, TaskRecord } from "../api/task-record.ts";
import { untilRetry } from "../git/landing.ts";
import type { TaskContext, TaskWorktree } from "./task-mail.ts";

/** Merges, checks and lands the finished tasks of a seat with a worktree. Each step is stored, so one that is cut off runs again. */
export class GateRunner {
  /** Why each task that is held at the gate cannot land for now. */
  readonly #held = new Map<string, Problem>();
  readonly #runs = new Map<string, { round: string; stop: AbortController; over: Promise<unknown> }>();
  readonly #changed: () => void;

  constructor(changed: () => void) {
    this.#changed = changed;
  }

  get problem(): Problem | undefined {
    return this.#held.values().next().value;
  }

  /** Whether a task is on its way that needs no person, so that a drain waits for it. */
  isUnderWay({ id, stage }: TaskRecord): boolean {
    return (stage.name === "checking" || stage.name === "gate" || stage.name === "landing") && !this.#held.has(id);
  }

  /** Starts what is due, and calls off what no longer is. `isQuiet` says that the agent is not at its files. */
  follow(held: readonly TaskRecord[], context: TaskContext, worktree: TaskWorktree, isQuiet: boolean): void {
    const isKeepDue = (task: TaskRecord): boolean =>
      task.stage.name === "checking" && isQuiet && context.open.taskId === task.id;
    const due = new Map(held.filter((task) => isAtGate(task) || isKeepDue(task)).map((task) => [task.id, task]));
    const roundOf = (task: TaskRecord): string => `${isAtGate(task)} ${task.lastMessageId} ${worktree.verify}`;
    for (const id of this.#held.keys()) if (!due.has(id)) this.#held.delete(id);
    for (const [id, { round, stop }] of this.#runs) {
      const task = due.get(id);
      // The branch is being moved for a task that is landing, and its result is waited for.
      if (task?.stage.name !== "landing" && (!task || roundOf(task) !== round)) stop.abort();
    }
    for (const task of due.values()) {
      if (this.#runs.has(task.id)) continue;
      const stop = new AbortController();
      const over = this.#run(task, context, worktree, stop.signal).finally(() => {
        this.#runs.delete(task.id);
        this.#changed();
      });
      this.#runs.set(task.id, { round: roundOf(task), stop, over });
    }
  }

  async stop(): Promise<void> {
    const runs = [...this.#runs.values()];
    for (const { stop } of runs) stop.abort();
    await Promise.all(runs.map(({ over }) => over));
    this.#held.clear();
  }

  async #run(task: TaskRecord, context: TaskContext, worktree: TaskWorktree, signal: AbortSignal): Promise<void> {
    let problem: Problem | undefined;
    try {
      if (isAtGate(task)) problem = await land(task, context, worktree, signal);
      else {
        const kept = await worktree.keep();
        if (!signal.aborted)
          context.store.apply(task.id, {
            type: "kept",
            seatId: context.me.seatId,
            repository: worktree.repository,
            ...kept,
          });
      }
    } catch (error) {
      // An error says nothing of the work, so the task neither lands nor fails.
      if (!signal.aborted) problem = problemOf(error);
    }
    if (!problem) return void this.#held.delete(task.id);
    this.#held.set(task.id, problem);
    this.#changed();
    await untilRetry(signal);
  }
}

/** Gives why the task is held, if it is. */
async function land(
  task: TaskRecord,
  context: TaskContext,
  worktree: TaskWorktree,
  signal: AbortSignal,
): Promise<Problem | undefined> {
  const { store, claims } = context;
  const { id, stage, branch = taskBranch(id), intended } = task;
  const { seatId } = context.me;
  if (stage.name !== "gate" && stage.name !== "landing") return undefined;
  // A task in the stage `landing` was approved before a restart, and needs no second review.
  const reviewId =
    worktree.hasReview && task.approvedHead !== stage.head && stage.name === "gate" ? randomUUID() : undefined;
  const mayMove = async (commit: string): Promise<boolean> => {
    if (reviewId || signal.aborted || claims.isInDoubt(task) || !store.apply(id, { type: "moving", seatId, commit }))
      return false;
    // The next daemon must know which commit to look for.
    await store.store.synced();
    return true;
  };
  const { head, isAccepted } = stage;
  const needsReview = reviewId !== undefined;
  const request = { id, branch, head, fallbackMessage: task.text, isAccepted, needsReview, intended, mayMove };
  const result = await worktree.land(request, task, signal);
  if (signal.aborted && result.kind !== "landed") return undefined;
  // The task's branch is deleted before its result is stored. After a kill in between, `intended` shows that it has landed.
  const isBranchGone = (result.kind === "landed" || result.kind === "unchanged") && (await worktree.drop(branch));
  const { verify: command, landingBranch } = worktree;
  store.apply(id, { type: "judged", seatId, head, result, command, landingBranch, isBranchGone, reviewId });
  if (result.kind === "held") return result.problem;
  if (result.kind === "refused" && !reviewId) await untilRetry(signal);
  return undefined;
}
