// A worktree's whole state as git objects, which a bundle can carry and another repository can put back.
import { copyFileSync, existsSync, mkdirSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { ifPresent, listFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { copiesFolder, takeLeftChanges } from "../process/sandbox/git-copy.ts";
import { authorEnv, commitOf, entriesOf, git, type GitContext } from "./git.ts";
import { forgetMissing, gitFolderOf, type WorktreeContext } from "./worktree.ts";

export const ObjectId = v.pipe(v.string(), v.regex(/^(?:[\da-f]{40}|[\da-f]{64})$/));
export const BranchRef = v.pipe(v.string(), v.regex(/^refs\/heads\/\S+$/));

export const Snapshot = v.object({
  /** The seat's own branch and the one that is checked out, each with its commit. */
  tips: v.record(BranchRef, ObjectId),
  /** The branch that is checked out. With a detached HEAD there is none. */
  branch: v.optional(BranchRef),
  head: ObjectId,
  /** The trees of the index, and of all the files that git does not ignore. */
  staged: ObjectId,
  files: ObjectId,
});
export type Snapshot = v.InferOutput<typeof Snapshot>;

const UNFINISHED = {
  CHERRY_PICK_HEAD: "cherry-pick",
  REVERT_HEAD: "revert",
  BISECT_LOG: "bisect",
  "rebase-merge": "rebase",
  "rebase-apply": "rebase",
};

/** Changes nothing but the repository's store of objects. Of a worktree whose folder is gone, it takes the branch. */
export async function takeSnapshot(context: WorktreeContext, repository: string): Promise<Snapshot | undefined> {
  await takeLeftChanges(copiesFolder({ worktree: context.folder }));
  const [own, inRepository] = [`refs/heads/${context.branch}`, { ...context, folder: repository }];
  const [tip, gitFolder] = [await commitOf(inRepository, own), gitFolderOf(context)];
  if (!gitFolder) {
    const tree = tip && (await treeOf(inRepository, tip));
    return tip ? { tips: { [own]: tip }, branch: own, head: tip, staged: tree, files: tree } : undefined;
  }
  const found = await commitOf(context, "HEAD");
  // A branch that the agent has just begun has no commit.
  const branch = (found && (await git(context, "symbolic-ref", "--quiet", "HEAD"))) || undefined;
  const head = found || tip;
  // It lies where a sandboxed git may write.
  const scratch = { ...context, index: join(gitFolder, "cotal-pi-index") };
  const clear = (): void => [".lock", ""].forEach((end) => rmSync(scratch.index + end, { force: true }));
  try {
    clear();
    ifPresent(() => copyIndex(join(gitFolder, "index"), scratch.index));
    const hasConflicts = (await git(scratch, "ls-files", "--unmerged")) !== "";
    const staged = hasConflicts ? await treeOf(context, head) : await git(scratch, "write-tree");
    await git(scratch, "-c", "core.safecrlf=false", "add", "--all");
    const tips = { ...(tip ? { [own]: tip } : {}), ...(branch ? { [branch]: head } : {}) };
    return { tips, branch, head, staged, files: await git(scratch, "write-tree") };
  } finally {
    clear();
  }
}

/** What the worktree holds that does not move with it. */
export async function leftOutOf(context: WorktreeContext, { head, files }: Snapshot): Promise<string[]> {
  const gitFolder = gitFolderOf(context);
  if (!gitFolder) return [];
  const steps = Object.entries(UNFINISHED).flatMap(([name, what]) => (existsSync(join(gitFolder, name)) ? what : []));
  const status = entriesOf(await git(context, "status", "--porcelain=v2", "-z", "--ignore-submodules=none"));
  const changes = entriesOf(await git(context, "diff-tree", "-r", "-z", "--no-renames", head, files));
  const hasInner =
    status.some((line) => /^[12u] .. S/.test(line)) || changes.some((line) => /^:\d+ 160000 /.test(line));
  return [
    ...new Set(steps.map((what) => `git's record of the unfinished ${what}`)),
    ...(hasInner ? ["the changes inside a submodule or another inner repository"] : []),
  ];
}

/** One commit from which all of a snapshot can be reached, and the `others` too. It is on no branch. */
export async function anchorOf(
  context: WorktreeContext,
  repository: string,
  { tips, head, staged, files }: Snapshot,
  others: readonly string[],
): Promise<string> {
  const author = { ...context, folder: repository, env: { ...context.env, ...authorEnv(context.spec) } };
  const commit = (tree: string, ...parents: string[]): Promise<string> =>
    git(author, "commit-tree", "--no-gpg-sign", "-m", "Moved", tree, ...parents.flatMap((parent) => ["-p", parent]));
  return commit(files, await commit(staged, ...new Set([head, ...Object.values(tips), ...others])));
}

/** Makes the worktree match, whatever it holds and however an earlier try was cut off. Ignored files and refs stay. */
export async function restoreSnapshot(context: WorktreeContext, repository: string, snapshot: Snapshot): Promise<void> {
  const { branch, head, staged, files } = snapshot;
  const inRepository = { ...context, folder: repository };
  mkdirSync(context.worktree.parent, PRIVATE_FOLDER);
  if (listFolder(context.folder).length === 0) {
    await forgetMissing(context, repository);
    await git(inRepository, "worktree", "add", "--quiet", "--no-checkout", "--detach", context.folder, head);
  }
  rmSync(join(gitFolderOf(context) ?? context.folder, "index.lock"), { force: true });
  await git(context, ...(branch ? ["symbolic-ref", "HEAD", branch] : ["update-ref", "--no-deref", "HEAD", head]));
  // Git removes only the files that it tracks.
  await git(context, "-c", "core.safecrlf=false", "add", "--all");
  await git(context, "read-tree", "--reset", "-u", "--no-recurse-submodules", files);
  await git(context, "read-tree", "--reset", staged);
}

export function treeOf(context: GitContext, commit: string): Promise<string> {
  return git(context, "rev-parse", "--verify", `${commit}^{tree}`);
}

/** Git goes by the index's own time to notice an edit that was made in the same second. */
export function copyIndex(from: string, to: string): void {
  const { atime, mtimeMs } = statSync(from);
  copyFileSync(from, to);
  utimesSync(to, atime, Math.floor(mtimeMs / 1000));
}
