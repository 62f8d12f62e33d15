import { existsSync, readFileSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import type { SeatEnv, SeatSpec } from "../api/seat-spec.ts";
import type { WorktreeSpec } from "../api/worktree.ts";
import { ifPresent, isFolder } from "../base/files.ts";
import { branchOf, worktreePath } from "../config/checkout.ts";
import { git, type GitSite } from "./git.ts";

/** One seat's worktree, whose top is `folder`. */
export interface Site extends GitSite {
  seatId: string;
  spec: SeatSpec;
  worktree: WorktreeSpec;
  branch: string;
}

export function siteOf(seatId: string, spec: SeatSpec, env: SeatEnv): Site | undefined {
  const { name, worktree } = spec;
  return worktree && { seatId, spec, env, worktree, folder: worktreePath(name, worktree), branch: branchOf(name) };
}

/** The folder in which git keeps the worktree's HEAD and index, as long as the two still know each other. */
export function gitFolderOf({ folder }: Site): string | undefined {
  const pointer = join(folder, ".git");
  const text = isFolder(pointer) ? undefined : ifPresent(() => readFileSync(pointer, "utf8"));
  const [, target] = /^gitdir: (.+)/.exec(text ?? "") ?? [];
  return target && existsSync(resolve(folder, target, "HEAD")) ? resolve(folder, target) : undefined;
}

/** Git refuses the path and the branch of a worktree whose folder is gone. A prune would touch the user's own too. */
export async function forgetMissing(site: Site, repository: string): Promise<void> {
  const path = join(realpathSync(dirname(site.folder)), basename(site.folder));
  const inRepository = { ...site, folder: repository };
  const listed = await git(inRepository, "worktree", "list", "--porcelain");
  // The second --force is for the lock that a killed `git worktree add` leaves.
  if (listed.split("\n").includes(`worktree ${path}`))
    await git(inRepository, "worktree", "remove", "--force", "--force", path);
}
