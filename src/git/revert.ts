import { THROWAWAY_PREFIX } from "../api/task-record.ts";
import { git } from "./git.ts";
import { dropBranch } from "./keep.ts";
import type { LandingResult } from "./landing-machine.ts";
import type { Landing } from "./landing.ts";
import { commitTree, inRepository, updateRefs } from "./repository.ts";
import { TAKEN } from "./work.ts";
import type { SeatContext } from "./worktree.ts";

/** Lands a commit that undoes another. It is checked like any work, but may put protected files back as they were. */
export async function revert(
  context: SeatContext,
  landing: Landing,
  { id, commit }: { id: string; commit: string },
  signal: AbortSignal,
): Promise<LandingResult> {
  const repository = inRepository(context);
  const branch = `${THROWAWAY_PREFIX}revert-${commit.slice(0, 12)}`;
  await landing.follow(context, signal);
  const subject = await git(repository, "log", "-1", "--no-show-signature", "--format=%s", commit, "--");
  const message = `Revert "${subject}"\n\nThis reverts commit ${commit}.`;
  const head = await commitTree(repository, `${commit}^`, [commit], message);
  // With the commit as its merge base, the tip loses just what that commit changed.
  await updateRefs(repository, "revert", { ref: TAKEN + branch, to: commit });
  try {
    const request = { id: branch, branch, head, fallbackMessage: message, trailers: [`Cotal-Rejects: ${id}`] };
    return await landing.land(
      context,
      { ...request, isAccepted: true, intended: undefined, mayMove: async () => true },
      signal,
    );
  } finally {
    await dropBranch(context, branch);
  }
}
