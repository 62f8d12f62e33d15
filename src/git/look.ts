import { statSync } from "node:fs";
import { join } from "node:path";
import pLimit from "p-limit";
import type { Commit, WorktreeStatus } from "../api/worktree.ts";
import { ifPresent } from "../base/files.ts";
import { isInBase } from "./base.ts";
import { authorEnv, entriesOf, git, gitAnswer } from "./git.ts";
import { landingFile, readLandingRecord } from "./landing-record.ts";
import { REMOTE_BASE } from "./remote.ts";
import { changesBetween, distinct, headRef, inRepository, readRefs, shortRef } from "./repository.ts";
import { installedTest } from "./setup.ts";
import { gitFolderOf, readWorktreeRecord, type WorktreeContext, type WorktreeRecord } from "./worktree.ts";

const MAX_FILES = 50;
const MAX_COMMITS = 100;
const MAX_SUBJECT_CHARS = 200;

// One merge moves the base of every seat.
const looks = pLimit(4);

/** Gives nothing if the worktree is not ready or not the seat's, or still has the stamp that is `known`. */
export async function lookIfChanged(
  context: WorktreeContext,
  known: string | undefined,
): Promise<{ status: WorktreeStatus; stamp: string } | undefined> {
  const record = readWorktreeRecord(context.folder);
  if (record?.owner !== context.seatId || !record.isWhole || !gitFolderOf(context)) return undefined;
  const stamp = stampOf(context, record);
  return stamp === known ? undefined : { status: await looks(() => lookAt(context, record)), stamp };
}

/** Changes with each commit, `git add` or checkout in the worktree, and when its base moves. It needs no git. */
export function stampOf(context: WorktreeContext, record: WorktreeRecord): string {
  const [{ repository }, bases] = [record, baseRefsOf(context, record)];
  const own = gitFolderOf(context) ?? context.folder;
  const files = [
    ...["HEAD", "index", "logs/HEAD", "reftable/tables.list"].map((name) => join(own, name)),
    ...[
      ...(bases.length > 0 ? bases : ["HEAD"]),
      `refs/heads/${context.branch}`,
      "packed-refs",
      "reftable/tables.list",
    ].map((name) => join(repository, name)),
  ];
  const stats = files.map((file) => ifPresent(() => statSync(file)));
  return stats.map((each) => each && `${each.ino} ${each.mtimeMs}`).join();
}

/** The landing branch beside its base, and what is not committed in the worktree. */
export async function lookAt(context: WorktreeContext, record: WorktreeRecord): Promise<WorktreeStatus> {
  const [repository, bases] = [inRepository(context), baseRefsOf(context, record)];
  const refs = await readRefs(repository, headRef(context.branch), ...bases);
  const base = bases.find((name) => refs.has(name));
  // Either branch may have been deleted since.
  const from = (base && refs.get(base)?.commit) || record.start;
  const tip = refs.get(headRef(context.branch))?.commit ?? from;
  const counts = await git(repository, "rev-list", "--count", "--left-right", `${from}...${tip}`, "--");
  const [behind = 0, own = 0] = counts.split("\t").map(Number);
  const ahead = own > 0 && behind > 0 && (await isInBase(repository, { tip, base: from })) ? 0 : own;
  const fork = ahead > 0 && behind > 0 ? (await gitAnswer(repository, "merge-base", from, tip)).stdout || from : from;
  const committed = ahead > 0 ? await changesBetween(repository, fork, tip) : [];
  const uncommitted = await uncommittedFiles(context);
  const files = distinct([...uncommitted, ...committed.map(({ path }) => path)]).sort();
  return {
    path: context.folder,
    branch: context.branch,
    base: baseNameOf(context, record, base),
    head: tip,
    ahead,
    behind,
    changed: files.length,
    uncommitted: uncommitted.length,
    files: files.slice(0, MAX_FILES),
    checkedAt: new Date().toISOString(),
  };
}

/** Seats that share a landing branch share its base. */
function baseOf(context: WorktreeContext, record: WorktreeRecord): string | undefined {
  return readLandingRecord(landingFile(context)).base ?? record.base;
}

/** The first that exists counts. The remote's base is not known until a fetch has found it. */
function baseRefsOf(context: WorktreeContext, record: WorktreeRecord): string[] {
  return distinct([context.worktree.push && REMOTE_BASE + context.branch, baseOf(context, record)]);
}

function baseNameOf(context: WorktreeContext, record: WorktreeRecord, ref: string | undefined): string {
  const [{ push }, base] = [context.worktree, baseOf(context, record)];
  if (ref?.startsWith(REMOTE_BASE)) return `${push}/${shortRef(base ?? "HEAD")}`;
  return base ? shortRef(base) : record.start.slice(0, 12);
}

/** The flags overrule any config that would hide a change. What the setup installed is nobody's edit. */
export async function uncommittedFiles(context: WorktreeContext): Promise<string[]> {
  const flags = ["--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none"];
  const isInstalled = installedTest(context);
  return entriesOf(await git(context, "status", ...flags)).flatMap((entry) => {
    const path = entry.slice("XY ".length);
    return entry.startsWith("??") && isInstalled(path) ? [] : path;
  });
}

/** The seat's own commits since `from`, oldest first. It leaves out what the seat only merged, picked or rebased. */
export async function commitsSince(context: WorktreeContext, from: string, to: string): Promise<Commit[]> {
  if (!from || !to || from === to) return [];
  const { GIT_AUTHOR_EMAIL: email } = { ...authorEnv(context.spec), ...context.env };
  const own = ["--fixed-strings", `--author=<${email}>`, "--cherry-pick", "--right-only", `--max-count=${MAX_COMMITS}`];
  const range = ["--ignore-missing", `${from}...${to}`, "--"];
  const lines = entriesOf(
    await git(context, "log", "-z", "--format=%H %s", "--reverse", "--no-merges", ...PLAIN_LOG, ...own, ...range),
  );
  return lines.map((line) => {
    const [hash = "", ...words] = line.split(" ");
    return { hash, subject: words.join(" ").slice(0, MAX_SUBJECT_CHARS).toWellFormed() };
  });
}

const PLAIN_LOG = ["--no-show-signature", "--no-renames", "--no-use-mailmap"];
