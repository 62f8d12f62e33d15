// Moves an agent's work from its worktree to its branch. The record says at each moment which of the two has the truth.
import { rm } from "node:fs/promises";
import { join } from "node:path";
import pLimit, { type LimitFunction } from "p-limit";
import { Failure } from "../api/errors.ts";
import { THROWAWAY_PREFIX } from "../api/task-record.ts";
import { isSamePath } from "../base/files.ts";
import { digest } from "../base/text.ts";
import { copiesFolder, takeLeftChanges } from "../process/sandbox/git-copy.ts";
import { type Checkout, clearUnfinished, pointHead, readCheckout } from "./checkout.ts";
import { git } from "./git.ts";
import { commitTree, contains, headRef, mergeCommits, type RefUpdate, updateRefs } from "./repository.ts";
import { sweep } from "./setup.ts";
import { commitEdits, hasCommits, OFFERED, readWork, TAKEN, type Work } from "./work.ts";
import {
  gitFolderOf,
  readWorktreeRecord,
  type WorktreeContext,
  type WorktreeRecord,
  writeWorktreeRecord,
} from "./worktree.ts";

type Holds = NonNullable<WorktreeRecord["holds"]>;
export type OpenBranch = Extract<Holds, { stage: "open" }>;

export interface Saved {
  /** The branch as it is now. */
  work: Work;
  checkout: Checkout;
  /** False if someone else has moved or deleted the branch since the folder was last saved. */
  isCurrent: boolean;
}

const queues = new Map<string, LimitFunction>();

/** One change of a folder at a time. */
export function inTurn<T>(folder: string, work: () => Promise<T>): Promise<T> {
  const queue = queues.get(folder) ?? pLimit(1);
  queues.set(folder, queue);
  return queue(work);
}

export function holdsOf(context: WorktreeContext): WorktreeRecord["holds"] {
  return gitFolderOf(context) ? readWorktreeRecord(context.folder)?.holds : undefined;
}

export function setHolds({ folder }: WorktreeContext, holds: Holds): void {
  const record = readWorktreeRecord(folder);
  if (record && JSON.stringify(record.holds) !== JSON.stringify(holds))
    writeWorktreeRecord(folder, { ...record, holds, isWhole: record.isWhole || holds.stage === "open" });
}

/** Where a branch's ignored files wait while no worktree holds it. */
export function asideFolder({ worktree }: WorktreeContext, branch: string): string {
  return join(worktree.parent, ".aside", digest(branch));
}

/** Puts the folder's commits and edits on the branch. With edits on top of it, HEAD is detached so that they stay uncommitted. */
export async function saveWork(context: WorktreeContext, { branch, saved, droppedAt }: OpenBranch): Promise<Saved> {
  await takeLeftChanges(copiesFolder({ worktree: context.folder }));
  const [checkout, found] = await Promise.all([readCheckout(context), readWork(context, branch)]);
  const state = stateOf(checkout);
  if (checkout.branch === undefined && saved?.state === state)
    return { work: found, checkout, isCurrent: found.commit === saved.commit };
  if (checkout.branch === branch && checkout.head && !checkout.edits) return { work: found, checkout, isCurrent: true };

  const { repository } = found;
  // Commits that the agent made on the landing branch are its work, and have not passed the check.
  const isTrespass =
    checkout.branch === context.branch &&
    !!found.set &&
    found.set !== checkout.head &&
    (await contains(repository, [checkout.head], found.set));
  const known = isTrespass && found.tip && found.set ? { ...found, tip: { ...found.tip, commit: found.set } } : found;
  const isOwn = checkout.branch === branch || (checkout.branch === undefined && saved?.commit === found.commit);
  const { head, updates } = await chooseHead(known, checkout, isOwn);
  const at = checkout.head || head;
  const edits = checkout.edits && { at, ...checkout.edits };
  const commit = edits ? await commitEdits(repository, head, edits) : head;
  if (commit !== found.commit) refuseIfCheckedOut(context, found);

  const isOnBranch = commit === at && !checkout.isRebasing && !isCheckedOutElsewhere(context, found);
  // A job in the background may have committed meanwhile. Going back from there would lose the other parent of a merge.
  if (checkout.branch !== undefined && !isOnBranch) await pointHead(context, { commit: at, from: checkout.head });
  // A worktree of an earlier release has the landing branch checked out.
  const start = droppedAt ?? (checkout.branch === context.branch && !isTrespass ? at : undefined);
  const taken = found.commit ? found.taken : start;
  if (taken !== found.taken) updates.push({ ref: TAKEN + branch, to: taken });
  await updateRefs(repository, "keep", ...updates, { ref: headRef(branch), to: commit, from: found.commit });
  if (isOnBranch) await pointHead(context, { branch });
  if (isTrespass)
    await updateRefs(repository, "take back unchecked commits", {
      ref: headRef(context.branch),
      to: found.set,
      from: at,
    });
  setHolds(context, { stage: "open", branch, saved: isOnBranch ? undefined : { state, commit } });
  const work = { ...known, commit, head, edits, taken };
  return { work, checkout: { ...checkout, branch: isOnBranch ? branch : undefined }, isCurrent: true };
}

