import { execFile, type ExecFileException } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { CannotStart, Failure } from "../api/errors.ts";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import { realPlace } from "../base/files.ts";
import { inBackground } from "../base/errors.ts";
import { isOlder } from "../base/text.ts";
import { startTimer } from "../base/time.ts";
import { isBare, plainName } from "../config/checkout.ts";
import { unattendedEnv } from "../config/seat-env.ts";
import { noteChild } from "../process/notes.ts";
import { confine } from "../process/sandbox/confine.ts";
import type { SandboxPolicy } from "../process/sandbox/policy.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { killTree, withUmask } from "../process/tree.ts";

/** Where and for whom git runs. */
export interface GitContext {
  /** The top of a checkout or a worktree, or a repository's own folder. */
  folder: string;
  /** Where git runs, if `folder` is a repository's own. Relative paths start there, and it is no work tree. */
  cwd?: string;
  /** The seat for which it runs. Only `init` has none. */
  spec?: SeatSpec;
  env: SeatEnv;
  /** With the seat's mark, it is ended along with the seat's processes, also after a kill of the supervisor. */
  mark?: string;
  /** Another file than the worktree's own index. */
  index?: string;
  /** What git reads on stdin. */
  input?: string;
  /** Takes the place of the time limit. */
  signal?: AbortSignal;
  /** The seat's sandbox, if it has one. Git runs in it wherever it would read what the agent wrote. */
  policy?: () => SandboxPolicy | undefined;
}

const TIME_LIMIT_MS = 60_000;
/** In our worktrees and their submodules, a sandboxed agent may have written these, and this seat may have no sandbox. */
const NO_PROGRAMS = "'core.hooksPath=/dev/null' 'core.fsmonitor=false'";
const KILLED_IN_SANDBOX = 137;
/** The first with `merge-tree --write-tree`. */
const OLDEST_GIT = "2.38";
/** By the PATH that it was found on. */
const versions = new Map<string | undefined, string>();

/** With `--quiet`, git answers no by exiting with 1 and no message, which gives "". */
export async function git(context: GitContext, ...args: string[]): Promise<string> {
  return (await runGit(context, args, ({ stderr }) => !stderr && args.includes("--quiet"))).stdout;
}

/** For a command that answers no by exiting with 1, as `merge-tree` does for a conflict. */
export function gitAnswer(context: GitContext, ...args: string[]): Promise<{ isYes: boolean; stdout: string }> {
  return runGit(context, args, ({ stdout, stderr }) => stdout !== "" || !stderr);
}

/** The one place where we run git. `isNo` tells an answer from an error, where git has exited with 1. */
async function runGit(
  context: GitContext,
  args: string[],
  isNo: (printed: { stdout: string; stderr: string }) => boolean,
): Promise<{ isYes: boolean; stdout: string }> {
  const { folder, spec, env, mark, index, policy } = context;
  // Git judges the checkout by safe.directory and safe.bareRepository. Unless it is named, it would judge its .git again.
  const isNamed = folder !== spec?.worktree?.checkout && isBare(folder) && !existsSync(join(folder, ".git"));
  const isOurs = !isNamed && spec?.worktree && folder !== spec.worktree.checkout;
  const plain = {
    file: "git",
    args: ["-C", (isNamed && context.cwd) || folder, ...args],
    env: {
      ...unattendedEnv(env),
      // Given with --env, these two would point git at another repository.
      GIT_DIR: isNamed ? folder : undefined,
      GIT_WORK_TREE: undefined,
      // Or git would take a named repository for its own checkout, and start the file monitor outside the sandbox.
      GIT_IMPLICIT_WORK_TREE: isNamed ? "0" : undefined,
      GIT_CONFIG_PARAMETERS: isOurs
        ? `${env.GIT_CONFIG_PARAMETERS ?? ""} ${NO_PROGRAMS}`.trim()
        : env.GIT_CONFIG_PARAMETERS,
      GIT_INDEX_FILE: index,
      [SEAT_MARKER]: mark,
      // A look must not hold the index's lock just when the agent commits.
      GIT_OPTIONAL_LOCKS: "0",
      // A worktree that has lost its .git must not be taken for part of a repository around it.
      GIT_CEILING_DIRECTORIES: dirname(folder),
    },
  };
  const sandbox = policy?.();
  const isConfined = sandbox?.folder === realPlace(folder);
  // The first checkout has yet to write the seat's subfolder, and the project's .pi in it.
  const confined =
    sandbox && isConfined
      ? await confine({ ...sandbox, cwd: folder, readOnly: [] }, [plain.file, ...plain.args], plain.env, "git")
      : undefined;
  const { stdout, stderr, error, wasStopped } = await execute(confined ?? plain, context, confined !== undefined);
  await confined?.finish("");
  if (!error || (error.code === 1 && isNo({ stdout, stderr }))) return { isYes: !error, stdout };
  if (error.code === "ENOENT")
    throw new CannotStart("worktree_failed", "git is not on PATH. Install it, and try again.");
  // It did not start, as when the machine is short of processes.
  if (typeof error.code === "string") throw error;
  const ending = error.signal ? `It was ended by ${error.signal}.` : `It exited with ${error.code}.`;
  const why = wasStopped ? "It took too long." : stderr.trim().slice(-2000) || ending;
  // A kill says nothing of the repository, so the next try may well work.
  const wasKilled = !wasStopped && (error.signal || error.code === KILLED_IN_SANDBOX);
  throw new (wasKilled ? Failure : CannotStart)("worktree_failed", `git ${args[0]} failed in ${folder}: ${why}`);
}

