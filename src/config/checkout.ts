import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { OptionError } from "../api/options.ts";
import type { SeatOptions, WorktreeChanges } from "../api/seat-options.ts";
import { type SeatSpec, TEAM_FILE } from "../api/seat-spec.ts";
import type { WorktreeSpec } from "../api/worktree.ts";
import { ancestors, ifPresent, ifReadable } from "../base/files.ts";
import { digest } from "../base/text.ts";
import { locateHome } from "./home.ts";

export const BRANCH_PREFIX = "cotal/";
// At four bytes a character, this still fits a file name.
const MAX_PLAIN_CHARS = 50;

/** The top of the git checkout that a folder is in, or the bare repository. */
export function findCheckout(folder: string): string | undefined {
  const real = ifPresent(() => realpathSync(folder));
  return real && ancestors(real).find((each) => existsSync(join(each, ".git")) || isBare(each));
}

/** The folder that all the checkouts of a folder's repository share. It needs no git. */
export function repositoryOf(folder: string): string | undefined {
  const top = findCheckout(folder);
  if (!top || !existsSync(join(top, ".git"))) return top;
  const read = (file: string): string =>
    ifReadable(() => (statSync(file).isFile() ? readFileSync(file, "utf8").trim() : "")) ?? "";
  const own = resolve(top, /^gitdir: (.+)/.exec(read(join(top, ".git")))?.[1] ?? ".git");
  const shared = resolve(own, read(join(own, "commondir")));
  return ifPresent(() => realpathSync(shared)) ?? shared;
}

export function chooseWorktree(
  options: Pick<SeatOptions, "worktree"> & WorktreeChanges,
  cwd: string,
  env: NodeJS.ProcessEnv,
): WorktreeSpec | undefined {
  // A seat of a team may say no to a worktree, where the defaults have one and settings for it.
  const stray = options.worktree === undefined && worktreeOptionAmong(options);
  if (stray) throw new OptionError(stray, `needs a worktree. Turn worktree on, or leave ${stray} out.`);
  if (!options.worktree) return undefined;
  const checkout = findCheckout(cwd);
  if (!checkout)
    throw new OptionError(
      "worktree",
      () =>
        `${cwd} is in no git repository, so it can have no worktree. Run "git init" there and make a first commit, or choose another folder.`,
      "worktree_failed",
    );
  const parent = join(locateHome(env).root, "worktrees", `${plainName(basename(checkout))}-${shortDigest(checkout)}`);
  const subfolder = isBare(checkout) ? "" : relative(checkout, realpathSync(cwd));
  return withWorktreeChanges({ checkout, subfolder, parent }, options);
}

export function worktreeOptionAmong(options: WorktreeChanges): string | undefined {
  return (["setup", "copy", "land", "protect", "review", "push"] as const).find((name) => options[name]);
}

export function withWorktreeChanges(
  worktree: WorktreeSpec,
  { setup, copy, land, protect, review, push }: WorktreeChanges,
): WorktreeSpec {
  return {
    ...worktree,
    setup: setup === undefined ? worktree.setup : (setup ?? undefined),
    copy: copy?.filter((glob) => glob !== "none") ?? worktree.copy,
    land: land ?? worktree.land,
    review: review === undefined ? worktree.review : (review ?? undefined),
    protect: protect?.filter((glob) => glob !== "none") ?? worktree.protect,
    push: push === undefined ? worktree.push : (push ?? undefined),
  };
}

/** Puts the `cwd` of a seat with a worktree into that worktree, so that all else need not know of the difference. */
export function placed(spec: SeatSpec): SeatSpec {
  const { name, worktree } = spec;
  return worktree ? { ...spec, cwd: join(worktreePath(name, worktree), worktree.subfolder) } : spec;
}

/** The folder that the seat was given. */
export function projectFolder({ cwd, worktree }: Pick<SeatSpec, "cwd" | "worktree">): string {
  return worktree ? join(worktree.checkout, worktree.subfolder) : cwd;
}

export function worktreePath(name: string, { parent }: WorktreeSpec): string {
  return join(parent, plainName(name));
}

/** A file of ours about a worktree. No worktree's name starts with a dot, and no sandbox shows what lies there. */
export function besideWorktree(worktree: string, kind: "json" | "installed" | "git"): string {
  return join(dirname(worktree), `.${basename(worktree)}.${kind}`);
}

export function branchOf(name: string): string {
  return BRANCH_PREFIX + plainName(name);
}

/** A name as a branch, a folder and a mail address can all have it. One that had to change gets a digest, to stay unique. */
export function plainName(name: string): string {
  const words = name.match(/[\p{L}\p{N}_-]+/gu) ?? [];
  const isPlain = words.join(".") === name && name.length <= MAX_PLAIN_CHARS && !/^-|\.lock$/.test(name);
  const start = words.join("-").replace(/^-+/, "").slice(0, MAX_PLAIN_CHARS).toWellFormed().replace("\ufffd", "");
  return isPlain ? name : `${start || "seat"}-${shortDigest(name)}`;
}

function shortDigest(text: string): string {
  return digest(text).slice(0, 6);
}

export function isBare(folder: string): boolean {
  return ["HEAD", "objects", "refs"].every((name) => existsSync(join(folder, name)));
}

/** The team file of this folder, or of the nearest one above it. */
export function teamFileAbove(folder: string): string | undefined {
  return ancestors(folder)
    .map((each) => join(each, TEAM_FILE))
    .find((path) => existsSync(path));
}

/** The folder to which the keys of tasks belong: that of the nearest team file, or else the checkout, or else this one. */
export function projectOf(folder: string): string {
  const real = ifPresent(() => realpathSync(folder)) ?? folder;
  return ancestors(real).find((each) => existsSync(join(each, TEAM_FILE))) ?? findCheckout(real) ?? real;
}
