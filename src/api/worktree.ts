import { dirname } from "node:path";
import * as v from "valibot";
import { counted } from "../base/text.ts";

/** What `--worktree` asks for. The seat's `cwd` and its branch follow from this and its name. */
export const WorktreeSpec = v.object({
  /** The top of the checkout that the seat was given, or a bare repository. */
  checkout: v.string(),
  /** The folder that the seat was given, as a path from that top. */
  subfolder: v.string(),
  /** The folder that holds the worktrees of that checkout. */
  parent: v.string(),
  /** The shell command that makes a new worktree ready. */
  setup: v.optional(v.string()),
  /** The branch that its work lands on, if that is not cotal/NAME. */
  land: v.optional(v.string()),
  /** The name or the `@role` that reviews each task before it lands. */
  review: v.optional(v.string()),
  /** Globs of the files that a change may not weaken its check by. They take the place of the default list. */
  protect: v.optional(v.array(v.string())),
  /** The remote whose branch is the landing branch. */
  push: v.optional(v.string()),
});
export type WorktreeSpec = v.InferOutput<typeof WorktreeSpec>;

export const Commit = v.object({ hash: v.string(), subject: v.string() });
export type Commit = v.InferOutput<typeof Commit>;

/** A seat's worktree in `status --json`, as it was at `checkedAt`. */
export const WorktreeStatus = v.object({
  path: v.string(),
  /** The landing branch. */
  branch: v.nullable(v.string()),
  /** The branch that the worktree was made from, or the commit if there was none. */
  base: v.string(),
  /** The tip of the landing branch. */
  head: v.string(),
  /** How many of its commits the base lacks. */
  ahead: v.number(),
  /** How many of the base's commits it lacks. */
  behind: v.optional(v.number(), 0),
  /** How many files those commits change, or have changes that are not committed. */
  changed: v.number(),
  uncommitted: v.number(),
  /** The first of the changed files. */
  files: v.array(v.string()),
  checkedAt: v.string(),
  /** What a purge has left in place, and why. */
  kept: v.optional(v.string()),
});
export type WorktreeStatus = v.InferOutput<typeof WorktreeStatus>;

export function describeBranch({ branch, ahead, behind, base, changed, uncommitted }: WorktreeStatus): string {
  const lag = behind > 0 ? ` and ${behind} behind` : "";
  const pending = uncommitted > 0 ? `, ${uncommitted} not committed` : "";
  return `${branch ?? "No branch"}: ${counted(ahead, "commit")} ahead of ${base}${lag}, ${counted(changed, "file")} changed${pending}`;
}

/** Seats that land on one branch of one checkout, with that branch as it was last seen and the edits of them all. */
export function byLandingBranch<Seat extends { worktree: WorktreeStatus | null }>(
  seats: readonly Seat[],
): { seat: Seat; worktree: WorktreeStatus }[] {
  const all = seats.flatMap((seat) => (seat.worktree ? { seat, worktree: seat.worktree } : []));
  const groups = Map.groupBy(all, ({ worktree }) => JSON.stringify([dirname(worktree.path), worktree.branch]));
  return [...groups.values()].map((group) => {
    const { seat, worktree } = group.reduce((a, b) => (b.worktree.checkedAt > a.worktree.checkedAt ? b : a));
    const uncommitted = group.reduce((sum, each) => sum + each.worktree.uncommitted, 0);
    const changed = worktree.changed + uncommitted - worktree.uncommitted;
    return { seat, worktree: { ...worktree, changed, uncommitted } };
  });
}

export function describeCommit({ hash, subject }: Commit): string {
  return `${hash.slice(0, 8)} ${subject}`;
}
