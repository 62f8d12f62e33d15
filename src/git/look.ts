import { statSync } from "node:fs";
import { join } from "node:path";
import type { Commit, WorktreeStatus } from "../api/worktree.ts";
import { ifPresent } from "../base/files.ts";
import { authorEnv, commitOf, entriesOf, git } from "./git.ts";
import { gitFolderOf, type WorktreeContext, type WorktreeRecord } from "./worktree.ts";

const MAX_FILES = 50;
const MAX_COMMITS = 100;
const MAX_SUBJECT_CHARS = 200;

/** Changes with each commit, `git add` or checkout in the worktree, and when its base moves. It needs no git. */
export function stampOf(context: WorktreeContext, { repository, base = "HEAD" }: WorktreeRecord): string {
  const own = gitFolderOf(context) ?? context.folder;
  const files = [
    ...["HEAD", "index", "logs/HEAD", "reftable/tables.list"].map((name) => join(own, name)),
    ...[base, `refs/heads/${context.branch}`, "packed-refs", "reftable/tables.list"].map((name) =>
      join(repository, name),
    ),
  ];
  const stats = files.map((file) => ifPresent(() => statSync(file)));
  return stats.map((each) => each && `${each.ino} ${each.mtimeMs}`).join();
}

export async function lookAt(context: WorktreeContext, { base, start }: WorktreeRecord): Promise<WorktreeStatus> {
  const head = await commitOf(context, "HEAD");
  const branch = await git(context, "symbolic-ref", "--quiet", "HEAD");
  // The base may have been deleted since, and a branch that the agent has just begun may have no commit.
  const ahead = ["--ignore-missing", head || start, "--not", start, ...(base ? [base] : []), "--"];
  const committed = entriesOf(await git(context, "log", "-z", "--format=", "--name-only", ...PLAIN_LOG, ...ahead));
  const uncommitted = await uncommittedFiles(context);
  const files = [...new Set([...uncommitted, ...committed])].sort();
  return {
    path: context.folder,
    branch: shortRef(branch) || null,
    base: base ? shortRef(base) : start.slice(0, 12),
    head,
    ahead: Number(await git(context, "rev-list", "--count", ...ahead)),
    changed: files.length,
    uncommitted: uncommitted.length,
    files: files.slice(0, MAX_FILES),
    checkedAt: new Date().toISOString(),
  };
}

/** The flags overrule any config that would hide a change. */
export async function uncommittedFiles(context: WorktreeContext): Promise<string[]> {
  const flags = ["--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=none"];
  return entriesOf(await git(context, "status", ...flags)).map((entry) => entry.slice("XY ".length));
}

/** The seat's own commits since `from`, oldest first. It leaves out what the seat only merged, picked or rebased. */
export async function commitsSince(context: WorktreeContext, from: string, to: string): Promise<Commit[]> {
  if (!from || !to || from === to) return [];
  const { GIT_AUTHOR_EMAIL: email } = { ...authorEnv(context.spec), ...context.env };
  const own = ["--fixed-strings", `--author=<${email}>`, "--cherry-pick", "--right-only", `--max-count=${MAX_COMMITS}`];
  const range = ["--ignore-missing", `${from}...${to}`, "--"];
  const lines = entriesOf(
    await git(context, "log", "-z", "--format=%H %s", "--reverse", ...PLAIN_LOG, ...own, ...range),
  );
  return lines.map((line) => {
    const [hash = "", ...words] = line.split(" ");
    return { hash, subject: words.join(" ").slice(0, MAX_SUBJECT_CHARS).toWellFormed() };
  });
}

const PLAIN_LOG = ["--no-show-signature", "--no-renames", "--no-use-mailmap"];

function shortRef(ref: string): string {
  return ref.replace(/^refs\/heads\//, "");
}
