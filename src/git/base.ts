// How a landing branch stands to its base, which is the person's branch.
import { shellLine } from "../base/text.ts";
import { git, gitAnswer, type GitContext } from "./git.ts";
import { changesBetween, commitTree, contains, distinct, mergeCommits, unmergedFiles } from "./repository.ts";
import { treeOf } from "./snapshot.ts";
import { literally } from "./work.ts";

export interface Sides {
  tip: string;
  base: string;
  /** An earlier commit of the base that the tip has. As a merge base, it lets the person amend or rebase their own commits. */
  followed?: string;
}

// A squash is looked for among this many commits, by this many of the files that it must have changed.
const MAX_COMMITS = 50;
const MAX_FILES = 200;

/** Whether the base has all the work of the tip, by a merge, a squash or cherry-picks. */
export async function isInBase(repository: GitContext, { tip, base, followed }: Sides): Promise<boolean> {
  if (tip === followed || (await contains(repository, [base], tip))) return true;
  if (await contains(repository, [tip], base)) return false;
  if (await addsNothing(repository, tip, base, followed)) return true;
  // The person may have changed the same lines since, or reverted them.
  for (const commit of await possibleSquashes(repository, tip, base))
    if (await addsNothing(repository, tip, commit, followed)) return true;
  return wasPicked(repository, tip, base);
}

async function addsNothing(repository: GitContext, tip: string, commit: string, followed?: string): Promise<boolean> {
  const { tree, isClean } = await mergeCommits(repository, tip, commit, [followed]);
  return isClean && tree === (await treeOf(repository, commit));
}

/** The base's commits that changed one of the tip's files, oldest first. */
async function possibleSquashes(repository: GitContext, tip: string, base: string): Promise<string[]> {
  const fork = await gitAnswer(repository, "merge-base", tip, base);
  if (!fork.isYes) return [];
  const files = (await changesBetween(repository, fork.stdout, tip))
    .slice(0, MAX_FILES)
    .map(({ path }) => literally(path));
  const commits = await git(repository, "rev-list", "--first-parent", "--reverse", base, "--not", tip, "--", ...files);
  return distinct(commits.split("\n"))
    .filter((commit) => commit !== base)
    .slice(0, MAX_COMMITS);
}

/** Whether each commit has a twin in the base. A merge may hold changes that no twin shows, so there must be none. */
async function wasPicked(repository: GitContext, tip: string, base: string): Promise<boolean> {
  return (await git(repository, "rev-list", "-1", "--cherry-pick", "--right-only", `${base}...${tip}`, "--")) === "";
}

/** The commit that merges the base into the tip, or the files that conflict. */
export async function mergeBase(
  repository: GitContext,
  { tip, base, followed }: Sides,
  message: string,
): Promise<{ commit: string } | { conflicts: string[] }> {
  let merged = await mergeCommits(repository, tip, base, [followed]);
  // The person may have squashed the earlier part of the work, which later tasks then built on.
  const squashed = merged.isClean ? undefined : await lastInBase(repository, { tip, base, followed });
  if (squashed) merged = await mergeCommits(repository, tip, base, [followed, squashed]);
  if (!merged.isClean) return { conflicts: unmergedFiles(merged.unmerged) };
  return { commit: await commitTree(repository, merged.tree, [tip, base], message) };
}

async function lastInBase(repository: GitContext, { tip, base, followed }: Sides): Promise<string | undefined> {
  const earlier = await git(
    repository,
    "rev-list",
    "--first-parent",
    "--skip=1",
    `-${MAX_COMMITS}`,
    tip,
    "--not",
    base,
    "--",
  );
  for (const commit of distinct(earlier.split("\n")))
    if (await addsNothing(repository, commit, base, followed)) return commit;
  return undefined;
}

/** For a landing branch that has been deleted or renamed while it held work. `set` was its tip. */
export function branchIsGone(branch: string, set: string, base: string): string {
  const putAt = (commit: string): string => shellLine(["git", "branch", branch, commit]);
  return `${branch} is gone, with landed work that ${base} lacks. Put it back with "${putAt(set.slice(0, 12))}", or give that work up with "${putAt(base)}".`;
}
