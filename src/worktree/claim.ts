import { rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import pLimit from "p-limit";
import * as v from "valibot";
import { withLock } from "../base/lock.ts";
import { readRecord, writeRecord } from "../base/records.ts";

/** What we know of a worktree. It lies beside the worktree and outlives its seat, as the work does. */
export const Claim = v.object({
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
export type Claim = v.InferOutput<typeof Claim>;

const FORMAT = { schema: Claim, migrations: [] };
// This process queues here, so that only others ever wait on the lock.
const oneAtATime = pLimit(1);

export function readClaim(worktree: string): Claim | undefined {
  return readRecord(fileBeside(worktree), FORMAT);
}

export function writeClaim(worktree: string, claim: Claim): Claim {
  writeRecord(fileBeside(worktree), FORMAT, claim);
  return claim;
}

export function dropClaim(worktree: string): void {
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
