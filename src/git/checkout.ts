// Reads and writes the files, the index and the HEAD of one of our worktrees.
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "../api/errors.ts";
import { ifPresent, readTrimmed } from "../base/files.ts";
import { entriesOf, git } from "./git.ts";
import { despiteLocks, distinct, headRef, unmergedFiles } from "./repository.ts";
import { installedTest } from "./setup.ts";
import { copyIndex } from "./snapshot.ts";
import type { Edits } from "./work.ts";
import { gitFolderOf, type WorktreeContext } from "./worktree.ts";

export interface Checkout {
  /** "" on a branch that has no commit yet. */
  head: string;
  /** With a detached HEAD there is none. */
  branch: string | undefined;
  edits: Omit<Edits, "at"> | undefined;
  /** Submodules with changes, which no commit of ours can hold. */
  submodules: string[];
  isRebasing: boolean;
}

const REBASE = ["rebase-merge", "rebase-apply"];
const UNFINISHED = [
  ...REBASE,
  ..."MERGE_HEAD MERGE_MSG MERGE_MODE MERGE_AUTOSTASH SQUASH_MSG CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD".split(" "),
  ..."ORIG_HEAD AUTO_MERGE sequencer BISECT_LOG BISECT_START refs/bisect".split(" "),
];
// They overrule any config that would hide a change.
const STATUS =
  "--porcelain=v2 --branch --no-ahead-behind -z --no-renames --untracked-files=all --ignore-submodules=none";
/** How many fields come before the path in each kind of line of git's status. */
const FIELDS: Record<string, number> = { "1": 8, u: 10, "?": 1 };

/** Changes nothing but the repository's store of objects. It takes one call of git where nothing is uncommitted. */
export async function readCheckout(context: WorktreeContext): Promise<Checkout> {
  const gitFolder = requireGitFolder(context);
  const lines = entriesOf(await git(context, "status", ...STATUS.split(" ")));
  const header = (name: string): string | undefined =>
    lines.find((line) => line.startsWith(`# branch.${name} `) && !line.endsWith(")"))?.split(" ")[2];
  const isInstalled = installedTest(context);
  const entries = lines
    .flatMap((line) => {
      const [words, count] = [line.split(" "), FIELDS[line.charAt(0)]];
      return count ? { kind: words[0], fields: words.slice(1, count), path: words.slice(count).join(" ") } : [];
    })
    .filter(({ kind, path }) => kind !== "?" || !isInstalled(path));
  const merging = readTrimmed(join(gitFolder, "MERGE_HEAD")).match(/^[\da-f]{40,64}$/gm) ?? [];
  const found = {
    head: header("oid") ?? "",
    branch: header("head"),
    submodules: entries.filter(({ fields }) => /^S.(?:M.|.U)$/.test(fields[1] ?? "")).map(({ path }) => path),
    isRebasing: REBASE.some((name) => existsSync(join(gitFolder, name))),
  };
  if (entries.length === 0 && merging.length === 0) return { ...found, edits: undefined };

  const unmerged = entries.flatMap(({ kind, fields, path }) =>
    [1, 2, 3].flatMap((stage) =>
      kind === "u" && Number(fields[1 + stage]) ? `${fields[1 + stage]} ${fields[5 + stage]} ${stage}\t${path}` : [],
    ),
  );
  const isGone = ({ kind, fields }: (typeof entries)[number]): boolean => fields[kind === "u" ? 5 : 4] === "000000";
  // A path that ends in a slash is a repository of its own.
  const present = entries.filter((entry) => !isGone(entry) && !entry.path.endsWith("/")).map(({ path }) => path);
  // It lies where a sandboxed git may write.
  const scratch = { ...context, index: join(gitFolder, "cotal-pi-edits") };
  const update = async (paths: string[], ...flags: string[]): Promise<void> => {
    const input = paths.map((path) => `${path}\0`).join("");
    if (input) await git({ ...scratch, input }, "-c", "core.safecrlf=false", "update-index", ...flags, "-z", "--stdin");
  };
  for (const end of ["", ".lock"]) rmSync(scratch.index + end, { force: true });
  ifPresent(() => copyIndex(join(gitFolder, "index"), scratch.index));
  await update(unmergedFiles(unmerged), "--force-remove");
  const staged = await git(scratch, "write-tree");
  await update(
    entries.filter(isGone).map(({ path }) => path),
    "--force-remove",
  );
  await update(present, "--add", "--remove", "--replace");
  const files = await git(scratch, "write-tree");
  rmSync(scratch.index, { force: true });
  return {
    ...found,
    edits: { files, staged, merging, unmerged, names: distinct(entries.map(({ path }) => path)).sort() },
  };
}

/** Forgets a merge or a rebase that is under way, and the locks of a git that was killed. Nothing else may run there. */
export function clearUnfinished(context: WorktreeContext): void {
  const gitFolder = requireGitFolder(context);
  clearLocks(context);
  for (const name of UNFINISHED) rmSync(join(gitFolder, name), { recursive: true, force: true });
}

export function clearLocks(context: WorktreeContext): void {
  const gitFolder = requireGitFolder(context);
  for (const name of ["index", "HEAD", "ORIG_HEAD"]) rmSync(join(gitFolder, `${name}.lock`), { force: true });
}

/** Makes the index and the tracked files those of a tree or a commit, whatever they were. */
export async function writeFiles(context: WorktreeContext, files: string): Promise<void> {
  await git(context, "read-tree", "--reset", "-u", "--no-recurse-submodules", files);
}

/** Makes edits uncommitted again, once their files are written. */
export async function restoreIndex(context: WorktreeContext, { at, staged, merging, unmerged }: Edits): Promise<void> {
  await git(context, "read-tree", "--reset", staged);
  if (unmerged.length > 0) {
    const removals = unmergedFiles(unmerged).map((path) => `0 ${"0".repeat(at.length)}\t${path}`);
    const input = [...removals, ...unmerged].map((entry) => `${entry}\0`).join("");
    await git({ ...context, input }, "update-index", "-z", "--index-info");
  }
  if (merging.length === 0) return;
  const write = (name: string, text: string): void =>
    writeFileSync(join(requireGitFolder(context), name), text, { flag: "wx" });
  write("MERGE_MSG", "Merge what has landed\n");
  write("MERGE_HEAD", `${merging.join("\n")}\n`);
}

/** Points HEAD at a branch or straight at a commit, and leaves the files and the index alone. With `from`, it must still be there. */
export async function pointHead(
  context: WorktreeContext,
  to: { branch: string } | { commit: string; from?: string },
): Promise<void> {
  const args =
    "branch" in to
      ? ["symbolic-ref", "HEAD", headRef(to.branch)]
      : ["update-ref", "--no-deref", "HEAD", to.commit, ...distinct([to.from])];
  await despiteLocks([join(requireGitFolder(context), "HEAD.lock")], () => git(context, ...args));
}

function requireGitFolder(context: WorktreeContext): string {
  const gitFolder = gitFolderOf(context);
  if (!gitFolder) throw new Failure("worktree_failed", `Git no longer knows ${context.folder} as a worktree.`);
  return gitFolder;
}
