import { existsSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import pLimit from "p-limit";
import * as v from "valibot";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import type { WorktreeSpec } from "../api/worktree.ts";
import { ifPresent, isFolder } from "../base/files.ts";
import { withLock } from "../base/lock.ts";
import { readRecord, writeRecord } from "../base/records.ts";
import { branchOf, projectFolder, worktreePath } from "../config/checkout.ts";
import { isTrusted } from "../config/pi-project.ts";
import { git, type GitContext } from "./git.ts";

/** One seat's worktree, whose top is `folder`. */
export interface WorktreeContext extends GitContext {
  seatId: string;
  spec: SeatSpec;
  worktree: WorktreeSpec;
  branch: string;
}

export function worktreeContextOf(seatId: string, spec: SeatSpec, env: SeatEnv): WorktreeContext | undefined {
  const { name, worktree } = spec;
  return worktree && { seatId, spec, env, worktree, folder: worktreePath(name, worktree), branch: branchOf(name) };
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
  /** The seats for which the worktree and its branch were made. A branch that was found has none. */
  madeFor: v.optional(v.string()),
  branchMadeFor: v.optional(v.string()),
  /** Until git has written all its files, nobody has worked there. */
  isWhole: v.boolean(),
  /** The setup command that has succeeded there. */
  setUpBy: v.optional(v.string()),
});
export type WorktreeRecord = v.InferOutput<typeof WorktreeRecord>;

const FORMAT = { schema: WorktreeRecord, migrations: [] };
// This process queues here, so that only others ever wait on the lock.
const oneAtATime = pLimit(1);

export function readWorktreeRecord(worktree: string): WorktreeRecord | undefined {
  return readRecord(fileBeside(worktree), FORMAT);
}

export function writeWorktreeRecord(worktree: string, claim: WorktreeRecord): WorktreeRecord {
  writeRecord(fileBeside(worktree), FORMAT, claim);
  return claim;
}

export function removeWorktreeRecord(worktree: string): void {
  rmSync(fileBeside(worktree), { force: true });
}

/** Git can trip over a worktree that another git is just adding, and two seats must not claim one. */
export function exclusively<T>(worktree: string, work: () => Promise<T>): Promise<T> {
  return oneAtATime(() => withLock(join(dirname(worktree), "..", ".lock"), work));
}

/** No worktree's name starts with a dot. */
function fileBeside(worktree: string): string {
  return join(dirname(worktree), `.${basename(worktree)}.json`);
}

/** Pi decides trust by the path of a folder. These flags make its decision about the project hold in the worktree. */
export function trustFlags(spec: SeatSpec, env: SeatEnv): string[] {
  if (!spec.worktree) return [];
  const project = projectFolder(spec);
  const isProjectTrusted = isFolder(project) && isTrusted(env, project);
  if (isProjectTrusted === isTrusted(env, spec.cwd)) return [];
  return [isProjectTrusted ? "--approve" : "--no-approve"];
}
