import { join } from "node:path";
import { CannotStart } from "../api/errors.ts";
import { TASK_BRANCH_PREFIX } from "../api/task-record.ts";
import { isFolder, listFolder } from "../base/files.ts";
import { clearLocks, clearUnfinished, pointHead, restoreIndex, writeFiles } from "./checkout.ts";
import { commitOf, git, requireGit } from "./git.ts";
import {
  asideFolder,
  finishLeaving,
  holdsOf,
  inTurn,
  leaveBranch,
  letGo,
  refuseIfCheckedOut,
  type Saved,
  saveWork,
  setHolds,
} from "./keep.ts";
import type { Landings } from "./landing.ts";
import { copyInstructionsAbove, copyLocalFiles, copyPiFiles, findLocalFiles, type LocalFiles } from "./local-files.ts";
import { claimWorktree } from "./prepare.ts";
import { releaseWorktree } from "./release.ts";
import { headRef, inRepository, shortRef, unmergedFiles, updateRefs } from "./repository.ts";
import { bringBack, finishCheckout, heavyWork, isSetUp, noteInstalled, runSetup, setupKey, sweep } from "./setup.ts";
import { hasCommits, OFFERED, ownBranchOf, readWork, SET, TAKEN, takeTip, type Work } from "./work.ts";
import { contextAt, gitFolderOf, readWorktreeRecord, type SeatContext, type WorktreeRecord } from "./worktree.ts";

export interface Kept {
  branch: string;
  /** The work without the uncommitted edits. */
  head: string;
  /** Whether `head` has commits that have not landed. */
  hasCommits: boolean;
  uncommitted: string[];
}

/** One seat's worktree, which holds one branch of work at a time. All that it knows is on disk. */
export class Workspace {
  readonly #landings: Landings;

  constructor(landings: Landings) {
    this.#landings = landings;
  }

  /**
   * Puts the branch in the folder, from whatever state a kill has left: cut from the tip, or `from` a commit that the
   * repository has, if it is new, and otherwise as it was left. What was there is kept on its own branch. No Pi may run
   * there meanwhile.
   */
  async open(
    given: SeatContext,
    { branch, takesTip, from }: { branch: string; takesTip: boolean; from?: string },
    signal: AbortSignal,
  ): Promise<{ conflicts: string[]; hasEdits: boolean }> {
    const context = { ...given, signal };
    await requireGit(context.env);
    await takeFromOtherSeats(context, branch);
    return inTurn(context.folder, async () => {
      const record = await claimWorktree(context);
      clearLocks(context);
      if (!record.holds) await takeOver(context, record, branch);
      const saved = await settle(context);
      const tip = await this.#landings.of(context).follow(given, signal);
      let work = await readWork(context, branch);
      refuseIfCheckedOut(context, work);
      const isNew = work.commit === "";
      const isHere = saved?.work.branch === branch && saved.isCurrent && !isNew;
      // The seat's own session has nothing to come back to once its work has landed.
      const isSpent = branch === ownBranchOf(context.spec.name) && !work.edits && !(await hasCommits(work, work.head));
      let conflicts = unmergedFiles(work.edits?.unmerged ?? []);
      const detach = async (): Promise<void> => (isHere ? letGo(context, saved) : undefined);
      if (isNew) work = await cut(work, (from && (await commitOf(work.repository, from))) || tip);
      else if (takesTip || isSpent) ({ work, conflicts } = await takeTip(work, tip, detach));

      const key = await setupKey(work.repository, context, work.edits?.files ?? work.head);
      const local = await findLocalFiles(context);
      if (isHere && work.commit === saved.work.commit && isSetUp(context, key)) await reattach(context, saved);
      else {
        if (saved) await leaveBranch(context, saved);
        await enter(context, work, { key, tip, local, isSwept: saved !== undefined }, signal);
      }
      await bringBack(context, asideFolder(context, branch));
      await copyLocalFiles(context, local);
      await copyPiFiles(context);
      copyInstructionsAbove(context.worktree);
      return { conflicts, hasEdits: Boolean(work.edits) };
    });
  }

  /** For a Pi of an earlier release that is still at work. What it has in the folder is from now on this branch's. */
  adopt(context: SeatContext, branch: string): Promise<void> {
    return inTurn(context.folder, async () => {
      const record = readWorktreeRecord(context.folder);
      if (record && !record.holds && gitFolderOf(context)) await takeOver(context, record, branch);
    });
  }

  /**
   * Puts the commits and the uncommitted edits on the branch. The files and the index stay as they are, so Pi may be
   * idle there.
   */
  keep(context: SeatContext): Promise<Kept> {
    return inTurn(context.folder, async () => {
      const holds = holdsOf(context) ?? readWorktreeRecord(context.folder)?.holds;
      if (!holds || holds.stage === "empty")
        throw new CannotStart("worktree_failed", `No branch is open in ${context.folder}.`);
      const { branch } = holds;
      const saved = holds.stage === "open" && holdsOf(context) ? await saveWork(context, holds) : undefined;
      const work = saved?.work ?? (await readWork(context, branch));
      const head = work.head || (work.tip?.commit ?? "");
      return { branch, head, hasCommits: await hasCommits(work, head), uncommitted: work.edits?.names ?? [] };
    });
  }

  /**
   * For a turn that follows `keep` with no `open`. Keeping edits has detached HEAD, and this puts it back on the
   * branch. Gives whether there are edits, which the branch then no longer has.
   */
  resume(context: SeatContext): Promise<boolean> {
    return inTurn(context.folder, async () => {
      const holds = holdsOf(context);
      if (holds?.stage !== "open" || !holds.saved) return false;
      const saved = await saveWork(context, holds);
      if (saved.isCurrent && saved.work.commit) await reattach(context, saved);
      return Boolean(saved.work.edits);
    });
  }

