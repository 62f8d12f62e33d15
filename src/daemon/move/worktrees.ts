// Bundles the worktrees of seats that leave, and puts those of seats that arrive in place so that it can be undone.
import { mkdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import * as v from "valibot";
import { Failure } from "../../api/errors.ts";
import { isRetired, type SeatRecord } from "../../api/seat-record.ts";
import { type SeatEnv, type SeatSpec } from "../../api/seat-spec.ts";
import { describe } from "../../base/errors.ts";
import { listFolder, PRIVATE_FOLDER } from "../../base/files.ts";
import { type Format, readRecord, writeRecord } from "../../base/records.ts";
import type { Home } from "../../config/home.ts";
import { realPlace } from "../../config/sandbox-choice.ts";
import { commitOf, git } from "../../git/git.ts";
import { anchorOf, leftOutOf, restoreSnapshot, Snapshot, takeSnapshot, treeOf } from "../../git/snapshot.ts";
import {
  exclusively,
  forgetMissing,
  gitFolderOf,
  readWorktreeRecord,
  removeWorktreeRecord,
  type WorktreeContext,
  worktreeContextOf,
  WorktreeRecord,
  writeWorktreeRecord,
} from "../../git/worktree.ts";
import { policyOf } from "../../process/sandbox/policy.ts";
import { markFor } from "../../process/tree.ts";
import { requireEnv } from "../../seat/launch.ts";
import { readSeat, seatPaths } from "../../seat/store.ts";
import type { CarriedWorktree } from "./archive.ts";

/** The worktree as it was exported. While it still is so, a seat that comes back may overwrite it. */
const LEFT_FILE = "worktree-exported.json";
const LEFT_FORMAT: Format<Snapshot> = { schema: Snapshot, migrations: [] };
/** A large repository takes longer than git's usual time limit. */
const NO_TIME_LIMIT: AbortSignal = new AbortController().signal;

/** How a worktree was before the import touched it. A branch that did not exist has an empty tip. */
export const Before = v.object({
  repository: v.string(),
  tips: v.record(v.string(), v.string()),
  snapshot: v.optional(Snapshot),
  claim: v.optional(WorktreeRecord),
});
export type Before = v.InferOutput<typeof Before>;

/** Writes one bundle for each repository into the folder, and gives what each seat has in it, by the seat's id. */
export async function bundleWorktrees(
  home: Home,
  records: readonly SeatRecord[],
  folder: string,
): Promise<Map<string, CarriedWorktree>> {
  const carried = new Map<string, CarriedWorktree>();
  const repositories = new Map<string, { context: WorktreeContext; bundle: string; anchors: Map<string, string> }>();
  for (const { id, settings } of records.filter((record) => record.settings.spec.worktree)) {
    const paths = seatPaths(home, id);
    const plain = worktreeContextOf(id, settings.spec, requireEnv(settings, paths));
    const claim = plain && readWorktreeRecord(plain.folder);
    rmSync(join(paths.folder, LEFT_FILE), { force: true });
    if (!plain || claim?.owner !== id || !claim.isWhole) continue;
    const context = { ...plain, signal: NO_TIME_LIMIT, policy: () => policyOf(settings.spec, paths.folder, plain.env) };
    const { repository, base, start } = claim;
    const snapshot = await takeSnapshot(context, repository);
    if (!snapshot) continue;
    const shared = repositories.get(repository) ?? {
      context,
      bundle: `git/${repositories.size}.bundle`,
      anchors: new Map(),
    };
    const anchor = await anchorOf(context, repository, snapshot);
    repositories.set(repository, shared).get(repository)?.anchors.set(`refs/cotal-pi/export/${id}`, anchor);
    carried.set(id, {
      snapshot,
      bundle: shared.bundle,
      anchor,
      base,
      start,
      leftOut: await leftOutOf(context, snapshot),
    });
    writeRecord(join(paths.folder, LEFT_FILE), LEFT_FORMAT, snapshot);
  }
  mkdirSync(join(folder, "git"), PRIVATE_FOLDER);
  for (const [repository, { context, bundle, anchors }] of repositories) {
    const inRepository = { ...context, folder: repository };
    try {
      // A bundle holds only what a ref leads to. What a remote has, the other host can fetch.
      for (const [ref, anchor] of anchors) await git(inRepository, "update-ref", ref, anchor);
      await git(
        inRepository,
        "bundle",
        "create",
        "--quiet",
        join(folder, bundle),
        ...anchors.keys(),
        "--not",
        "--remotes",
      );
    } finally {
      for (const ref of anchors.keys()) await git(inRepository, "update-ref", "-d", ref);
    }
  }
  return carried;
}

/** The import's folder lies as deep in the home as a seat's, and stands in for the one that the seat has yet to get. */
export function contextIn(folder: string, seatId: string, spec: SeatSpec, env: SeatEnv): WorktreeContext | undefined {
  const context = worktreeContextOf(seatId, spec, env);
  return (
    context && { ...context, signal: NO_TIME_LIMIT, mark: markFor(folder), policy: () => policyOf(spec, folder, env) }
  );
}

/** Adds only objects that nothing refers to yet. Throws if the worktree would take the place of work that is here. */
export async function examine(
  home: Home,
  folder: string,
  context: WorktreeContext,
  carried: CarriedWorktree,
): Promise<Before> {
  const { seatId, spec, worktree } = context;
  const repository = resolve(
    worktree.checkout,
    await git({ ...context, folder: worktree.checkout }, "rev-parse", "--git-common-dir"),
  );
  const inRepository = { ...context, folder: repository };
  if (!(await commitOf(inRepository, carried.anchor)))
    await git(inRepository, "bundle", "unbundle", join(folder, carried.bundle)).catch((error: unknown) => {
      throw refusal(
        `${worktree.checkout} cannot take the commits of ${spec.name}. If it is the same project, run "git fetch" there and try again. ${describe(error)}`,
      );
    });

  const claim = readWorktreeRecord(context.folder);
  const owner = claim && claim.owner !== seatId ? readSeat(home, claim.owner) : undefined;
  if (owner && !isRetired(owner))
    throw refusal(`Another seat named "${spec.name}" works in ${context.folder}. Retire it first.`);
  const isInPlace = listFolder(context.folder).length > 0;
  if (isInPlace && !gitFolderOf(context))
    throw refusal(`${context.folder} is in the way, and is no worktree. Move it away.`);
  const snapshot = isInPlace ? await takeSnapshot(context, repository) : undefined;
  const left = readRecord(join(seatPaths(home, seatId).folder, LEFT_FILE), LEFT_FORMAT);
  if (
    snapshot &&
    JSON.stringify(snapshot) !== JSON.stringify(left) &&
    !(await losesNothing(context, snapshot, carried.snapshot))
  )
    throw refusal(
      `The worktree ${context.folder} holds work that ${spec.name} does not bring. Save that, and remove it with "git worktree remove --force".`,
    );

  const others = (await git(inRepository, "worktree", "list", "--porcelain"))
    .split("\n\n")
    .map((block) => block.split("\n"))
    .filter(([first]) => first !== `worktree ${realPlace(context.folder)}`);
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
  return { repository, tips, snapshot, claim };
}

export async function putInPlace(
  context: WorktreeContext,
  { repository, claim }: Before,
  carried: CarriedWorktree,
): Promise<void> {
  const { seatId: owner, folder } = context;
  mkdirSync(context.worktree.parent, PRIVATE_FOLDER);
  await exclusively(folder, async () => {
    await restoreSnapshot(context, repository, carried.snapshot);
    const { base, start } = carried;
    writeWorktreeRecord(folder, { repository, base, start, madeFor: claim?.madeFor ?? owner, owner, isWhole: true });
  });
}

export async function takeBack(context: WorktreeContext, { repository, tips, snapshot, claim }: Before): Promise<void> {
  const inRepository = { ...context, folder: repository };
  mkdirSync(context.worktree.parent, PRIVATE_FOLDER);
  await exclusively(context.folder, async () => {
    if (snapshot) await restoreSnapshot(context, repository, snapshot);
    else {
      rmSync(context.folder, { recursive: true, force: true });
      await forgetMissing(context, repository);
    }
    for (const [ref, tip] of Object.entries(tips))
      await git(inRepository, "update-ref", ...(tip ? [ref, tip] : ["-d", ref]));
    if (claim) writeWorktreeRecord(context.folder, claim);
    else removeWorktreeRecord(context.folder);
  });
}

async function losesNothing(context: WorktreeContext, here: Snapshot, arriving: Snapshot): Promise<boolean> {
  const tree = await treeOf(context, here.head);
  const isKept = (part: "staged" | "files"): boolean => here[part] === tree || here[part] === arriving[part];
  return (
    isKept("staged") &&
    isKept("files") &&
    (here.branch !== undefined || (await holds(context, arriving.head, here.head)))
  );
}

async function holds(context: WorktreeContext, tip: string, commit: string): Promise<boolean> {
  return (await git(context, "rev-list", "-1", commit, "--not", tip, "--")) === "";
}

function refusal(what: string): Failure {
  return new Failure("worktree_failed", `Nothing was imported. ${what}`);
}
