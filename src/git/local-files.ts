// Gives one of our checkouts what the person's has and no commit holds: hooks, instructions and ignored files.
import { existsSync, lstatSync, mkdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, isAbsolute, join, posix, relative, resolve } from "node:path";
import type { WorktreeSpec } from "../api/worktree.ts";
import { ifReadable, replaceFile } from "../base/files.ts";
import { ancestors } from "../config/recorded-mesh.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import { isWithin } from "../process/sandbox/bubblewrap.ts";
import { readIfFile } from "../process/sandbox/git-config.ts";
import { entriesOf, git, gitAnswer } from "./git.ts";
import { inRepository } from "./repository.ts";
import { literally } from "./work.ts";
import type { SeatContext } from "./worktree.ts";

export interface LocalFiles {
  /** The ignored files to copy, as paths from the top of the checkout. */
  paths: string[];
  hasPostCheckout: () => boolean;
}

/** Pi reads the first of these in its folder, and in each folder above it. */
const INSTRUCTIONS = ["AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"];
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
      settings.some(([, event]) => event === "post-checkout"),
  };
}

/** Leaves alone what the branch tracks, and takes back what it does not ignore, since the agent would commit that. */
export async function copyLocalFiles(context: SeatContext, { paths }: LocalFiles): Promise<void> {
  const [from, to] = [realPlace(context.worktree.checkout), realPlace(context.folder)];
  // The agent may have put a link or a file where a folder was.
  const isReachable = (folder: string): boolean =>
    folder === to ||
    (isReachable(dirname(folder)) && (lstatSync(folder, { throwIfNoEntry: false })?.isDirectory() ?? true));
  const due = paths.filter(
    (path) =>
      !path.endsWith("/") && isReachable(dirname(join(to, path))) && !isCopied(join(from, path), join(to, path)),
  );
  if (due.length === 0) return;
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
  const exposed = entriesOf(await git(context, "ls-files", "-z", "--others", "--exclude-standard"));
  for (const path of exposed.filter((each) => copied.has(each))) {
    rmSync(join(to, path));
    context.tell(`It goes without ${path}, which its branch does not ignore. Commit the rule that ignores it.`);
  }
}

/** Puts the instructions from above the checkout into the folder above its worktrees, where Pi finds them. */
export function copyInstructionsAbove({ checkout, parent }: WorktreeSpec): void {
  const text = ancestors(dirname(checkout))
    .filter((folder) => !isWithin(parent, folder))
    .flatMap((folder) => instructionsIn(folder).slice(0, 1))
    .map((path) => `From ${path}:\n\n${readIfFile(path)}`)
    .toReversed()
    .join("\n\n")
    .trim();
  const file = join(parent, "AGENTS.md");
  if (text === readIfFile(file)) return;
  if (text) replaceFile(file, text, { flush: false });
  else rmSync(file);
}

function instructionsIn(folder: string): string[] {
  return INSTRUCTIONS.map((name) => join(folder, name)).filter(isFile);
}

function isCopied(source: string, target: string): boolean {
  return isFile(source) && isFile(target) && readFileSync(source).equals(readFileSync(target));
}

function isFile(path: string): boolean {
  return ifReadable(() => statSync(path))?.isFile() ?? false;
}
