import { existsSync, mkdirSync, rmSync } from "node:fs";
import { rm } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { join, resolve } from "node:path";
import pLimit from "p-limit";
import type { Fix } from "../api/command-line.ts";
import type { Refusal } from "../api/sandbox.ts";
import { isFolder, listFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { unattendedEnv } from "../config/seat-env.ts";
import { CannotStart } from "../pi/session-file.ts";
import { runCheck } from "../tasks/check.ts";
import { authorEnv } from "./author.ts";
import { type Claim, exclusively, readClaim, writeClaim } from "./claim.ts";
import { commitOf, git } from "./git.ts";
import { forgetMissing, gitFolderOf, type Site } from "./site.ts";

export interface Preparation extends Site {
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
export async function prepareWorktree(site: Preparation): Promise<void> {
  const { folder, worktree, spec } = site;
  mkdirSync(worktree.parent, PRIVATE_FOLDER);
  const found = readClaim(folder);
  const isInPlace = found?.owner === site.seatId && found.isWhole && gitFolderOf(site);
  let claim = isInPlace ? found : await exclusively(folder, () => takeOrRegister(site));
  if (!claim.isWhole) {
    await heavyWork(() => git(site, "reset", "--hard", "--no-recurse-submodules"));
    claim = writeClaim(folder, { ...claim, isWhole: true });
  }
  if (!isFolder(spec.cwd))
    throw refusal(
      `The branch ${site.branch} has no folder ${worktree.subfolder}, and a worktree holds only what is committed. Commit something in that folder, or choose another.`,
    );
  if (worktree.setup === undefined || worktree.setup === claim.setUpBy) return;
  await runSetup(site, worktree.setup);
  writeClaim(folder, { ...claim, setUpBy: worktree.setup });
}

async function takeOrRegister(site: Preparation): Promise<Claim> {
  const { folder, seatId, spec } = site;
  site.signal.throwIfAborted();
  const found = readClaim(folder);
  if (found && found.owner !== seatId && site.isInService(found.owner))
    throw refusal(`Another seat named "${spec.name}" works on ${site.branch} of this repository.`, {
      lead: "Choose another name, or run:",
      command: "retire",
      args: [found.owner],
    });
  if (found?.isWhole === false) await rm(folder, { recursive: true, force: true });
  if (listFolder(folder).length === 0) return register(site, found);
  if (!gitFolderOf(site))
    throw refusal(
      `Git no longer knows ${folder} as a worktree. If you moved the repository, run "git worktree repair" in it. Otherwise move that folder away, and a new worktree is made.`,
    );
  site.tell(`It goes on in the worktree that an earlier seat left at ${folder}.`);
  return writeClaim(folder, { ...(found ?? (await askCheckout(site))), owner: seatId, isWhole: true });
}

/** Tells git of the worktree, and leaves the slow writing of its files for later. */
async function register(site: Preparation, former: Claim | undefined): Promise<Claim> {
  const { folder, branch, seatId } = site;
  const origin = await askCheckout(site);
  const inRepository = { ...site, folder: origin.repository };
  const hasBranch = (await commitOf(inRepository, `refs/heads/${branch}`)) !== "";
  rmSync(folder, { recursive: true, force: true });
  await forgetMissing(site, origin.repository);
  const claim = writeClaim(folder, {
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
  site.tell(
    `Its worktree is ${folder}, on ${hasBranch ? `the branch ${branch}, which was there already` : `a new branch ${branch} from ${from}`}.`,
  );
  return claim;
}

async function askCheckout(site: Site): Promise<Pick<Claim, "repository" | "base" | "start">> {
  const folder = site.worktree.checkout;
  if (!existsSync(folder)) throw refusal(`The repository ${folder} is gone. Put it back, or choose another folder.`);
  const inCheckout = { ...site, folder };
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
export function gapsIn({ folder, worktree, spec }: Site): string[] {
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
