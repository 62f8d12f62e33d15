// Bundles the worktrees of seats that leave, and puts those of seats that arrive in place so that it can be undone.
import { mkdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import * as v from "valibot";
import { Failure } from "../../api/errors.ts";
import { isRetired, type SeatRecord } from "../../api/seat-record.ts";
import type { SeatEnv, SeatSpec } from "../../api/seat-spec.ts";
import { taskBranch, type TaskRecord } from "../../api/task-record.ts";
import { describe } from "../../base/errors.ts";
import { listFolder, PRIVATE_FOLDER, realPlace } from "../../base/files.ts";
import { type Format, readRecord, writeRecord } from "../../base/records.ts";
import type { Home } from "../../config/home.ts";
import { clearUnfinished, readCheckout, restoreIndex } from "../../git/checkout.ts";
import { commitOf, git } from "../../git/git.ts";
import { addLfsContent, lfsContentOf } from "../../git/lfs.ts";
import { distinct, headRef, inRepository, readRefs, shortRef, updateRefs } from "../../git/repository.ts";
import { anchorOf, leftOutOf, restoreSnapshot, Snapshot, takeSnapshot, treeOf } from "../../git/snapshot.ts";
import { commitEdits, Edits, OFFERED, ownBranchOf, SET, TAKEN } from "../../git/work.ts";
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
import { type CarriedWorktree, type Entries, LFS_FOLDER, WorkRefs } from "./archive.ts";

/** The worktree as it was exported. While it still is so, a seat that comes back may overwrite it. */
const LEFT_FILE = "worktree-exported.json";
const Left = v.object({ ...Snapshot.entries, refs: WorkRefs });
const LEFT_FORMAT: Format<v.InferOutput<typeof Left>> = { schema: Left, migrations: [] };
/** A large repository takes longer than git's usual time limit. */
const NO_TIME_LIMIT: AbortSignal = new AbortController().signal;

/** How a worktree was before the import touched it. `tips` has the refs that it changes, with "" for a new one. */
export const Before = v.object({
  repository: v.string(),
  tips: v.record(v.string(), v.string()),
  snapshot: v.optional(Snapshot),
  merge: v.optional(Edits),
  claim: v.optional(WorktreeRecord),
});
export type Before = v.InferOutput<typeof Before>;

/** Adds one bundle for each repository, written into the folder, and its LFS content. Gives what each seat has, by its id. */
export async function bundleWorktrees(
  home: Home,
  records: readonly SeatRecord[],
  tasksOf: ReadonlyMap<string, TaskRecord[]>,
  folder: string,
  entries: Entries,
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
    const { repository, base, start, holds: held } = claim;
    const snapshot = await takeSnapshot(context, repository);
    if (!snapshot) continue;
    const shared = repositories.get(repository) ?? {
      context,
      bundle: `git/${repositories.size}.bundle`,
      anchors: new Map(),
    };
    const tasks = tasksOf.get(id) ?? [];
    const open = held?.stage === "open" ? held : undefined;
    const refs = await workRefs(context, [ownBranchOf(settings.spec.name), open?.branch, ...tasks.map(branchOf)]);
    const merge = await mergeIn(context);
    // A commit that is under review is on no branch.
    const reviewed = await Promise.all(
      tasks.flatMap(({ stage }) => (stage.name === "reviewing" ? commitOf(inRepository(context), stage.commit) : [])),
    );
    const ofMerge = merge && (await commitEdits(inRepository(context), merge.at, merge));
    const anchor = await anchorOf(
      context,
      repository,
      snapshot,
      distinct([...Object.values(refs), open?.droppedAt, ofMerge, ...reviewed]),
    );
    repositories.set(repository, shared).get(repository)?.anchors.set(`refs/cotal-pi/export/${id}`, anchor);
    const lfs = await lfsContentOf(inRepository(context), anchor);
    for (const [name, file] of Object.entries(lfs)) entries.set(`${LFS_FOLDER}/${name}`, file);
    entries.set(shared.bundle, join(folder, shared.bundle));
    carried.set(id, {
      snapshot,
      refs,
      merge,
      holds: held && (open ?? { stage: "empty" }),
      bundle: shared.bundle,
      anchor,
      lfs: Object.keys(lfs),
      base,
      start,
      leftOut: await leftOutOf(context, snapshot),
    });
    writeRecord(join(paths.folder, LEFT_FILE), LEFT_FORMAT, { ...snapshot, refs });
  }
  mkdirSync(join(folder, "git"), PRIVATE_FOLDER);
  for (const [repository, { context, bundle, anchors }] of repositories) {
    const here = { ...context, folder: repository };
    try {
      // A bundle holds only what a ref leads to. What a remote has, the other host can fetch.
      for (const [ref, anchor] of anchors) await git(here, "update-ref", ref, anchor);
      await git(here, "bundle", "create", "--quiet", join(folder, bundle), ...anchors.keys(), "--not", "--remotes");
    } finally {
      for (const ref of anchors.keys()) await git(here, "update-ref", "-d", ref);
    }
  }
  return carried;
}

/** A task that an older release began has a branch, but has not stored its name. */
function branchOf({ id, branch, holder, sessionKey }: TaskRecord): string | undefined {
  return branch ?? (holder && sessionKey === undefined ? taskBranch(id) : undefined);
}

