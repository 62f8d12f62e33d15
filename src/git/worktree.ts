import { existsSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import pLimit from "p-limit";
import * as v from "valibot";
import type { Refusal } from "../api/sandbox.ts";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import type { WorktreeSpec } from "../api/worktree.ts";
import { ifPresent, isFolder, realPlace } from "../base/files.ts";
import { withLock } from "../base/lock.ts";
import { readRecord, writeRecord } from "../base/records.ts";
import { besideWorktree, branchOf, projectFolder, worktreePath } from "../config/checkout.ts";
import { isTrusted } from "../config/pi-project.ts";
import { movedEnv } from "../process/moved-env.ts";
import { isWithin } from "../process/sandbox/bubblewrap.ts";
import { copiesFolder, takeLeftChanges } from "../process/sandbox/git-copy.ts";
import type { SandboxPolicy } from "../process/sandbox/policy.ts";
import { git, type GitContext } from "./git.ts";

/** One seat's worktree, whose top is `folder`. */
export interface WorktreeContext extends GitContext {
  seatId: string;
  spec: SeatSpec;
  worktree: WorktreeSpec;
  /** The landing branch. */
  branch: string;
}

/** What it takes to work in the worktree, and to land from it. */
export interface SeatContext extends WorktreeContext {
  mark: string;
  /** For a setup, a hook or a check. All that has this mark is ended around each of them, so Pi must not have it. */
  commandMark: string;
  /** Where the whole output of a check goes. The agent must be able to read it, also in the sandbox. */
  outputFolder: string;
  /** The environment in which git talks to the remote, for a seat that pushes. Nothing else may get it. */
  pushEnv?: SeatEnv;
  /** Whether the seat of that id may still work. */
  isInService: (seatId: string) => boolean;
  tell: (text: string) => void;
  onRefused: (refusals: Refusal[]) => void;
}

export function worktreeContextOf(seatId: string, spec: SeatSpec, env: SeatEnv): WorktreeContext | undefined {
  const { name, worktree } = spec;
  return (
    worktree && {
      seatId,
      spec,
      env,
      worktree,
      folder: worktreePath(name, worktree),
      branch: worktree.land ?? branchOf(name),
    }
  );
}

/** The same seat in another checkout of ours, which takes the place of its worktree in its variables and its sandbox too. */
export function contextAt(context: SeatContext, folder: string): SeatContext {
  const { spec, worktree, policy } = context;
  const movedPolicy = (): SandboxPolicy | undefined => {
    const own = policy?.();
    if (!own) return undefined;
    const moved = (path: string): string => {
      const top = [own.folder, context.folder].find((each) => isWithin(path, each));
      return top === undefined ? path : realPlace(folder) + path.slice(top.length);
    };
    const [writable, readOnly] = [own.writable.map(moved), own.readOnly.map(moved)];
    return { ...own, folder: moved(own.folder), cwd: moved(own.cwd), writable, readOnly };
  };
  const env = movedEnv(context.env, context.folder, folder);
  return { ...context, folder, env, spec: { ...spec, cwd: join(folder, worktree.subfolder) }, policy: movedPolicy };
}

/** The folder in which git keeps the worktree's HEAD and index, as long as the two still know each other. */
export function gitFolderOf({ folder }: WorktreeContext): string | undefined {
  const pointer = join(folder, ".git");
  const text = isFolder(pointer) ? undefined : ifPresent(() => readFileSync(pointer, "utf8"));
  const [, target] = /^gitdir: (.+)/.exec(text ?? "") ?? [];
  return target && existsSync(resolve(folder, target, "HEAD")) ? resolve(folder, target) : undefined;
}

/** Git refuses the path and the branch of a worktree whose folder is gone. A prune would touch the user's own too. */
export async function forgetMissing(context: WorktreeContext, repository: string): Promise<void> {
  const path = join(realpathSync(dirname(context.folder)), basename(context.folder));
  const inRepository = { ...context, folder: repository };
  const copies = copiesFolder({ worktree: path });
  await takeLeftChanges(copies);
  rmSync(copies, { recursive: true, force: true });
  const listed = await git(inRepository, "worktree", "list", "--porcelain");
  // The second --force is for the lock that a killed `git worktree add` leaves.
  if (listed.split("\n").includes(`worktree ${path}`))
    await git(inRepository, "worktree", "remove", "--force", "--force", path);
}

/** What we know of a worktree. It lies beside the worktree and outlives its seat, as the work does. */
export const WorktreeRecord = v.object({
  /** The id of the seat that works there. The next seat of the same name takes its place. */
  owner: v.string(),
  /** The repository's own folder, which all its worktrees share. */
  repository: v.string(),
  /** The ref that the checkout was on, and its commit at that time. */
  base: v.optional(v.string()),
  start: v.string(),
  /** The seat for which the worktree was made. */
  madeFor: v.optional(v.string()),
  /** Until git has written all its files, nobody has worked there. */
  isWhole: v.boolean(),
  /** The setup command that an earlier release ran there. */
  setUpBy: v.optional(v.string()),
  /** The branch of work in it. One from an earlier release or an import has none yet. */
  holds: v.optional(
    v.variant("stage", [
      // The folder has the truth. While HEAD is detached, `saved` says which state of it went into which commit.
      v.object({
        stage: v.literal("open"),
        branch: v.string(),
        saved: v.optional(v.object({ state: v.string(), commit: v.string() })),
        /** The head that had landed when the branch was dropped. If the agent goes on, that is its merge base. */
        droppedAt: v.optional(v.string()),
      }),
      // The branch has the truth, and the ignored files are on their way out. Those of a branch that is gone are not kept.
      v.object({
        stage: v.literal("leaving"),
        branch: v.string(),
        isKept: v.boolean(),
        files: v.optional(v.string()),
        submodules: v.array(v.string()),
      }),
      // Nothing in the folder is anyone's work.
      v.object({ stage: v.literal("empty") }),
    ]),
  ),
});
export type WorktreeRecord = v.InferOutput<typeof WorktreeRecord>;

const FORMAT = { schema: WorktreeRecord, migrations: [] };
// This process queues here, so that only others ever wait on the lock.
const oneAtATime = pLimit(1);

export function readWorktreeRecord(worktree: string): WorktreeRecord | undefined {
  return readRecord(besideWorktree(worktree, "json"), FORMAT);
}

export function writeWorktreeRecord(worktree: string, claim: WorktreeRecord): WorktreeRecord {
  writeRecord(besideWorktree(worktree, "json"), FORMAT, claim);
  return claim;
}

export function removeWorktreeRecord(worktree: string): void {
  rmSync(besideWorktree(worktree, "json"), { force: true });
}

/** Git can trip over a worktree that another git is just adding, and two seats must not claim one. */
export function exclusively<T>(worktree: string, work: () => Promise<T>): Promise<T> {
  return oneAtATime(() => withLock(join(dirname(worktree), "..", ".lock"), work));
}

/** Pi decides trust by the path of a folder. These flags make its decision about the project hold in the worktree. */
export function trustFlags(spec: SeatSpec, env: SeatEnv): string[] {
  if (!spec.worktree) return [];
  const project = projectFolder(spec);
  const isProjectTrusted = isFolder(project) && isTrusted(env, project);
  if (isProjectTrusted === isTrusted(env, spec.cwd)) return [];
  return [isProjectTrusted ? "--approve" : "--no-approve"];
}
