import pLimit from "p-limit";
import type { Fix } from "../../api/command-line.ts";
import { Failure } from "../../api/errors.ts";
import { isReverting, stateOf, type TaskRecord } from "../../api/task-record.ts";
import { isOpen, nameOf, shortId } from "../../api/task.ts";
import { describe } from "../../base/errors.ts";
import { isSamePath } from "../../base/files.ts";
import { pause } from "../../base/time.ts";
import { branchOf, repositoryOf } from "../../config/checkout.ts";
import type { LandingResult } from "../../git/landing-machine.ts";
import type { Seat } from "../../seat/seat.ts";
import type { TaskStore } from "../../tasks/store.ts";
import { noSuchTask } from "../../tasks/view.ts";
import { named } from "../../tasks/wording.ts";
import { logFailure } from "../log.ts";
import type { Supervisor } from "../supervisor.ts";

const RETRY_MS = 2000;

/** Carries out the rejections that are stored, one at a time and the latest task first. One that is cut off runs again. */
export class Reverts {
  readonly #supervisor: Supervisor;
  readonly #closed = new AbortController();
  readonly #queue = pLimit(1);

  constructor(supervisor: Supervisor) {
    this.#supervisor = supervisor;
    // An import may bring one too.
    supervisor.tasks.listen(({ kind }) => kind === "reverting" && void this.#revertAll());
    void this.#revertAll();
  }

  close(): void {
    this.#closed.abort();
  }

  /** Stores the wish, and waits for what comes of it. A failure that the caller is told of needs nobody afterwards. */
  async reject(given: readonly string[], hungUp: AbortSignal): Promise<TaskRecord[]> {
    const { tasks, store } = this.#supervisor;
    const ids = rejectable(tasks, given);
    store.change(() => ids.forEach((id) => tasks.apply(id, { type: "rejected" })));
    await Promise.all([store.synced(), this.#revertAll()]);
    if (this.#closed.signal.aborted)
      throw new Failure("daemon_lost", "The daemon is going down. The revert goes on when it next starts.");
    const chosen = ids.flatMap((id) => tasks.get(id) ?? []);
    const refusals = chosen.flatMap((task) =>
      task.isRejected
        ? []
        : refusal(task, task.revert?.name === "failed" ? task.revert.why : "its revert has failed.").message,
    );
    if (refusals.length === 0) return chosen;
    if (!hungUp.aborted) for (const { id, revert } of chosen) if (revert) tasks.apply(id, { type: "dismissed" });
    const rejected = chosen.filter(({ isRejected }) => isRejected).map(nameOf);
    const rest = rejected.length > 0 ? [`These have been rejected: ${rejected.join(", ")}.`] : [];
    throw new Failure("not_rejectable", [...refusals, ...rest].join("\n"));
  }

  #revertAll(): Promise<void> {
    const { signal } = this.#closed;
    return this.#queue(async () => {
      while (!signal.aborted) {
        try {
          const [task] = this.#supervisor.tasks.reverting();
          if (!task) return;
          const why = await this.#revert(task).catch(describe);
          // Going down cuts a check off, which says nothing of the revert.
          if (signal.aborted) return;
          this.#supervisor.tasks.apply(task.id, why ? { type: "notReverted", why } : { type: "reverted" });
          await this.#supervisor.store.synced();
        } catch (error) {
          logFailure(error);
          await pause(RETRY_MS, signal);
        }
      }
    });
  }

  /** Gives why it could not. */
  async #revert(task: TaskRecord): Promise<string | undefined> {
    const { tasks } = this.#supervisor;
    const { id, landed, retriedAs = "" } = task;
    if (!landed) return undefined;
    // What was rejected together with it may have had to stay.
    const laterTry = [tasks.get(retriedAs) ?? []].flat().filter(({ revert }) => revert);
    const later = [...laterTry, ...laterWork(tasks, id).filter(({ stage }) => stage.name !== "blocked")];
    if (later.length > 0) return dependedOn(later);
    const seat = seatLandingOn(this.#supervisor, task, landed.branch);
    if (!seat) return `no seat lands on ${landed.branch} any more, so nothing could check a revert.`;
    return whyNotReverted(await seat.send({ type: "revert", id, commit: landed.commit }));
  }
}

/** The ids of the tasks to revert. It throws if it is plain already that one of them cannot be. */
function rejectable(tasks: TaskStore, given: readonly string[]): string[] {
  // An item that was sent back with a note may have landed more than once.
  const triesOf = (task: TaskRecord | undefined): TaskRecord[] =>
    task ? [task, ...triesOf(tasks.get(task.retryOf ?? ""))] : [];
  const ids = new Set(
    given.flatMap((id) => {
      const tries = triesOf(tasks.get(id));
      const landed = tries.some(isOpen) ? [] : tries.filter((task) => task.landed && !task.isRejected);
      return landed.length > 0 ? landed.map((task) => task.id) : id;
    }),
  );
  for (const id of ids) {
    const task = tasks.get(id);
    if (!task) throw noSuchTask(id);
    if (!task.landed)
      throw refusal(
        task,
        isOpen(task) ? `it is still ${stateOf(task).state}.` : "it has landed no change.",
        isOpen(task) ? { lead: "Withdraw it with:", command: "cancel", args: [shortId(id)] } : undefined,
      );
    const later = laterWork(tasks, id).filter((each) => !ids.has(each.id) && !isReverting(each));
    if (later.length > 0 && !task.isRejected && !task.revert) throw refusal(task, dependedOn(later));
  }
  return [...ids];
}

function laterWork(tasks: TaskStore, id: string): TaskRecord[] {
  return tasks.dependentsOf(id).filter((each) => isOpen(each) || (each.landed && !each.isRejected));
}

function dependedOn(later: readonly TaskRecord[]): string {
  return `later work depends on it: ${later.map(nameOf).join(", ")}. Reject or cancel that first.`;
}

/** The task's own seat comes first, since its check is the one that the task passed. */
function seatLandingOn(supervisor: Supervisor, { holder, repository }: TaskRecord, branch: string): Seat | undefined {
  const able = supervisor.seats().filter((seat) => {
    const { name, worktree } = seat.status().record.settings.spec;
    return (
      worktree &&
      (worktree.land ?? branchOf(name)) === branch &&
      (seat.id === holder?.seatId || isSamePath(repositoryOf(worktree.checkout) ?? "", repository ?? ""))
    );
  });
  return (
    able.find(({ id }) => id === holder?.seatId) ??
    able.find((seat) => seat.status().record.settings.spec.verify !== undefined) ??
    able[0]
  );
}

/** A revert that changes nothing has found the change gone already. */
function whyNotReverted(result: LandingResult): string | undefined {
  switch (result.kind) {
    case "landed":
    case "unchanged":
      return undefined;
    case "conflict":
      return `its revert conflicts with later work in ${named(result.files)}.`;
    case "failed":
      return `the branch fails its check without it.\n$ ${result.command}\n${result.output}`;
    case "held":
      return result.problem.message;
    case "weakened":
    case "refused":
      return "its revert was refused at the check.";
  }
}

function refusal(task: TaskRecord, why: string, fix?: Fix): Failure {
  return new Failure("not_rejectable", `${nameOf(task)} was not rejected: ${why}`, { fix });
}