async function workRefs(context: WorktreeContext, branches: (string | undefined)[]): Promise<Record<string, string>> {
  const names = distinct(branches).flatMap((branch) => [headRef(branch), TAKEN + branch, OFFERED + branch]);
  const refs = await readRefs(inRepository(context), SET + context.branch, ...names);
  return Object.fromEntries([...refs].map(([name, { commit }]) => [name, commit]));
}

/** A task that came back with a conflict is in the middle of a merge, and lands only if it can finish that. */
async function mergeIn(context: WorktreeContext): Promise<Edits | undefined> {
  const { head = "", edits } = gitFolderOf(context) ? await readCheckout(context) : {};
  return edits && edits.merging.length > 0 ? { at: head, ...edits } : undefined;
}

/** The import's folder lies as deep in the home as a seat's, and stands in for the one that the seat has yet to get. */
export function contextIn(folder: string, seatId: string, spec: SeatSpec, env: SeatEnv): WorktreeContext | undefined {
  const context = worktreeContextOf(seatId, spec, env);
  return (
    context && { ...context, signal: NO_TIME_LIMIT, mark: markFor(folder), policy: () => policyOf(spec, folder, env) }
  );
}

/** Adds only objects that nothing refers to yet. Throws if the worktree would take the place of work that is here. */
export async function examineWorktree(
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
  const here = { ...context, folder: repository };
  if (!(await commitOf(here, carried.anchor)))
    await git(here, "bundle", "unbundle", join(folder, carried.bundle)).catch((error: unknown) => {
      throw refusal(
        `${worktree.checkout} cannot take the commits of ${spec.name}. If it is the same project, run "git fetch" there and try again. ${describe(error)}`,
      );
    });
  await addLfsContent(here, join(folder, LFS_FOLDER), carried.lfs);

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
    JSON.stringify(snapshot) !== JSON.stringify({ ...left, refs: undefined }) &&
    !(await losesNothing(context, snapshot, carried.snapshot))
  )
    throw refusal(
      `The worktree ${context.folder} holds work that ${spec.name} does not bring. Save that, and remove it with "git worktree remove --force".`,
    );

  const others = (await git(here, "worktree", "list", "--porcelain"))
    .split("\n\n")
    .map((block) => block.split("\n"))
    .filter(([first]) => first !== `worktree ${realPlace(context.folder)}`);
  const [arriving, exported] = [refsOf(carried), { ...left?.refs, ...left?.tips }];
  const tips: Before["tips"] = {};
  for (const ref of distinct([...Object.keys(arriving), ...Object.keys(left?.refs ?? {})])) {
    const [found, tip, name] = [await commitOf(here, ref), arriving[ref], shortRef(ref)];
    const user = others.find((lines) => lines.includes(`branch ${ref}`));
    if (tip === undefined) {
      // Its work has landed on the other host.
      if (found === exported[ref] && !user) tips[ref] = found;
      continue;
    }
    if (user) throw refusal(`The branch ${name} is checked out in the ${user[0]}. Switch to another there.`);
    const isBranch = name !== ref;
    if (isBranch && found && found !== exported[ref] && !(await holds(here, tip, found))) {
      // Another seat has landed more on the branch that they share.
      if (name === context.branch && ref !== carried.snapshot.branch && (await holds(here, found, tip))) continue;
      throw refusal(
        `The branch ${name} of ${worktree.checkout} has commits that ${spec.name} does not bring. Rename it with "git branch -m".`,
      );
    }
    tips[ref] = found;
  }
  if (!(headRef(context.branch) in tips)) delete tips[SET + context.branch];
  return { repository, tips, snapshot, merge: snapshot && (await mergeIn(context)), claim };
}

export async function placeWorktree(
  context: WorktreeContext,
  { repository, tips, claim }: Before,
  carried: CarriedWorktree,
): Promise<void> {
  const { seatId: owner, folder } = context;
  const arriving = refsOf(carried);
  mkdirSync(context.worktree.parent, PRIVATE_FOLDER);
  await exclusively(folder, async () => {
    const updates = Object.keys(tips).map((ref) => ({ ref, to: arriving[ref] }));
    await updateRefs({ ...context, folder: repository }, "import", ...updates);
    await restore(context, repository, carried.snapshot, carried.merge);
    const { base, start } = carried;
    const madeFor = claim?.madeFor ?? owner;
    writeWorktreeRecord(folder, { repository, base, start, madeFor, owner, isWhole: true, holds: carried.holds });
  });
}

export async function undoWorktree(
  context: WorktreeContext,
  { repository, tips, snapshot, merge, claim }: Before,
): Promise<void> {
  mkdirSync(context.worktree.parent, PRIVATE_FOLDER);
  await exclusively(context.folder, async () => {
    const updates = Object.entries(tips).map(([ref, tip]) => ({ ref, to: tip || undefined }));
    await updateRefs({ ...context, folder: repository }, "undo an import", ...updates);
    if (snapshot) await restore(context, repository, snapshot, merge);
    else {
      rmSync(context.folder, { recursive: true, force: true });
      await forgetMissing(context, repository);
    }
    if (claim) writeWorktreeRecord(context.folder, claim);
    else removeWorktreeRecord(context.folder);
  });
}

function refsOf({ snapshot, refs }: CarriedWorktree): Record<string, string> {
  return { ...refs, ...snapshot.tips };
}

async function restore(context: WorktreeContext, repository: string, snapshot: Snapshot, merge?: Edits): Promise<void> {
  await restoreSnapshot(context, repository, snapshot);
  clearUnfinished(context);
  if (merge) await restoreIndex(context, merge);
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
