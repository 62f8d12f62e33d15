// Puts a seat's worktree into this host's repository, in a way that can be taken back.
import { mkdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { Failure } from "../api/errors.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import { describe } from "../base/errors.ts";
import { listFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { readRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { realPlace } from "../config/sandbox-choice.ts";
import { markFor } from "../pi/process-tree.ts";
import { policyOf } from "../sandbox/policy.ts";
import { requireEnv } from "../seat/launch.ts";
import { readSeat, seatPaths } from "../seat/store.ts";

import { dropClaim, exclusively, readClaim, writeClaim } from "../worktree/claim.ts";
import { commitOf, git } from "../worktree/git.ts";
import { forgetMissing, gitFolderOf, type Site, siteOf } from "../worktree/site.ts";
import { restoreSnapshot, type Snapshot, takeSnapshot, treeOf } from "../worktree/snapshot.ts";
import { LEFT_FILE, LEFT_FORMAT, NO_TIME_LIMIT } from "./bundles.ts";
import type { CarriedWorktree } from "./manifest.ts";
import { type Before, stagedPaths } from "./plan.ts";

export function arrivingSite(home: Home, folder: string, { id, settings }: SeatRecord): Site | undefined {
  const site = siteOf(id, settings.spec, requireEnv(settings, stagedPaths(home, folder, id)));
  // The import's folder lies as deep in the home as a seat's, and stands in for the one that the seat has yet to get.
  return (
    site && {
      ...site,
      signal: NO_TIME_LIMIT,
      mark: markFor(folder),
      policy: () => policyOf(settings.spec, folder, site.env),
    }
  );
}

/** Adds only objects that nothing refers to yet. Throws if the worktree would take the place of work that is here. */
export async function examine(home: Home, folder: string, site: Site, carried: CarriedWorktree): Promise<Before> {
  const { seatId, spec, worktree } = site;
  const repository = resolve(
    worktree.checkout,
    await git({ ...site, folder: worktree.checkout }, "rev-parse", "--git-common-dir"),
  );
  const inRepository = { ...site, folder: repository };
  if (!(await commitOf(inRepository, carried.anchor)))
    await git(inRepository, "bundle", "unbundle", join(folder, carried.bundle)).catch((error: unknown) => {
      throw refusal(
        `${worktree.checkout} cannot take the commits of ${spec.name}. If it is the same project, run "git fetch" there and try again. ${describe(error)}`,
      );
    });

  const claim = readClaim(site.folder);
  const owner = claim && claim.owner !== seatId ? readSeat(home, claim.owner) : undefined;
  if (owner && !isRetired(owner))
    throw refusal(`Another seat named "${spec.name}" works in ${site.folder}. Retire it first.`);
  const isInPlace = listFolder(site.folder).length > 0;
  if (isInPlace && !gitFolderOf(site)) throw refusal(`${site.folder} is in the way, and is no worktree. Move it away.`);
  const snapshot = isInPlace ? await takeSnapshot(site, repository) : undefined;
  const left = readRecord(join(seatPaths(home, seatId).folder, LEFT_FILE), LEFT_FORMAT);
  if (
    snapshot &&
    JSON.stringify(snapshot) !== JSON.stringify(left) &&
    !(await losesNothing(site, snapshot, carried.snapshot))
  )
    throw refusal(
      `The worktree ${site.folder} holds work that ${spec.name} does not bring. Save that, and remove it with "git worktree remove --force".`,
    );

  const others = (await git(inRepository, "worktree", "list", "--porcelain"))
    .split("\n\n")
    .map((block) => block.split("\n"))
    .filter(([first]) => first !== `worktree ${realPlace(site.folder)}`);
  const tips: Before["tips"] = {};
  for (const [ref, tip] of Object.entries(carried.snapshot.tips)) {
    const [found, name] = [await commitOf(inRepository, ref), ref.replace("refs/heads/", "")];
    const user = others.find((lines) => lines.includes(`branch ${ref}`));
    if (user) throw refusal(`The branch ${name} is checked out in the ${user[0]}. Switch to another there.`);
    if (found && found !== left?.tips[ref] && !(await holds(inRepository, tip, found)))
      throw refusal(
        `The branch ${name} of ${worktree.checkout} has commits that ${spec.name} does not bring. Rename it with "git branch -m".`,
      );
    tips[ref] = found;
  }
  return { seatId, repository, tips, snapshot, claim };
}

export async function putInPlace(site: Site, { repository, claim }: Before, carried: CarriedWorktree): Promise<void> {
  const { seatId: owner, folder } = site;
  mkdirSync(site.worktree.parent, PRIVATE_FOLDER);
  await exclusively(folder, async () => {
    await restoreSnapshot(site, repository, carried.snapshot);
    const { base, start } = carried;
    writeClaim(folder, { repository, base, start, madeFor: claim?.madeFor ?? owner, owner, isWhole: true });
  });
}

export async function takeBack(site: Site, { repository, tips, snapshot, claim }: Before): Promise<void> {
  const inRepository = { ...site, folder: repository };
  mkdirSync(site.worktree.parent, PRIVATE_FOLDER);
  await exclusively(site.folder, async () => {
    if (snapshot) await restoreSnapshot(site, repository, snapshot);
    else {
      rmSync(site.folder, { recursive: true, force: true });
      await forgetMissing(site, repository);
    }
    for (const [ref, tip] of Object.entries(tips))
      await git(inRepository, "update-ref", ...(tip ? [ref, tip] : ["-d", ref]));
    if (claim) writeClaim(site.folder, claim);
    else dropClaim(site.folder);
  });
}

async function losesNothing(site: Site, here: Snapshot, arriving: Snapshot): Promise<boolean> {
  const tree = await treeOf(site, here.head);
  const isKept = (part: "staged" | "files"): boolean => here[part] === tree || here[part] === arriving[part];
  return (
    isKept("staged") && isKept("files") && (here.branch !== undefined || (await holds(site, arriving.head, here.head)))
  );
}

async function holds(site: Site, tip: string, commit: string): Promise<boolean> {
  return (await git(site, "rev-list", "-1", commit, "--not", tip, "--")) === "";
}

function refusal(what: string): Failure {
  return new Failure("worktree_failed", `Nothing was imported. ${what}`);
}
