import { existsSync, mkdirSync, rmSync } from "node:fs";
import { rm } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { join, resolve } from "node:path";
import pLimit from "p-limit";
import type { Fix } from "../api/command-line.ts";
import type { Refusal } from "../api/sandbox.ts";
import { describe } from "../base/errors.ts";
import { isFolder, listFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { counted } from "../base/text.ts";
import { BRANCH_PREFIX } from "../config/checkout.ts";
import { unattendedEnv } from "../config/seat-env.ts";
import { CannotStart } from "../pi/session-file.ts";
import { runCheck } from "../process/check.ts";
import { authorEnv, commitOf, git } from "./git.ts";
import { uncommittedFiles } from "./look.ts";
import {
  exclusively,
  forgetMissing,
  gitFolderOf,
  readWorktreeRecord,
  removeWorktreeRecord,
  type WorktreeContext,
  type WorktreeRecord,
  writeWorktreeRecord,
} from "./worktree.ts";

export interface Preparation extends WorktreeContext {
  mark: string;
  signal: AbortSignal;
  /** Whether the seat of that id may still work. */
  isInService: (seatId: string) => boolean;
  tell: (text: string) => void;
  onRefused: (refusals: Refusal[]) => void;
}

// A hundred installs at once would only make every one of them late.
const heavyWork = pLimit(Math.max(availableParallelism(), 2));

/** Makes the worktree ready, from whatever state a kill or a person has left it in. One that is ready costs no git call. */
export async function prepareWorktree(context: Preparation): Promise<void> {
  const { folder, worktree, spec } = context;
  mkdirSync(worktree.parent, PRIVATE_FOLDER);
  const found = readWorktreeRecord(folder);
  const isInPlace = found?.owner === context.seatId && found.isWhole && gitFolderOf(context);
  let claim = isInPlace ? found : await exclusively(folder, () => takeOrRegister(context));
  if (!claim.isWhole) {
    await heavyWork(() => git(context, "reset", "--hard", "--no-recurse-submodules"));
    claim = writeWorktreeRecord(folder, { ...claim, isWhole: true });
  }
  if (!isFolder(spec.cwd))
    throw refusal(
      `The branch ${context.branch} has no folder ${worktree.subfolder}, and a worktree holds only what is committed. Commit something in that folder, or choose another.`,
    );
  if (worktree.setup === undefined || worktree.setup === claim.setUpBy) return;
  await runSetup(context, worktree.setup);
  writeWorktreeRecord(folder, { ...claim, setUpBy: worktree.setup });
}

async function takeOrRegister(context: Preparation): Promise<WorktreeRecord> {
  const { folder, seatId, spec } = context;
  context.signal.throwIfAborted();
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
async function register(context: Preparation, former: WorktreeRecord | undefined): Promise<WorktreeRecord> {
  const { folder, branch, seatId } = context;
  const origin = await askCheckout(context);
  const inRepository = { ...context, folder: origin.repository };
  const hasBranch = (await commitOf(inRepository, `refs/heads/${branch}`)) !== "";
  rmSync(folder, { recursive: true, force: true });
  await forgetMissing(context, origin.repository);
  const claim = writeWorktreeRecord(folder, {
    ...(hasBranch && former?.repository === origin.repository ? former : origin),
    owner: seatId,
    madeFor: seatId,
    branchMadeFor: hasBranch ? former?.branchMadeFor : seatId,
    isWhole: false,
    setUpBy: undefined,
  });
  const what = hasBranch ? [folder, branch] : ["-b", branch, folder, origin.start];
  await git(inRepository, "worktree", "add", "--quiet", "--no-checkout", ...what);
  const from = origin.base?.replace("refs/heads/", "") ?? origin.start;
  context.tell(
    `Its worktree is ${folder}, on ${hasBranch ? `the branch ${branch}, which was there already` : `a new branch ${branch} from ${from}`}.`,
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

/** The one place where `--setup` runs. */
async function runSetup(
  { spec, env, mark, signal, tell, policy, onRefused }: Preparation,
  command: string,
): Promise<void> {
  const timeoutMs = spec.limits["verify-timeout"];
  const verdict = await heavyWork(() => {
    signal.throwIfAborted();
    tell(`Setting its worktree up: ${command}`);
    const fullEnv = { ...authorEnv(spec), ...unattendedEnv(env) };
    return runCheck(
      { command, cwd: spec.cwd, env: fullEnv, mark, timeoutMs, sandbox: policy && { policy, onRefused } },
      signal,
    );
  });
  signal.throwIfAborted();
  if (!verdict?.passed) throw new CannotStart("setup_failed", `The setup failed: ${command}\n${verdict?.output}`);
}

/** What the worktree lacks that a person would expect it to have. */
export function gapsIn({ folder, worktree, spec }: WorktreeContext): string[] {
  const given = join(worktree.checkout, worktree.subfolder, ".pi");
  const missing = listFolder(given).filter((name) => !existsSync(join(spec.cwd, ".pi", name)));
  const lacksPi = `Its worktree lacks ${missing.map((name) => `.pi/${name}`).join(", ")}, so any permission checks in there are skipped. Commit that to its branch, or have its setup copy it.`;
  const lacksModules = `Git leaves the submodules of a new worktree empty. To fill them, make its setup: git submodule update --init --recursive`;
  return [
    ...(missing.length > 0 ? [lacksPi] : []),
    ...(!worktree.setup && existsSync(join(folder, ".gitmodules")) ? [lacksModules] : []),
  ];
}

function refusal(message: string, fix?: Fix): CannotStart {
  return new CannotStart("worktree_failed", message, { fix });
}

/**
 * Removes the worktree and the branch of a seat that is purged, unless they hold work. Returns what it kept, and why.
 * A seat that never started has done no work, so it undoes just what was made for it.
 */
export async function releaseWorktree(context: WorktreeContext, hasStarted: boolean): Promise<string | undefined> {
  const { folder, branch, seatId } = context;
  try {
    if (readWorktreeRecord(folder)?.owner !== seatId) return undefined;
    return await exclusively(folder, async () => {
      const claim = readWorktreeRecord(folder);
      if (claim?.owner !== seatId || (!hasStarted && claim.madeFor !== seatId)) return undefined;
      const work = hasStarted && claim.isWhole && listFolder(folder).length > 0 ? await workIn(context) : undefined;
      if (work) return `Kept the branch ${branch} and its worktree, because ${work}: ${folder}`;
      await rm(folder, { recursive: true, force: true });
      const hasRepository = existsSync(claim.repository);
      if (hasRepository) await forgetMissing(context, claim.repository);
      const isOurs = hasRepository && (hasStarted || claim.branchMadeFor === seatId);
      const kept = isOurs ? await deleteIfMerged(context, claim) : undefined;
      removeWorktreeRecord(folder);
      return kept;
    });
  } catch (error) {
    return `Kept ${existsSync(folder) ? `the worktree ${folder} and ` : ""}the branch ${branch}. ${describe(error)}`;
  }
}

/** What would be lost with the folder. */
async function workIn(context: WorktreeContext): Promise<string | undefined> {
  const gitFolder = gitFolderOf(context);
  if (!gitFolder) return "git no longer knows that folder";
  if (existsSync(join(gitFolder, "locked"))) return "someone has locked it";
  const { length } = await uncommittedFiles(context);
  if (length > 0) return `the changes to ${counted(length, "file")} are not committed`;
  if (await git(context, "rev-list", "-1", "HEAD", "--not", "--branches", "--tags", "--remotes", "--"))
    return "it has commits that are on no branch";
  // The repository of a submodule lies in the worktree's own git folder, and goes with it.
  const unpushed = "git rev-list -1 HEAD --all --not --remotes --tags";
  return (await git(context, "submodule", "foreach", "--quiet", "--recursive", unpushed))
    ? "a submodule in it has commits that are not pushed"
    : undefined;
}

/** Another seat's branch does not count, since that one may be thrown away too. */
async function deleteIfMerged(
  context: WorktreeContext,
  { repository, start }: WorktreeRecord,
): Promise<string | undefined> {
  const [inRepository, ref] = [{ ...context, folder: repository }, `refs/heads/${context.branch}`];
  if (!(await commitOf(inRepository, ref))) return undefined;
  const merged = [start, `--exclude=${BRANCH_PREFIX}*`, "--branches"];
  const count = Number(
    await git(inRepository, "rev-list", "--count", "--ignore-missing", ref, "--not", ...merged, "--"),
  );
  if (count > 0) return `Kept the branch ${context.branch}, because it has ${counted(count, "unmerged commit")}.`;
  await git(inRepository, "branch", "-D", context.branch);
  return undefined;
}
