// Runs `setup` in one of our checkouts, and tells the files that it installed from those that anyone made later.
import { lstatSync, mkdirSync, readFileSync, renameSync, rmSync, type Stats } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { basename, dirname, join } from "node:path";
import pLimit from "p-limit";
import * as v from "valibot";
import { ifPresent, ifReadable, listFolder, PRIVATE_FOLDER, replaceFile } from "../base/files.ts";
import { digest } from "../base/text.ts";
import { besideWorktree } from "../config/checkout.ts";
import { unattendedEnv } from "../config/seat-env.ts";
import { type Check, runCommand, type Verdict } from "../process/check.ts";
import { authorEnv, entriesOf, git, type GitContext } from "./git.ts";
import { copyLocalFiles, type LocalFiles } from "./local-files.ts";
import { filesNamedBy } from "./protect.ts";
import { changesBetween } from "./repository.ts";
import type { SeatContext, WorktreeContext } from "./worktree.ts";

/** `key` stands for all that the setup went by, and `files` has the stamp of each path that it left. */
interface Installed {
  key: string;
  files: Map<string, string>;
}
const InstalledFile = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ key: v.string(), files: v.array(v.tuple([v.string(), v.string()])) }),
);

// The manifests count too, since a project may have no lockfile, or one that no longer fits.
const SETUP_INPUTS = `*.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json npm-shrinkwrap.json go.sum go.mod
  package.json Cargo.toml pyproject.toml setup.py setup.cfg requirements*.txt Pipfile Gemfile composer.json pom.xml
  build.gradle build.gradle.kts .gitmodules`.split(/\s+/);
const FOLDER = "folder";

/** A hundred installs at once would only make every one of them late. */
export const heavyWork = pLimit(Math.max(availableParallelism(), 2));

/** Comparing with the files that were last asked about spares a walk through the whole tree. */
const lastKeys = new Map<string, { files: string; key: string }>();

/** Changes whenever the setup has to run again for these files, which are a tree or a commit. */
export async function setupKey(repository: GitContext, { worktree }: WorktreeContext, files: string): Promise<string> {
  const { setup, subfolder } = worktree;
  if (setup === undefined) return "";
  const named = filesNamedBy(setup, subfolder).map((path) => `:(literal)${path}`);
  const paths = ["--", ...SETUP_INPUTS.map((name) => `:(glob)**/${name}`), ...named];
  const subject = JSON.stringify([repository.folder, setup, subfolder]);
  const last = lastKeys.get(subject);
  // Git may have pruned those files since. Any other error comes again below.
  const changes = last && (await changesBetween(repository, last.files, files, ...paths).catch(() => undefined));
  if (last && changes?.length === 0) {
    last.files = files;
    return last.key;
  }
  const found = await changesBetween(repository, undefined, files, ...paths);
  const inputs = found.filter(({ path }) => named.includes(`:(literal)${path}`) || isSetupInput(path));
  const hasSubmodules = inputs.some(({ path }) => path === ".gitmodules");
  const submodules = hasSubmodules ? entriesOf(await git(repository, "ls-tree", "-r", "-d", "-z", files)) : [];
  const key = digest(
    JSON.stringify([setup, subfolder, inputs, submodules.filter((entry) => entry.startsWith("160000"))]),
  );
  if (!hasSubmodules) lastKeys.set(subject, { files, key });
  return key;
}

/** A folder that the command names has matched all the files in it. */
function isSetupInput(path: string): boolean {
  return SETUP_INPUTS.some((glob) => {
    const [start = "", end] = glob.split("*");
    return end === undefined ? basename(path) === start : basename(path).startsWith(start) && path.endsWith(end);
  });
}

export function isSetUp(context: WorktreeContext, key: string): boolean {
  return (readInstalled(context)?.key ?? "") === key;
}

/** The one place where `--setup` runs. It starts with nothing installed, and gives the verdict if it fails. */
export async function runSetup(
  context: SeatContext,
  { key, files, local, outputFile }: { key: string; files: string; local: LocalFiles; outputFile?: string },
  signal: AbortSignal,
): Promise<Verdict | undefined> {
  const command = context.worktree.setup;
  forgetInstalled(context);
  await sweep(context);
  if (command === undefined) return undefined;
  await copyLocalFiles(context, local);
  const verdict = await heavyWork(() => {
    signal.throwIfAborted();
    context.tell(`Setting its worktree up: ${command}`);
    const env = { ...authorEnv(context.spec), ...unattendedEnv(context.env) };
    return runCommand({ ...commandIn(context, command), env, outputFile }, signal);
  });
  signal.throwIfAborted();
  // What it changed in tracked files would pass for the agent's edits, or be checked in the place of the commit.
  await git(context, "read-tree", "--reset", "-u", "--no-recurse-submodules", files);
  if (verdict?.passed) await noteInstalled(context, key);
  else await sweep(context);
  return verdict?.passed ? undefined : verdict;
}

