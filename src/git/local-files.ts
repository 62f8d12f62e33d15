// Gives one of our checkouts what the person's has and no commit holds: hooks, instructions, Pi's files and ignored files.
import { existsSync, lstatSync, mkdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, isAbsolute, join, posix, relative, resolve } from "node:path";
import { CannotStart } from "../api/errors.ts";
import type { WorktreeSpec } from "../api/worktree.ts";
import {
  ancestors,
  ifReadable,
  isFolder,
  isSamePath,
  listFolder,
  readTrimmed,
  realPlace,
  replaceFile,
} from "../base/files.ts";
import { isTrusted, piAgentFolder } from "../config/pi-project.ts";
import { isWithin } from "../process/sandbox/bubblewrap.ts";
import { ownConfigOf } from "../process/sandbox/git-copy.ts";
import { entriesOf, git, gitAnswer } from "./git.ts";
import { distinct, inRepository } from "./repository.ts";
import { literally } from "./work.ts";
import type { SeatContext } from "./worktree.ts";

export interface LocalFiles {
  /** The ignored files to copy, as paths from the top of the checkout. */
  paths: string[];
  hasPostCheckout: () => boolean;
}

/** Pi reads the first of these in its folder, and in each folder above it. */
const INSTRUCTIONS = ["AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"];
/** Pi fills these folders of `.pi` by itself, and the rules in `.gitignore` are ours to write. */
const PI_LEFT_OUT = ["npm", "git", "sessions", ".git", ".gitignore"];
const HOOK_SETTINGS = String.raw`^(core\.hookspath|hook\..*\.event)$`;

export async function findLocalFiles(context: SeatContext): Promise<LocalFiles> {
  const { checkout, subfolder, copy = [] } = context.worktree;
  const repository = inRepository(context);
  const { stdout } = await gitAnswer(repository, "config", "-z", "--type=path", "--get-regexp", HOOK_SETTINGS);
  const settings = entriesOf(stdout).map((entry) => entry.split("\n"));
  const [, hooks = join(repository.folder, "hooks")] = settings.findLast(([key]) => key === "core.hookspath") ?? [];
  // Git looks for a relative folder in each worktree, where husky's is missing because it is ignored.
  const isInCheckout = !isAbsolute(hooks) && /^(?!\.\.?(?:\/|$))/.test(posix.normalize(hooks));
  const instructions = ancestors(join(checkout, subfolder))
    .filter((folder) => isWithin(folder, checkout))
    .flatMap(instructionsIn);
  const wanted = [
    ...(isInCheckout ? [literally(hooks)] : []),
    ...instructions.map((path) => literally(relative(checkout, path))),
    ...copy.map((glob) => `:(glob)${posix.join(subfolder, glob)}`),
  ];
  // This runs outside the sandbox, so it must start no program that the config names.
  const list = ["-c", "core.fsmonitor=false", "ls-files", "-z", "--others", "--ignored", "--exclude-standard"];
  const hasFiles = wanted.length > 0 && existsSync(join(checkout, ".git"));
  return {
    paths: hasFiles ? entriesOf(await git({ ...context, folder: checkout }, ...list, "--", ...wanted)) : [],
    hasPostCheckout: () =>
      existsSync(resolve(context.folder, hooks, "post-checkout")) ||
      settings.some(([, event]) => event === "post-checkout") ||
      // In the sandbox, a setup that installs hooks changes only the config of its own worktree.
      /hookspath|post-checkout/i.test(ownConfigOf(context.folder)),
  };
}

/** Leaves alone what the branch tracks. Takes back and lists what it does not ignore, since the agent would commit that. */
export async function copyLocalFiles(context: SeatContext, { paths }: Pick<LocalFiles, "paths">): Promise<string[]> {
  const [from, to] = [realPlace(context.worktree.checkout), realPlace(context.folder)];
  const due = paths.filter(
    (path) => !path.endsWith("/") && isReachable(to, dirname(path)) && !isCopied(join(from, path), join(to, path)),
  );
  if (due.length === 0) return [];
  const tracked = new Set(entriesOf(await git(context, "ls-files", "-z")));
  const copied = new Set(due.filter((path) => !tracked.has(path)));
  for (const path of copied) {
    const [source, target] = [realPlace(join(from, path)), join(to, path)];
    rmSync(target, { recursive: true, force: true });
    mkdirSync(dirname(target), { recursive: true });
    // A link out of the checkout stays a link, so that the sandbox still decides whether it may be read.
    if (!isWithin(source, from)) symlinkSync(source, target);
    else if (isFile(source)) writeFileSync(target, readFileSync(source), { mode: statSync(source).mode, flag: "wx" });
  }
  const others = entriesOf(await git(context, "ls-files", "-z", "--others", "--exclude-standard"));
  const exposed = others.filter((path) => copied.has(path));
  for (const path of exposed) {
    rmSync(join(to, path));
    context.tell(`It goes without ${path}, which its branch does not ignore. Commit the rule that ignores it.`);
  }
  return exposed;
}

