import { dirname } from "node:path";
import { execa } from "execa";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import { timeLimit } from "../base/time.ts";
import { unattendedEnv } from "../config/seat-env.ts";
import { SEAT_MARKER } from "../pi/process-tree.ts";
import { CannotStart } from "../pi/session-file.ts";

/** Where and for whom git runs. */
export interface GitSite {
  /** The top of a checkout or a worktree, or a repository's own folder. */
  folder: string;
  /** The seat for which it runs. Only `init` has none. */
  spec?: SeatSpec;
  env: SeatEnv;
  /** With the seat's mark, it is ended along with the seat's processes, also after a kill of the supervisor. */
  mark?: string;
  /** Takes the place of the time limit. */
  signal?: AbortSignal;
}

const TIME_LIMIT_MS = 60_000;
// Given with --env, these would point git at another repository.
const REDIRECTS = { GIT_DIR: undefined, GIT_WORK_TREE: undefined, GIT_INDEX_FILE: undefined };

/** The one place where we run git. With `--quiet`, git answers no by exiting with 1 and no message, which gives "". */
export async function git({ folder, env, mark, signal }: GitSite, ...args: string[]): Promise<string> {
  const result = await execa("git", ["-C", folder, ...args], {
    cwd: "/",
    env: {
      ...unattendedEnv(env),
      ...REDIRECTS,
      [SEAT_MARKER]: mark,
      // A look must not hold the index's lock just when the agent commits.
      GIT_OPTIONAL_LOCKS: "0",
      // A worktree that has lost its .git must not be taken for part of a repository around it.
      GIT_CEILING_DIRECTORIES: dirname(folder),
    },
    extendEnv: false,
    stdin: "ignore",
    cancelSignal: signal ?? timeLimit(TIME_LIMIT_MS),
    reject: false,
  });
  const { failed, exitCode, stdout, stderr, code, isCanceled } = result;
  if (!failed || (exitCode === 1 && !stderr && args.includes("--quiet"))) return stdout;
  if (code === "ENOENT") throw new CannotStart("worktree_failed", "git is not on PATH. Install it, and try again.");
  // It did not start, as when the machine is short of processes.
  if (code) throw result;
  const why = isCanceled ? "It took too long." : stderr.trim().slice(-2000) || result.shortMessage;
  throw new CannotStart("worktree_failed", `git ${args[0]} failed in ${folder}: ${why}`);
}

/** The commit that a name means, or "" if there is none. */
export function commitOf(site: GitSite, name: string): Promise<string> {
  return git(site, "rev-parse", "--verify", "--quiet", `${name}^{commit}`);
}

/** The entries of what git printed with `-z`. */
export function entriesOf(output: string): string[] {
  return output.split("\0").filter(Boolean);
}