  /**
   * For a purge, or the end of a run. Removes the worktree and the seat's branches unless they hold work, and says what it
   * kept. A seat that never started has done no work, so it undoes just what was made for it.
   */
  release(context: SeatContext, hasStarted: boolean): Promise<string | undefined> {
    return releaseWorktree(context, this.#landings.of(context), hasStarted);
  }
}

/** Makes sure that the branch in the folder has all of its work, or finishes taking it out. */
async function settle(context: SeatContext): Promise<Saved | undefined> {
  const holds = holdsOf(context);
  if (holds?.stage === "leaving") await finishLeaving(context, holds);
  return holds?.stage === "open" ? saveWork(context, holds) : undefined;
}

/**
 * A worktree from an earlier release or an import has no branch of work yet. What it holds becomes this one's, unless
 * it is on another.
 */
async function takeOver(context: SeatContext, { setUpBy }: WorktreeRecord, branch: string): Promise<void> {
  if (setUpBy === context.worktree.setup) {
    const key = await setupKey(inRepository(context), context, await headOf(context));
    await noteInstalled(context, key, "--ignored", "--exclude-standard");
  }
  const found = shortRef(await git(context, "symbolic-ref", "--quiet", "HEAD"));
  const isWork = found.startsWith(TASK_BRANCH_PREFIX) || found === ownBranchOf(context.spec.name);
  // Whatever the agent still commits on the landing branch is then its work, and goes through the gate.
  if (found === context.branch)
    await updateRefs(inRepository(context), "take as it is", { ref: SET + found, to: await headOf(context) });
  setHolds(context, { stage: "open", branch: isWork ? found : branch });
}

async function headOf(context: SeatContext): Promise<string> {
  return (await commitOf(context, "HEAD")) || (readWorktreeRecord(context.folder)?.start ?? "");
}

/** A task that has moved here may still lie in the worktree of the seat that had it, which has stopped for good. */
async function takeFromOtherSeats(context: SeatContext, branch: string): Promise<void> {
  const { parent } = context.worktree;
  for (const name of listFolder(parent)) {
    const other = contextAt(context, join(parent, name));
    const holdsIt = (holds = holdsOf(other)): boolean => !!holds && holds.stage !== "empty" && holds.branch === branch;
    // A folder that was cut off on its way into or out of the branch holds none of its work, but has it checked out.
    const isOnIt = async (): Promise<boolean> =>
      holdsOf(other)?.stage === "empty" && (await git(other, "symbolic-ref", "--quiet", "HEAD")) === headRef(branch);
    if (name.startsWith(".") || !isFolder(other.folder) || other.folder === context.folder) continue;
    if (!(holdsIt() || (await isOnIt()))) continue;
    await inTurn(other.folder, async () => {
      const saved = holdsIt() ? await settle(other) : undefined;
      if (await isOnIt()) await pointHead(other, { commit: await headOf(other) });
      if (!saved) return;
      await pointHead(other, { commit: saved.checkout.head || saved.work.head });
      await leaveBranch(other, saved);
    });
  }
}

async function cut(work: Work, tip: string): Promise<Work> {
  const { repository, branch } = work;
  const stale = work.notOwn ? [{ ref: OFFERED + branch, to: undefined }] : [];
  await updateRefs(repository, "cut", { ref: TAKEN + branch, to: tip }, ...stale, {
    ref: headRef(branch),
    to: tip,
    from: "",
  });
  return { ...work, commit: tip, head: tip, taken: tip, offered: undefined, notOwn: undefined };
}

/** Writes the branch into a folder that holds no work. */
async function enter(
  context: SeatContext,
  work: Work,
  { key, tip, local, isSwept }: { key: string; tip: string; local: LocalFiles; isSwept: boolean },
  signal: AbortSignal,
): Promise<void> {
  const { branch, head, edits } = work;
  const files = edits?.files ?? head;
  clearUnfinished(context);
  await pointHead(context, edits ? { commit: edits.at } : { branch });
  await (isSwept ? writeFiles(context, files) : heavyWork(() => writeFiles(context, files)));
  if (!isSwept) await sweep(context);
  if (!isFolder(context.spec.cwd))
    throw new CannotStart(
      "worktree_failed",
      `The branch ${context.branch} has no folder ${context.worktree.subfolder}, and a worktree holds only what is committed. Commit something in that folder, or choose another.`,
    );
  const failure = isSetUp(context, key) ? undefined : await runSetup(context, { key, files, local }, signal);
  if (failure) {
    const text = `The setup failed: ${context.worktree.setup}\n${failure.output}`;
    // Only the agent can mend a lockfile that its own work has broken, or that has conflict markers.
    if (key === (await setupKey(work.repository, context, tip))) throw new CannotStart("setup_failed", text);
    context.tell(text);
  }
  await finishCheckout(context, { head: edits?.at ?? head, files, local }, signal);
  if (edits) await restoreIndex(context, edits);
  setHolds(context, { stage: "open", branch });
  if (edits?.at === head) await takeEditsOff(context, work);
}

async function reattach(context: SeatContext, { work, checkout }: Saved): Promise<void> {
  if (checkout.branch === work.branch || checkout.head !== work.head || checkout.isRebasing) return;
  refuseIfCheckedOut(context, work);
  await takeEditsOff(context, work);
}

/** The folder has the edits again, so the branch gives up its commit of them and can be checked out. */
async function takeEditsOff(context: SeatContext, { repository, branch, commit, head }: Work): Promise<void> {
  setHolds(context, { stage: "open", branch });
  await updateRefs(repository, "go on", { ref: headRef(branch), to: head, from: commit });
  await pointHead(context, { branch });
}
