// Git's plumbing for refs and commits. None of it reads or writes a checkout, and any error is thrown, never taken for an answer.
import { rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, posix } from "node:path";
import { ifPresent } from "../base/files.ts";
import { pause } from "../base/time.ts";
import { repositoryOf } from "../config/checkout.ts";
import { authorEnv, entriesOf, git, gitAnswer, type GitContext } from "./git.ts";
import { readWorktreeRecord, type WorktreeContext } from "./worktree.ts";

export interface Ref {
  commit: string;
  tree: string;
  parents: string[];
  /** The worktree that has it checked out, or "". */
  checkedOutIn: string;
  message: string;
}

/** Without `to` the ref is deleted. With `from` it must still be there, where "" means that it must not exist. */
export interface RefUpdate {
  ref: string;
  to: string | undefined;
  from?: string;
}

export interface Merged {
  /** The files, with markers where they conflict. */
  tree: string;
  isClean: boolean;
  /** The index's entries for the conflicts, as "MODE OBJECT STAGE\tPATH". */
  unmerged: string[];
}

const REF_FIELDS = ["refname", "objectname", "tree", "parent", "worktreepath", "contents"];
const UNION = "merge=union";
// Git holds a ref's lock for milliseconds, so one this old was left by a git that was killed.
const STALE_LOCK_MS = 10_000;

/** The seat's context in the repository's own folder, where commits get the seat's name. */
export function inRepository(context: WorktreeContext): GitContext {
  const folder =
    readWorktreeRecord(context.folder)?.repository ??
    repositoryOf(context.worktree.checkout) ??
    context.worktree.checkout;
  return { ...context, folder, env: { ...authorEnv(context.spec), ...context.env } };
}

export function headRef(branch: string): string {
  return `refs/heads/${branch}`;
}

export function shortRef(ref: string): string {
  return ref.replace(/^refs\/heads\//, "");
}

/** The refs of these names, and all below them, in one call. */
export async function readRefs(repository: GitContext, ...names: (string | undefined)[]): Promise<Map<string, Ref>> {
  const format = REF_FIELDS.map((field) => `%(${field})%00`).join("");
  const fields = (await git(repository, "for-each-ref", `--format=${format}`, ...distinct(names))).split("\0");
  const refs = new Map<string, Ref>();
  for (let at = 0; at + REF_FIELDS.length < fields.length; at += REF_FIELDS.length) {
    const [name = "", commit = "", tree = "", parents = "", checkedOutIn = "", message = ""] = fields.slice(
      at,
      at + REF_FIELDS.length,
    );
    refs.set(name.trim(), { commit, tree, parents: distinct(parents.split(" ")), checkedOutIn, message });
  }
  return refs;
}

/** Makes all of the updates or none. Only a kill can leave some of them made. */
export async function updateRefs(repository: GitContext, reason: string, ...updates: RefUpdate[]): Promise<void> {
  const lines = updates.map(({ ref, to, from }) => {
    if (to === undefined) return `delete ${ref}${from ? ` ${from}` : ""}\n`;
    return from === "" ? `create ${ref} ${to}\n` : `update ${ref} ${to}${from ? ` ${from}` : ""}\n`;
  });
  const packed = updates.some(({ to }) => to === undefined) ? ["packed-refs.lock", "packed-refs.new"] : [];
  const locks = [...updates.map(({ ref }) => `${ref}.lock`), ...packed, "reftable/tables.list.lock"];
  await despiteLocks(
    locks.map((name) => join(repository.folder, name)),
    () => git({ ...repository, input: lines.join("") }, "update-ref", "-m", `cotal-pi: ${reason}`, "--stdin"),
  );
}

/** If the work fails while one of these lock files exists, it is tried again once they are gone or known to be stale. */
export async function despiteLocks<T>(locks: readonly string[], work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    const lockedAt = (lock: string): number | undefined => ifPresent(() => statSync(lock).mtimeMs);
    const found = locks.map((lock) => ({ lock, since: lockedAt(lock) })).filter(({ since }) => since !== undefined);
    if (found.length === 0) throw error;
    for (const { lock, since = 0 } of found) {
      const staleAt = Math.min(since, Date.now()) + STALE_LOCK_MS;
      while (lockedAt(lock) === since && Date.now() < staleAt) await pause(50);
      if (lockedAt(lock) === since) rmSync(lock, { force: true });
    }
    return work();
  }
}

/** Whether the commit is in the history of one of the tips. */
export async function contains(repository: GitContext, tips: (string | undefined)[], commit: string): Promise<boolean> {
  if (tips.includes(commit)) return true;
  return (await git(repository, "rev-list", "-1", commit, "--not", ...distinct(tips), "--")) === "";
}

/** `files` is a tree, or a commit whose tree is meant. */
export function commitTree(
  repository: GitContext,
  files: string,
  parents: (string | undefined)[],
  message: string,
): Promise<string> {
  const flags = distinct(parents).flatMap((parent) => ["-p", parent]);
  return git({ ...repository, input: `${message}\n` }, "commit-tree", "--no-gpg-sign", `${files}^{tree}`, ...flags);
}