function stateOf({ head, edits }: Checkout): string {
  return digest(JSON.stringify([head, edits]));
}

/** The commit that holds the work of both the branch and the folder's HEAD, which the agent may have moved anywhere. */
async function chooseHead(
  work: Work,
  checkout: Checkout,
  isOwn: boolean,
): Promise<{ head: string; updates: RefUpdate[] }> {
  const { repository, branch, taken, notOwn, tip, others } = work;
  const [kept, here] = [work.head, checkout.head];
  const only = (head: string): { head: string; updates: RefUpdate[] } => ({ head, updates: [] });
  if (!kept || !here || kept === here) return only(here || kept || (tip?.commit ?? ""));
  // It only looks at another commit, or is half-way through rewriting its own.
  if (checkout.isRebasing || (await contains(repository, [kept, taken, notOwn, tip?.commit, ...others], here)))
    return only(kept);
  if (isOwn || (await contains(repository, [here, taken, notOwn, tip?.commit], kept))) return only(here);
  const { tree, isClean } = await mergeCommits(repository, here, kept);
  if (isClean) return only(await commitTree(repository, tree, [kept, here], "Merge the work from beside the branch"));
  // We never pick a side, so the earlier try gets a branch of its own.
  return { head: here, updates: [{ ref: headRef(`${branch}-${kept.slice(0, 8)}`), to: kept }] };
}

/** Detaches HEAD, so that the branch can move or go. Otherwise the folder's old files would pass for edits that undo the move. */
export async function letGo(context: WorktreeContext, { work, checkout }: Saved, droppedAt?: string): Promise<void> {
  setHolds(context, {
    stage: "open",
    branch: work.branch,
    saved: { state: stateOf(checkout), commit: work.commit },
    droppedAt,
  });
  await pointHead(context, { commit: checkout.head || work.head });
}

/** Takes the branch that was just saved out of the folder, along with the files that git ignores. */
export async function leaveBranch(context: WorktreeContext, { work, checkout }: Saved): Promise<void> {
  const { edits, submodules } = checkout;
  const holds = {
    stage: "leaving",
    branch: work.branch,
    isKept: work.commit !== "",
    files: edits?.files,
    submodules,
  } as const;
  setHolds(context, holds);
  await finishLeaving(context, holds);
}

export async function finishLeaving(
  context: WorktreeContext,
  holds: Extract<Holds, { stage: "leaving" }>,
): Promise<void> {
  clearUnfinished(context);
  // Once they are in the index, the next checkout removes the edits.
  if (holds.files) await git(context, "read-tree", "--reset", holds.files);
  await sweep(context, holds.isKept ? asideFolder(context, holds.branch) : undefined, holds.submodules);
  setHolds(context, { stage: "empty" });
}

/** Deletes a branch of work, unless it holds any that has not landed. Returns whether it is gone. */
export function dropBranch(context: WorktreeContext, branch: string): Promise<boolean> {
  return inTurn(context.folder, async () => {
    const holds = holdsOf(context);
    const saved = holds?.stage === "open" && holds.branch === branch ? await saveWork(context, holds) : undefined;
    const work = saved?.work ?? (await readWork(context, branch));
    const holdsWork =
      !branch.startsWith(THROWAWAY_PREFIX) && (work.edits !== undefined || (await hasCommits(work, work.head)));
    if (holdsWork || isCheckedOutElsewhere(context, work)) return false;
    if (saved && holds?.stage === "open") await letGo(context, saved, work.head || holds.droppedAt);
    const notes = [TAKEN, OFFERED].map((prefix) => ({ ref: prefix + branch, to: undefined }));
    await updateRefs(work.repository, "drop", { ref: headRef(branch), to: undefined, from: work.commit }, ...notes);
    await rm(asideFolder(context, branch), { recursive: true, force: true });
    return true;
  });
}

function isCheckedOutElsewhere({ folder }: WorktreeContext, { checkedOutIn }: Work): boolean {
  return checkedOutIn !== "" && !isSamePath(checkedOutIn, folder);
}

export function refuseIfCheckedOut(context: WorktreeContext, work: Work): void {
  if (isCheckedOutElsewhere(context, work))
    throw new Failure(
      "worktree_failed",
      `The branch ${work.branch} is checked out in ${work.checkedOutIn}. Switch to another there.`,
    );
}
