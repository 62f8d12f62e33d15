import { join } from "node:path";
import pLimit from "p-limit";
import { closingTrailer } from "../api/backlog.ts";
import { Failure, Problem } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import { hasOpenWish, isActive, isRetired, type OpenSession, Settings } from "../api/seat-record.ts";
import { isReview, TASK_BRANCH_PREFIX, TaskRecord, THROWAWAY_PREFIX } from "../api/task-record.ts";
import { isOpen } from "../api/task.ts";
import { WorktreeStatus } from "../api/worktree.ts";
import { describe } from "../base/errors.ts";
import { startTimer, type Timer, within } from "../base/time.ts";
import { captureEnv, pushEnv } from "../config/seat-env.ts";
import { TASK_TRAILER } from "../git/candidate.ts";
import { dropBranch, holdsOf } from "../git/keep.ts";
import type { LandingResult } from "../git/landing-machine.ts";
import type { Landing, LandingRequest } from "../git/landing.ts";
import { commitsSince } from "../git/look.ts";
import { submoduleWarning } from "../git/prepare.ts";
import { headRef, inRepository } from "../git/repository.ts";
import { revert } from "../git/revert.ts";
import { mayWrite } from "../git/sharing.ts";
import { StoredLook } from "../git/stored-look.ts";
import { ownBranchOf } from "../git/work.ts";
import { type Kept, Workspace } from "../git/workspace.ts";
import { type SeatContext, worktreeContextOf } from "../git/worktree.ts";
import { label } from "../mail/batch.ts";
import { copiesFolder, takeLeftChanges } from "../process/sandbox/git-copy.ts";
import { policyOf } from "../process/sandbox/policy.ts";
import { markFor } from "../process/tree.ts";
import type { TaskWorktree } from "../tasks/task-mail.ts";
import { mergedWithConflicts } from "../tasks/wording.ts";
import { readableEnv, readEnv, readWholeEnv } from "./env-store.ts";
import { toolEnv } from "./launch.ts";
import type { Start } from "./machine/types.ts";
import { OwnWork } from "./own-work.ts";
import type { SeatParts } from "./parts.ts";
import { readFindings } from "./preflight.ts";
import { readSeat } from "./store.ts";

// In a huge repository, showing the worktree's last known status is better than a command that hangs.
const PATIENCE_MS = 2000;
const RECHECK_MS = 2000;

export type SeatWithWorktree = SeatParts & { readonly worktree: SeatWorktree };

/** Ties one seat to its worktree and its landing branch. For a seat without a worktree it does nothing. */
export class SeatWorktree implements TaskWorktree {
  readonly #seat: SeatParts;
  readonly #workspace: Workspace;
  readonly #own: OwnWork;
  readonly #look: StoredLook;
  readonly #inOrder = pLimit(1);
  #followed: { settings: Settings; landing: Landing; unlisten: () => void } | undefined;
  #recheck: Timer | undefined;
  /** What was last told of the landing branch. */
  #shown: string | undefined;
  /** The folder may have work that its branch lacks: a tool has written, or kept edits have been taken up again. */
  #isUnkept = false;
  /** Keeping edits may have taken HEAD off the branch, or be about to. */
  #isDetached = false;

  constructor(seat: SeatParts) {
    this.#seat = seat;
    this.#workspace = new Workspace(seat.supervisor.landings);
    this.#look = new StoredLook(seat.paths.folder);
    this.#own = new OwnWork(seat, () => this.#context());
  }

  /** The last known status, for a seat that is purged. The stored one is deleted with its folder. */
  get last(): WorktreeStatus | undefined {
    return this.#look.last;
  }

  /** Why its tasks wait for a person. */
  get hold(): Problem | undefined {
    return this.#followed?.landing.hold;
  }

  get isHeld(): boolean {
    return this.hold !== undefined;
  }

  get lacksTip(): boolean {
    const { settings } = this.#seat.machine.record;
    return settings.spec.worktree?.push !== undefined && this.#wantsTip(settings);
  }

  get isLandingOwnWork(): boolean {
    return this.#own.isUnderWay;
  }

  get landingBranch(): string {
    return this.#context().branch;
  }

