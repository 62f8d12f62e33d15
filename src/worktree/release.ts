import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { counted } from "../base/counted.ts";
import { describe } from "../base/errors.ts";
import { listFolder } from "../base/files.ts";
import { BRANCH_PREFIX } from "../config/checkout.ts";
import { type Claim, dropClaim, exclusively, readClaim } from "./claim.ts";
import { commitOf, git } from "./git.ts";
import { uncommittedFiles } from "./look.ts";
import { forgetMissing, gitFolderOf, type Site } from "./site.ts";

/**
 * Removes the worktree and the branch of a seat that is purged, unless they hold work. Returns what it kept, and why.
 * A seat that never started has done no work, so it undoes just what was made for it.
 */
export async function releaseWorktree(site: Site, hasStarted: boolean): Promise<string | undefined> {
  const { folder, branch, seatId } = site;
  try {
    if (readClaim(folder)?.owner !== seatId) return undefined;
    return await exclusively(folder, async () => {
      const claim = readClaim(folder);
      if (claim?.owner !== seatId || (!hasStarted && claim.madeFor !== seatId)) return undefined;
      const work = hasStarted && claim.isWhole && listFolder(folder).length > 0 ? await workIn(site) : undefined;
      if (work) return `Kept the branch ${branch} and its worktree, because ${work}: ${folder}`;
      await rm(folder, { recursive: true, force: true });
      const hasRepository = existsSync(claim.repository);
      if (hasRepository) await forgetMissing(site, claim.repository);
      const isOurs = hasRepository && (hasStarted || claim.branchMadeFor === seatId);
      const kept = isOurs ? await deleteIfMerged(site, claim) : undefined;
      dropClaim(folder);
      return kept;
    });
  } catch (error) {
    return `Kept ${existsSync(folder) ? `the worktree ${folder} and ` : ""}the branch ${branch}. ${describe(error)}`;
  }
}

/** What would be lost with the folder. */
async function workIn(site: Site): Promise<string | undefined> {
  const gitFolder = gitFolderOf(site);
  if (!gitFolder) return "git no longer knows that folder";
  if (existsSync(join(gitFolder, "locked"))) return "someone has locked it";
  const { length } = await uncommittedFiles(site);
  if (length > 0) return `the changes to ${counted(length, "file")} are not committed`;
  if (await git(site, "rev-list", "-1", "HEAD", "--not", "--branches", "--tags", "--remotes", "--"))
    return "it has commits that are on no branch";
  // The repository of a submodule lies in the worktree's own git folder, and goes with it.
  const unpushed = "git rev-list -1 HEAD --all --not --remotes --tags";
  return (await git(site, "submodule", "foreach", "--quiet", "--recursive", unpushed))
    ? "a submodule in it has commits that are not pushed"
    : undefined;
}

/** Another seat's branch does not count, since that one may be thrown away too. */
async function deleteIfMerged(site: Site, { repository, start }: Claim): Promise<string | undefined> {
  const [inRepository, ref] = [{ ...site, folder: repository }, `refs/heads/${site.branch}`];
  if (!(await commitOf(inRepository, ref))) return undefined;
  const merged = [start, `--exclude=${BRANCH_PREFIX}*`, "--branches"];
  const count = Number(
    await git(inRepository, "rev-list", "--count", "--ignore-missing", ref, "--not", ...merged, "--"),
  );
  if (count > 0) return `Kept the branch ${site.branch}, because it has ${counted(count, "unmerged commit")}.`;
  await git(inRepository, "branch", "-D", site.branch);
  return undefined;
}
