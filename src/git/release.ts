// Removes a seat's worktree and its branches, for a purge or at the end of a run, unless they hold work.
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { describe } from "../base/errors.ts";
import { listFolder } from "../base/files.ts";
import { counted } from "../base/text.ts";
import { git } from "./git.ts";
import { dropBranch, holdsOf, inTurn, saveWork } from "./keep.ts";
import type { Landing } from "./landing.ts";
import { uncommittedFiles } from "./look.ts";
import { distinct } from "./repository.ts";
import { forgetInstalled } from "./setup.ts";
import { ownBranchOf } from "./work.ts";
import {
  exclusively,
  forgetMissing,
  gitFolderOf,
  readWorktreeRecord,
  removeWorktreeRecord,
  type SeatContext,
} from "./worktree.ts";

/** Returns what it kept, and why. A seat that never started has done no work, so it undoes just what was made for it. */
export async function releaseWorktree(
  context: SeatContext,
  landing: Landing,
  hasStarted: boolean,
): Promise<string | undefined> {
  const { folder, seatId } = context;
  try {
    const record = readWorktreeRecord(folder);
    if (record?.owner !== seatId || (!hasStarted && record.madeFor !== seatId)) return undefined;
    const held = record.holds && record.holds.stage !== "empty" ? record.holds.branch : undefined;
    const reason = await inTurn(folder, async () => {
      const found = hasStarted && record.isWhole && listFolder(folder).length > 0 ? await workIn(context) : undefined;
      return found ?? removeFolder(context, record.repository);
    });
    if (reason) return `Kept the branch ${held ?? context.branch} and its worktree, because ${reason}: ${folder}`;
    const kept: (string | undefined)[] = [];
    for (const branch of existsSync(record.repository) ? distinct([held, ownBranchOf(context.spec.name)]) : [])
      if (!(await dropBranch(context, branch)))
        kept.push(`Kept the branch ${branch}, because its work has not landed.`);
    kept.push(await landing.leave(context, hasStarted));
    if (readWorktreeRecord(folder)?.owner === seatId) removeWorktreeRecord(folder);
    return distinct(kept).join(" ") || undefined;
  } catch (error) {
    return `Kept ${existsSync(folder) ? `the worktree ${folder} and ` : ""}the branch ${context.branch}. ${describe(error)}`;
  }
}

function removeFolder(context: SeatContext, repository: string): Promise<string | undefined> {
  return exclusively(context.folder, async () => {
    if (readWorktreeRecord(context.folder)?.owner !== context.seatId) return "another seat has taken it over";
    forgetInstalled(context);
    await rm(context.folder, { recursive: true, force: true });
    if (existsSync(repository)) await forgetMissing(context, repository);
    return undefined;
  });
}

/** What would be lost with the folder. */
async function workIn(context: SeatContext): Promise<string | undefined> {
  const [gitFolder, holds] = [gitFolderOf(context), holdsOf(context)];
  if (!gitFolder) return "git no longer knows that folder";
  if (existsSync(join(gitFolder, "locked"))) return "someone has locked it";
  if (holds?.stage === "open") await saveWork(context, holds);
  // While it is between two branches, what differs in it is on one of them.
  if (!holds || holds.stage === "open") {
    const { length } = await uncommittedFiles(context);
    if (length > 0) return `the changes to ${counted(length, "file")} are not committed`;
  }
  if (!holds && (await git(context, "rev-list", "-1", "HEAD", "--not", "--branches", "--tags", "--remotes", "--")))
    return "it has commits that are on no branch";
  // The repository of a submodule lies in the worktree's own git folder, and goes with it.
  const unpushed = "git rev-list -1 HEAD --all --not --remotes --tags";
  return (await git(context, "submodule", "foreach", "--quiet", "--recursive", unpushed))
    ? "a submodule in it has commits that are not pushed"
    : undefined;
}