/** A task takes some thirty calls of git, and Node's own `execFile` costs the daemon half of what execa does. */
async function execute(
  { file, args, env }: { file: string; args: string[]; env: NodeJS.ProcessEnv },
  { env: seatEnv, mark, input, signal }: GitContext,
  isConfined: boolean,
): Promise<{ stdout: string; stderr: string; error?: ExecFileException; wasStopped: boolean }> {
  const running = withUmask(seatEnv, () => promisify(execFile)(file, args, { cwd: "/", env, maxBuffer: Infinity }));
  const { child } = running;
  noteChild(child, mark);
  // A git that fails before it has read its input says why in its exit.
  child.stdin?.on("error", () => undefined).end(input);
  // With the option `signal`, Node would not wait for git to end.
  const stop = (): void => {
    // A bubblewrap that ends while it starts leaves a child that waits for ever. Once it is stopped, it can start none.
    if (!isConfined) child.kill();
    else if (child.pid && child.kill("SIGSTOP")) inBackground(killTree(child.pid), "Ending git failed", console.error);
  };
  // If something else has ended it, that child still holds the pipes open, until the next sweep.
  child.once(
    "exit",
    (_, killer) => isConfined && killer && [child.stdout, child.stderr].map((pipe) => pipe?.destroy()),
  );
  const limit = signal ? undefined : startTimer(TIME_LIMIT_MS, stop);
  signal?.addEventListener("abort", stop);
  if (signal?.aborted) stop();
  const {
    stdout = "",
    stderr = "",
    error,
  } = await running.then(
    (printed) => ({ ...printed, error: undefined }),
    (error: ExecFileException) => ({ stdout: error.stdout, stderr: error.stderr, error }),
  );
  limit?.cancel();
  signal?.removeEventListener("abort", stop);
  return { stdout: stdout.replace(/\n$/, ""), stderr, error, wasStopped: child.killed };
}

/** Gives git's version, unless that is too old for worktrees. */
export async function requireGit(env: SeatEnv): Promise<string> {
  const version = versions.get(env.PATH) ?? (await git({ folder: "/", env }, "version")).replace(/^git version /, "");
  if (isOlder(version, OLDEST_GIT))
    throw new CannotStart(
      "worktree_failed",
      `A worktree needs git ${OLDEST_GIT} or newer, and this is ${version}. Upgrade git.`,
    );
  versions.set(env.PATH, version);
  return version;
}

/** The commit that a name means, or "" if there is none. */
export function commitOf(context: GitContext, name: string): Promise<string> {
  return git(context, "rev-parse", "--verify", "--quiet", `${name}^{commit}`);
}

/** The entries of what git printed with `-z`. */
export function entriesOf(output: string): string[] {
  return output.split("\0").filter(Boolean);
}

/** Names the seat in its commits, with no change to any git config. The committer too, since a server may have none. */
export function authorEnv({ name, worktree }: SeatSpec): SeatEnv {
  if (!worktree) return {};
  // Git refuses a name that is all punctuation.
  const author = /[\p{L}\p{N}]/u.test(name) ? name : plainName(name);
  const email = `${plainName(name)}@cotal-pi.invalid`;
  return { GIT_AUTHOR_NAME: author, GIT_AUTHOR_EMAIL: email, GIT_COMMITTER_NAME: author, GIT_COMMITTER_EMAIL: email };
}