/** Gives the agent the files of `.pi` that its branch lacks, which may hold permission checks, and has git ignore them. */
export async function copyPiFiles(context: SeatContext): Promise<void> {
  const { checkout, subfolder } = context.worktree;
  const pi = posix.join(subfolder, ".pi");
  const filesIn = (path: string): string[] => {
    const place = join(checkout, path);
    if (!isFolder(place)) return [path];
    // Pi's own folder holds the person's logins, and lies here if the checkout is their home.
    if (isSamePath(place, piAgentFolder(context.env))) return [];
    const leftOut = path === pi ? PI_LEFT_OUT : [".git"];
    return listFolder(place).flatMap((name) => (leftOut.includes(name) ? [] : filesIn(`${path}/${name}`)));
  };
  const given = isFolder(join(checkout, pi)) ? filesIn(pi) : [];
  if (given.length === 0 || !isReachable(context.folder, pi)) return;
  const tracked = new Set(entriesOf(await git(context, "ls-files", "-z", "--", literally(pi))));
  // A folder on the way may be a submodule.
  const isTracked = (path: string): boolean => path !== "." && (tracked.has(path) || isTracked(dirname(path)));
  const paths = given.filter((path) => !isTracked(path));
  if (paths.length > 0 && !tracked.has(`${pi}/.gitignore`)) {
    const file = join(context.folder, pi, ".gitignore");
    const rules = paths.map((path) => path.slice(pi.length).replace(/[*?[\\ ]/g, "\\$&"));
    // The earlier rules stay, since their copies may still be here.
    const text = distinct(["/.gitignore", ...readTrimmed(file).split("\n"), ...rules]).join("\n");
    rmSync(file, { recursive: true, force: true });
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, `${text}\n`, { flag: "wx" });
  }
  const exposed = await copyLocalFiles(context, { paths });
  const checks = exposed.filter((path) => /^\/(?:extensions\/|settings\.json$)/.test(path.slice(pi.length)));
  if (checks.length > 0 && isTrusted(context.env, join(checkout, subfolder)))
    throw new CannotStart(
      "worktree_failed",
      `Its worktree would lack ${checks[0]}, and any permission checks in there. Commit that file, or a rule in ${pi}/.gitignore that ignores it.`,
    );
}

/** Puts the instructions from above the checkout into the folder above its worktrees, where Pi finds them. */
export function copyInstructionsAbove({ checkout, parent }: WorktreeSpec): void {
  const text = ancestors(dirname(checkout))
    .filter((folder) => !isWithin(parent, folder))
    .flatMap((folder) => instructionsIn(folder).slice(0, 1))
    .map((path) => `From ${path}:\n\n${readTrimmed(path)}`)
    .toReversed()
    .join("\n\n")
    .trim();
  const file = join(parent, "AGENTS.md");
  if (text === readTrimmed(file)) return;
  if (text) replaceFile(file, text, { flush: false });
  else rmSync(file);
}

function instructionsIn(folder: string): string[] {
  return INSTRUCTIONS.map((name) => join(folder, name)).filter(isFile);
}

/** The agent may have put a link or a file where a folder was. */
function isReachable(top: string, folder: string): boolean {
  if (folder === ".") return true;
  const isWayOpen = (): boolean => lstatSync(join(top, folder), { throwIfNoEntry: false })?.isDirectory() ?? true;
  return isReachable(top, dirname(folder)) && isWayOpen();
}

function isCopied(source: string, target: string): boolean {
  return isFile(source) && isFile(target) && readFileSync(source).equals(readFileSync(target));
}

function isFile(path: string): boolean {
  return ifReadable(() => statSync(path))?.isFile() ?? false;
}