  get repository(): string {
    return inRepository(this.#context()).folder;
  }

  get hasReview(): boolean {
    return this.#seat.machine.record.settings.spec.worktree?.review !== undefined;
  }

  get verify(): string | undefined {
    return this.#seat.machine.record.settings.spec.verify;
  }

  /** For a seat that has joined its mesh, with or without a Pi. Commits that a kill kept from landing go on their way. */
  follow(settings: Settings): void {
    if (this.#followed?.settings === settings) return;
    const wasFollowing = this.#unfollow();
    if (!settings.spec.worktree) return;
    const landing = this.#seat.supervisor.landings.of(this.#context(settings));
    this.#followed = { settings, landing, unlisten: landing.onChange(() => this.#showLanding()) };
    this.#showLanding();
    if (!wasFollowing && !this.#seat.machine.record.provisional) this.#own.land();
  }

  /** Puts the branch of the open session in the folder. No tool may run meanwhile. */
  async open({ settings, checks }: Start, signal: AbortSignal): Promise<void> {
    const { machine, tasks, warnings, supervisor } = this.#seat;
    await takeLeftChanges(copiesFolder({ seat: this.#seat.paths.folder }));
    if (!settings.spec.worktree) return void warnings.delete("worktree");
    const context = this.#context(settings);
    const task = this.#openTask();
    const branch = task && isOpen(task) ? machine.record.open?.branch : undefined;
    const takesTip = this.#wantsTip(settings);
    const landing = supervisor.landings.of(context);
    await this.#inOrder(async () => {
      const which = { branch: branch ?? ownBranchOf(settings.spec.name), takesTip, from: branch && task?.reviewOf };
      const holds = holdsOf(context);
      const { conflicts, hasEdits } = await this.#workspace.open(context, which, signal);
      this.#isUnkept ||= hasEdits;
      if (holds?.stage === "open" && holds.branch !== branch && holds.branch.startsWith(THROWAWAY_PREFIX))
        await dropBranch(context, holds.branch);
      // A task that has landed meanwhile had its branch removed, and it has just been cut again.
      if (branch && task && supervisor.tasks.get(task.id)?.landed !== undefined) await dropBranch(context, branch);
      this.#look.outdate();
      this.#isDetached = false;
      // While it is held, the tip may lack what other hosts have landed. The session is then opened once more.
      if (takesTip && !(context.worktree.push && landing.hold)) this.#seat.dispatch({ type: "tookTip" });
      // The note about a conflict at the gate names the files already.
      const isNews =
        takesTip && conflicts.length > 0 && !machine.record.open?.tipFor?.includes(task?.conflictNote ?? "");
      if (isNews) tasks.tell(mergedWithConflicts(context.branch, conflicts));
    });
    warnings.set("worktree", submoduleWarning(context));
    if (branch && task && !isReview(task)) landing.examineTip(context);
    if (checks === undefined) return;
    // Whoever restarts a seat may have put right what lies outside the repository.
    this.#inBackground(landing.recheck(context, { isForced: true }));
    await this.#inOrder(() => this.#lookNow(settings));
  }

  /** Takes the place of `open` for a Pi that was started before there were branches of work. */
  async adopt(settings: Settings, { branch = ownBranchOf(settings.spec.name) }: OpenSession): Promise<void> {
    if (!settings.spec.worktree) return;
    const context = { ...this.#context(settings), mark: besidePi(this.#seat) };
    await this.#inOrder(() => this.#workspace.adopt(context, branch));
  }

  hear({ type, data }: SeatEvent): void {
    if (!this.#followed) return;
    const isWriting = (type === "tool.started" || type === "tool.ended") && mayWrite(data.name);
    // What Pi did while it had no daemon was never heard.
    if (isWriting || (type === "pi.started" && data.takenOver)) {
      this.#isUnkept = true;
      this.#look.outdate();
    }
    if (type === "pi.started" && data.takenOver) this.#isDetached = true;
    if (type !== "task.changed" || data.step !== "ended") return;
    if (data.state === "failed") this.#inBackground(this.#followed.landing.noteFailure(this.#context(), data.id));
    // While the agent is working in this task's files, the branch is dropped only at the end of the turn.
    const { turn, record } = this.#seat.machine;
    if (turn === "over" || record.open?.taskId !== data.id) this.#inBackground(this.#dropIfEmpty(data.id));
  }

  /** To be called when the agent has left its files: at the end of a turn, or once its Pi is gone. */
  keepAfterTurn(): void {
    const task = this.#openTask();
    const { branch: opened } = this.#seat.machine.record.open ?? {};
    if (this.#followed && task && isReview(task) && opened)
      return this.#inBackground(isOpen(task) ? Promise.resolve() : this.#inOrder(() => this.drop(opened)));
    const isOver = task?.branch !== undefined && !isOpen(task);
    // The gate keeps a finished task's work itself.
    if (!this.#followed || task?.stage.name === "checking" || !(this.#isUnkept || isOver)) return;
    const keeping = this.keep().then(() => (isOver ? this.#dropIfEmpty(task.id) : undefined));
    this.#inBackground(keeping);
    if (opened === undefined) this.#own.land(keeping);
  }

  /** Resolves once the agent may touch its files again. */
  async untilFilesReady(): Promise<void> {
    if (!this.#followed || !this.#isDetached) return;
    await this.#inOrder(async () => {
      if (this.#isDetached && (await this.#workspace.resume(this.#context()))) this.#isUnkept = true;
      this.#isDetached = false;
    }).catch((error: unknown) => this.#warn(error));
  }

  keep(): Promise<Kept> {
    const taskId = this.#seat.machine.record.open?.taskId;
    [this.#isUnkept, this.#isDetached] = [false, true];
    return this.#inOrder(async () => {
      // What was ahead in the queue may have cleared it.
      this.#isDetached = true;
      const context = this.#context();
      const kept = await this.#workspace.keep({ ...context, mark: besidePi(this.#seat) }).catch((error: unknown) => {
        this.#isUnkept = true;
        throw error;
      });
      const isOfTask = taskId !== undefined && kept.hasCommits && kept.branch.startsWith(TASK_BRANCH_PREFIX);
      const commits = isOfTask
        ? await commitsSince({ ...context, mark: besidePi(this.#seat) }, headRef(context.branch), kept.head)
        : [];
      if (taskId && commits.length > 0)
        this.#seat.emit({ type: "worktree.commits", data: { commits, taskIds: [taskId] } });
      return kept;
    });
  }

  async land(request: Omit<LandingRequest, "trailers">, task: TaskRecord, signal: AbortSignal): Promise<LandingResult> {
    const context = this.#context();
    const trailers = [`${TASK_TRAILER} ${label(task.id)}`, closingTrailer(task) ?? []].flat();
    return this.#seat.supervisor.landings.of(context).land(context, { ...request, trailers }, signal);
  }

  async revert(id: string, commit: string): Promise<LandingResult> {
    const context = { ...this.#context(), mark: besidePi(this.#seat) };
    const landing = this.#seat.supervisor.landings.of(context);
    return revert(context, landing, { id: label(id), commit }, new AbortController().signal);
  }

  drop(branch: string): Promise<boolean> {
    return dropBranch({ ...this.#context(), mark: besidePi(this.#seat) }, branch);
  }

  /** Resolves once the commits of the seat's own session have landed, or are known not to. */
  untilOwnWorkLanded(): Promise<void> {
    return this.#own.over;
  }

  /** Brings the worktree's stored status up to date, if anything may have changed. It waits only a moment. */
  async refresh(): Promise<void> {
    const { settings, provisional } = this.#seat.machine.record;
    if (settings.spec.worktree && !provisional) await within(PATIENCE_MS, this.#queueLook());
  }

  /** Why its tasks wait for a person, after a fresh look. That may take as long as a check. */
  async lookAtHold(): Promise<Problem | undefined> {
    const { machine, supervisor } = this.#seat;
    if (!machine.record.settings.spec.worktree || machine.record.provisional || !isActive(machine.record))
      return undefined;
    try {
      const context = this.#context();
      const landing = supervisor.landings.of(context);
      await landing.lookNow(context);
      return landing.hold;
    } catch (error) {
      this.#warn(error);
      return this.hold;
    }
  }

  /** For a seat that comes to rest. */
  async part(): Promise<void> {
    this.keepAfterTurn();
    this.#unfollow();
    await this.#own.stop();
    await this.#inOrder(() => takeLeftChanges(copiesFolder({ seat: this.#seat.paths.folder })));
    await this.refresh();
  }

  /** Removes the worktree and the seat's branches, unless they hold work. */
  async release(): Promise<void> {
    const { settings, provisional } = this.#seat.machine.record;
    if (!settings.spec.worktree) return;
    await this.#queueLook();
    await this.#look.close(settings.spec, () => this.#workspace.release(this.#context(), !provisional));
  }

  /** For a seat whose `run` has ended. It keeps its log, and a restart makes the worktree again. */
  async releaseAfterRun(): Promise<WorktreeStatus | undefined> {
    await this.release();
    return this.#look.reopen();
  }

  /** A task that has ended with no work leaves no branch. */
  #dropIfEmpty(taskId: string): Promise<void> {
    const { supervisor, machine } = this.#seat;
    return this.#inOrder(async () => {
      const { branch, holder } = supervisor.tasks.get(taskId) ?? {};
      if (branch && holder?.seatId === machine.record.id && (await this.drop(branch)))
        supervisor.tasks.apply(taskId, { type: "branchDropped" });
    });
  }

  #openTask(): TaskRecord | undefined {
    const { id, open } = this.#seat.machine.record;
    const task = open?.taskId === undefined ? undefined : this.#seat.supervisor.tasks.get(open.taskId);
    return task?.holder?.seatId === id ? task : undefined;
  }

  #wantsTip({ spec }: Settings): boolean {
    const [{ open }, task] = [this.#seat.machine.record, this.#openTask()];
    if (!task || !isOpen(task) || open?.branch === undefined || open.hasTip) return false;
    const isUnbegun = !task.isDelivered && task.reviewOf === undefined;
    return Boolean(open.tipFor?.length) || (spec.worktree?.push !== undefined && isUnbegun);
  }

  #unfollow(): boolean {
    const followed = this.#followed;
    followed?.unlisten();
    this.#recheck?.cancel();
    this.#followed = undefined;
    return followed !== undefined;
  }

  #showLanding(): void {
    const { landing } = this.#followed ?? {};
    const { warnings, emit, tasks } = this.#seat;
    const text = (landing?.hold ?? landing?.notice)?.message;
    if (text !== undefined && text !== this.#shown) emit({ type: "warning", data: { text } });
    this.#shown = text;
    warnings.set("landing", landing?.hold ? undefined : text);
    tasks.changed();
    this.#recheck?.cancel();
    if (!landing?.hold) return;
    const recheck = async (): Promise<void> => landing.recheck(this.#context());
    this.#recheck = startTimer(RECHECK_MS, () =>
      this.#inBackground(recheck().finally(() => this.#showLanding())),
    ).unref();
  }

  #queueLook(): Promise<void> {
    return this.#inOrder(() => this.#lookNow(this.#seat.machine.record.settings));
  }

  async #lookNow(settings: Settings): Promise<void> {
    if (!settings.spec.worktree) return;
    try {
      await this.#look.refresh(() => ({ ...this.#context(settings), mark: besidePi(this.#seat) }));
      this.#seat.warnings.delete("git");
    } catch (error) {
      this.#seat.warnings.set("git", `What is shown of its worktree may be out of date. ${describe(error)}`);
    }
  }

  #inBackground(work: Promise<unknown>): void {
    work.catch((error: unknown) => this.#warn(error));
  }

  #warn(error: unknown): void {
    this.#seat.emit({ type: "warning", data: { text: `Git failed for its worktree: ${describe(error)}` } });
  }

  #context(settings = this.#seat.machine.record.settings): SeatContext {
    const { machine, paths, supervisor, emit } = this.#seat;
    const { spec, envId } = settings;
    // A retired seat has no environment, and git is still needed to purge it.
    const stored = isRetired(machine.record) ? readableEnv(paths.env, envId) : readEnv(paths.env, envId);
    const env = stored ?? captureEnv(process.env);
    const context = worktreeContextOf(machine.record.id, spec, toolEnv(spec, env, readFindings(paths).pair));
    if (!context) throw new Failure("worktree_failed", `${spec.name} no longer has a worktree, so nothing can land.`);
    return {
      ...context,
      policy: () => policyOf(spec, paths.folder, env),
      mark: markFor(paths.folder),
      commandMark: markFor(join(paths.folder, "setup")),
      pushEnv: spec.worktree?.push ? pushEnv(readableEnv(paths.env, envId, readWholeEnv) ?? env) : undefined,
      outputFolder: join(paths.folder, "bodies"),
      isInService: (id) => {
        const record = readSeat(supervisor.home, id);
        return record !== undefined && (!isRetired(record) || hasOpenWish(record));
      },
      tell: (text) => emit({ type: "worktree.step", data: { text } }),
      onRefused: (refusals) => emit({ type: "sandbox.refused", data: { refusals } }),
    };
  }
}

/** For git that runs beside a Pi. With the seat's own mark it would be ended whenever that Pi is. */
function besidePi({ paths }: SeatParts): string {
  return markFor(join(paths.folder, "git"));
}