/**
 * Merges two commits as if the `shared` ones were in the history of `theirs` too, which makes them merge bases.
 * Git has a flag for that only from 2.40 on.
 */
export async function mergeCommits(
  repository: GitContext,
  ours: string,
  theirs: string,
  shared: (string | undefined)[] = [],
): Promise<Merged> {
  const other = await commitTree(repository, theirs, [theirs, ...shared], "landed");
  // Git labels the markers with the names that it is given, and this name means the commit whose message is "landed".
  const sides = [ours, `${other}^{/landed}`];
  const flags = ["--write-tree", "-z", "--no-messages", "--allow-unrelated-histories"];
  const merge = async (...config: string[]): Promise<Merged> => {
    const { isYes, stdout } = await gitAnswer(repository, ...config, "merge-tree", ...flags, ...sides);
    const [tree = "", ...unmerged] = entriesOf(stdout);
    if (!tree) throw new Error(`git merge-tree gave no result in ${repository.folder}.`);
    return { tree, isClean: isYes, unmerged };
  };
  const plain = await merge();
  const rules = await unionRules(repository, theirs, unmergedFiles(plain.unmerged));
  if (!rules.includes(UNION)) return plain;
  const file = join(tmpdir(), `cotal-pi-attributes-${process.getBuiltinModule("node:crypto").randomUUID()}`);
  writeFileSync(file, rules, { flag: "wx", mode: 0o600 });
  return merge("-c", `core.attributesFile=${file}`).finally(() => rmSync(file, { force: true }));
}

/**
 * Without a checkout, git reads no .gitattributes. These are the commit's rules for merging the paths, as one file.
 * Only a union is taken, since any other driver picks a side, or runs a program on what an agent wrote.
 */
async function unionRules(repository: GitContext, commit: string, paths: string[]): Promise<string> {
  if (paths.length === 0) return "";
  const folders = paths.flatMap((path) => path.split("/").map((_, depth, names) => names.slice(0, depth).join("/")));
  const files = distinct(folders.map((folder) => `:(literal)${posix.join(folder, ".gitattributes")}`));
  const flags = ["-zF", "--no-line-number", "--no-column", "--no-color", "--no-recurse-submodules"];
  const { stdout } = await gitAnswer(repository, "grep", ...flags, "-e", "merge", commit, "--", ...files);
  return [...stdout.matchAll(/^\w+:(.*)\.gitattributes\0[ \t]*([^\s#"]\S*)(?:.*[ \t])([-!]?merge(?:=\S+)?)(?!\S)/gm)]
    .map(([, folder = "", pattern = "", driver]) => ({ folder, pattern, driver }))
    .toSorted((a, b) => a.folder.length - b.folder.length)
    .map(({ folder, pattern, driver }) => {
      const below = pattern.includes("/") ? pattern.replace(/^\//, "") : `**/${pattern}`;
      return `${JSON.stringify(`/${folder.replace(/[*?[\\]/g, "\\$&")}${below}`)} ${driver === UNION ? UNION : "!merge"}\n`;
    })
    .join("");
}

export function unmergedFiles(unmerged: readonly string[]): string[] {
  return distinct(unmerged.map((entry) => entry.slice(entry.indexOf("\t") + 1)));
}

export interface Change {
  path: string;
  /** Git's letter: A, D, M or T. */
  status: string;
  /** The mode and the object before the change, and the object after it. They are zeros where there is no file. */
  oldMode: string;
  oldObject: string;
  newObject: string;
}

/** The files that differ. Without `from`, all files count as added. `more` are flags, and then "--" and pathspecs. */
export async function changesBetween(
  repository: GitContext,
  from: string | undefined,
  to: string,
  ...more: string[]
): Promise<Change[]> {
  const flags = ["-r", "-z", "--no-renames", "--ignore-submodules=none"];
  const entries = entriesOf(await git(repository, "diff-tree", ...flags, from ?? emptyTreeLike(to), to, ...more));
  return entries.flatMap((entry, at) => {
    if (at % 2 === 1) return [];
    const [oldMode = "", , oldObject = "", newObject = "", status = ""] = entry.slice(1).split(" ");
    return { path: entries[at + 1] ?? "", status, oldMode, oldObject, newObject };
  });
}

/** Git knows the empty tree without having stored it. Its id depends on the repository's hash function. */
function emptyTreeLike(object: string): string {
  const { createHash } = process.getBuiltinModule("node:crypto");
  return createHash(object.length === 40 ? "sha1" : "sha256")
    .update("tree 0\0")
    .digest("hex");
}

/** Without repeats and gaps. */
export function distinct(items: readonly (string | undefined)[]): string[] {
  return [...new Set(items.flatMap((item) => item || []))];
}
