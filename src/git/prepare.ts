import { existsSync, mkdirSync, rmSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { CannotStart } from "../api/errors.ts";
import type { Fix } from "../api/command-line.ts";
import { listFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { commitOf, git } from "./git.ts";
import { forgetInstalled } from "./setup.ts";
import {
  exclusively,
  forgetMissing,
  gitFolderOf,
  readWorktreeRecord,
  type SeatContext,
  type WorktreeContext,
  type WorktreeRecord,
  writeWorktreeRecord,
} from "./worktree.ts";

/** Makes the folder a worktree of this seat, from whatever state a kill or a person has left. One that is ready costs no git call. */
export async function claimWorktree(context: SeatContext): Promise<WorktreeRecord> {
  const { folder, worktree } = context;
  mkdirSync(worktree.parent, PRIVATE_FOLDER);
  const found = readWorktreeRecord(folder);
  const isInPlace = found?.owner === context.seatId && found.isWhole && gitFolderOf(context);
  return isInPlace ? found : exclusively(folder, () => takeOrRegister(context));
}

async function takeOrRegister(context: SeatContext): Promise<WorktreeRecord> {
  const { folder, seatId, spec } = context;
  context.signal?.throwIfAborted();
  const found = readWorktreeRecord(folder);
  if (found && found.owner !== seatId && context.isInService(found.owner))
    throw refusal(`Another seat named "${spec.name}" works on ${context.branch} of this repository.`, {
      lead: "Choose another name, or run:",
      command: "retire",
      args: [found.owner],
    });
  if (found?.isWhole === false) await rm(folder, { recursive: true, force: true });
  if (listFolder(folder).length === 0) return register(context, found);
  if (!gitFolderOf(context))
    throw refusal(
      `Git no longer knows ${folder} as a worktree. If you moved the repository, run "git worktree repair" in it. Otherwise move that folder away, and a new worktree is made.`,
    );
  context.tell(`It goes on in the worktree that an earlier seat left at ${folder}.`);
  return writeWorktreeRecord(folder, { ...(found ?? (await askCheckout(context))), owner: seatId, isWhole: true });
}

/** Tells git of the worktree, and leaves the slow writing of its files for later. */
async function register(context: SeatContext, former: WorktreeRecord | undefined): Promise<WorktreeRecord> {
  const { folder, branch, seatId } = context;
  const origin = await askCheckout(context);
  const inRepository = { ...context, folder: origin.repository };
  const hasBranch = (await commitOf(inRepository, `refs/heads/${branch}`)) !== "";
  rmSync(folder, { recursive: true, force: true });
  forgetInstalled(context);
  await forgetMissing(context, origin.repository);
  const claim = writeWorktreeRecord(folder, {
    ...(hasBranch && former?.repository === origin.repository ? former : origin),
    owner: seatId,
    madeFor: seatId,
    holds: { stage: "empty" },
    isWhole: false,
    setUpBy: undefined,
  });
  await git(inRepository, "worktree", "add", "--quiet", "--no-checkout", "--detach", folder, origin.start);
  const from = origin.base?.replace("refs/heads/", "") ?? origin.start;
  context.tell(
    `Its worktree is ${folder}. Its work lands on ${hasBranch ? `the branch ${branch}, which was there already` : `a new branch ${branch} from ${from}`}.`,
  );
  return claim;
}

async function askCheckout(context: WorktreeContext): Promise<Pick<WorktreeRecord, "repository" | "base" | "start">> {
  const folder = context.worktree.checkout;
  if (!existsSync(folder)) throw refusal(`The repository ${folder} is gone. Put it back, or choose another folder.`);
  const inCheckout = { ...context, folder };
  const repository = resolve(folder, await git(inCheckout, "rev-parse", "--git-common-dir"));
  const start = await commitOf(inCheckout, "HEAD");
  if (!start) throw refusal(`${folder} has no commit yet, and a worktree starts from one. Make a first commit there.`);
  return { repository, start, base: (await git(inCheckout, "symbolic-ref", "--quiet", "HEAD")) || undefined };
}

export function submoduleWarning({ folder, worktree }: WorktreeContext): string | undefined {
  if (worktree.setup || !existsSync(join(folder, ".gitmodules"))) return undefined;
  return "Git leaves the submodules of a new worktree empty. To fill them, make its setup: git submodule update --init --recursive";
}

function refusal(message: string, fix?: Fix): CannotStart {
  return new CannotStart("worktree_failed", message, { fix });
}