/** Copies the local files and runs `post-checkout`, as `git worktree add` would. As with git, a hook that fails undoes nothing. */
export async function finishCheckout(
  context: SeatContext,
  { head, files, local }: { head: string; files: string; local: LocalFiles },
  signal: AbortSignal,
): Promise<void> {
  await copyLocalFiles(context, local);
  if (!local.hasPostCheckout()) return;
  const command = `git hook run --ignore-missing post-checkout -- ${"0".repeat(head.length)} ${head} 1`;
  const verdict = await runCommand(commandIn(context, command), signal);
  signal.throwIfAborted();
  if (verdict?.passed === false) context.tell(`The post-checkout hook failed:\n${verdict.output}`);
  await git(context, "read-tree", "--reset", "-u", "--no-recurse-submodules", files);
}

export function commandIn({ spec, env, commandMark: mark, policy, onRefused }: SeatContext, command: string): Check {
  const timeoutMs = spec.limits["verify-timeout"];
  return { command, cwd: spec.cwd, env, mark, timeoutMs, sandbox: policy && { policy, onRefused } };
}

/** Takes the files that git does not track, or those of them that the flags choose, for what the setup installed. */
export async function noteInstalled(context: WorktreeContext, key: string, ...flags: string[]): Promise<void> {
  const files: [string, string][] = [];
  await walk(context.folder, await untracked(context, ...flags), (path, stats) => {
    files.push([path, stampOf(stats)]);
    return true;
  });
  // If it is lost, the setup only runs again.
  replaceFile(besideWorktree(context.folder, "installed"), JSON.stringify({ key, files }), { flush: false });
}

export function forgetInstalled(context: WorktreeContext): void {
  rmSync(besideWorktree(context.folder, "installed"), { force: true });
}

/** Says of a path whether it still is as the setup left it. */
export function installedTest(context: WorktreeContext): (path: string) => boolean {
  let files: Map<string, string> | undefined;
  return (path) => {
    const stamp = (files ??= readInstalled(context)?.files ?? new Map<string, string>()).get(path.replace(/\/$/, ""));
    const stats = stamp === undefined ? undefined : statsOf(join(context.folder, path));
    return stats !== undefined && stampOf(stats) === stamp;
  };
}

/**
 * Leaves only the files that are in the index or that the setup installed. The others go to `aside`, or are deleted.
 * Where an installed file was changed or removed, the setup is due again.
 */
export async function sweep(
  context: WorktreeContext,
  aside?: string,
  submodules: readonly string[] = [],
): Promise<void> {
  const installed = readInstalled(context)?.files ?? new Map<string, string>();
  const made = [...submodules];
  await walk(context.folder, await untracked(context), (path, stats) => {
    const isInstalled = installed.get(path) === stampOf(stats);
    if (isInstalled) installed.delete(path);
    else made.push(path);
    return isInstalled;
  });
  // What is left of the list was not met, though it may only have become tracked.
  const isIntact =
    submodules.length === 0 &&
    [...installed].every(([path, stamp]) => {
      const stats = statsOf(join(context.folder, path));
      return stats && stampOf(stats) === stamp;
    });
  for (const path of made) {
    if (aside) await moveOver(join(context.folder, path), join(aside, path));
    else await rm(join(context.folder, path), { recursive: true, force: true });
  }
  if (!isIntact && context.worktree.setup !== undefined) forgetInstalled(context);
}

/** Puts back what `sweep` moved aside. */
export async function bringBack(context: WorktreeContext, aside: string): Promise<void> {
  for (const name of listFolder(aside)) await moveOver(join(aside, name), join(context.folder, name));
  await rm(aside, { recursive: true, force: true });
}

/** Folders are merged, and anything else is replaced. It follows no link, since an agent may have made it. */
async function moveOver(from: string, to: string): Promise<void> {
  const [source, target] = [statsOf(from), statsOf(to)];
  if (!source) return;
  if (source.isDirectory() && target?.isDirectory()) {
    for (const name of await readdir(from)) await moveOver(join(from, name), join(to, name));
    return rm(from, { recursive: true });
  }
  if (target) await rm(to, { recursive: true });
  mkdirSync(dirname(to), PRIVATE_FOLDER);
  renameSync(from, to);
}

async function untracked(context: WorktreeContext, ...flags: string[]): Promise<string[]> {
  const entries = entriesOf(await git(context, "ls-files", "-z", "--others", "--directory", ...flags));
  return entries.map((path) => path.replace(/\/$/, ""));
}

/** Goes into a folder only if `visit` says so. */
async function walk(top: string, paths: string[], visit: (path: string, stats: Stats) => boolean): Promise<void> {
  for (const path of paths) {
    const stats = statsOf(join(top, path));
    if (!stats || !visit(path, stats) || !stats.isDirectory()) continue;
    const names = await readdir(join(top, path));
    await walk(
      top,
      names.map((name) => `${path}/${name}`),
      visit,
    );
  }
}

function statsOf(path: string): Stats | undefined {
  return ifReadable(() => lstatSync(path));
}

function stampOf(stats: Stats): string {
  return stats.isDirectory() ? FOLDER : `${stats.size} ${stats.mtimeMs}`;
}

function readInstalled(context: WorktreeContext): Installed | undefined {
  const result = v.safeParse(
    InstalledFile,
    ifPresent(() => readFileSync(besideWorktree(context.folder, "installed"), "utf8")),
  );
  return result.success ? { key: result.output.key, files: new Map(result.output.files) } : undefined;
}
