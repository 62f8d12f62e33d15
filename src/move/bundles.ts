import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { SeatRecord } from "../api/seat-record.ts";
import { PRIVATE_FOLDER } from "../base/files.ts";
import { type Format, writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { policyOf } from "../sandbox/policy.ts";
import { requireEnv } from "../seat/launch.ts";
import { seatPaths } from "../seat/store.ts";
import { readClaim } from "../worktree/claim.ts";
import { git } from "../worktree/git.ts";
import { type Site, siteOf } from "../worktree/site.ts";
import { anchorOf, leftOutOf, Snapshot, takeSnapshot } from "../worktree/snapshot.ts";
import type { CarriedWorktree } from "./manifest.ts";

/** The worktree as it was exported. While it still is so, a seat that comes back may overwrite it. */
export const LEFT_FILE = "worktree-exported.json";
export const LEFT_FORMAT: Format<Snapshot> = { schema: Snapshot, migrations: [] };

/** A large repository takes longer than git's usual time limit. */
export const NO_TIME_LIMIT: AbortSignal = new AbortController().signal;

/** Writes one bundle for each repository into the folder, and gives what each seat has in it, by the seat's id. */
export async function bundleWorktrees(
  home: Home,
  records: readonly SeatRecord[],
  folder: string,
): Promise<Map<string, CarriedWorktree>> {
  const carried = new Map<string, CarriedWorktree>();
  const repositories = new Map<string, { site: Site; bundle: string; anchors: Map<string, string> }>();
  for (const { id, settings } of records.filter((record) => record.settings.spec.worktree)) {
    const paths = seatPaths(home, id);
    const plain = siteOf(id, settings.spec, requireEnv(settings, paths));
    const claim = plain && readClaim(plain.folder);
    rmSync(join(paths.folder, LEFT_FILE), { force: true });
    if (!plain || claim?.owner !== id || !claim.isWhole) continue;
    const site = { ...plain, signal: NO_TIME_LIMIT, policy: () => policyOf(settings.spec, paths.folder, plain.env) };
    const { repository, base, start } = claim;
    const snapshot = await takeSnapshot(site, repository);
    if (!snapshot) continue;
    const shared = repositories.get(repository) ?? {
      site,
      bundle: `git/${repositories.size}.bundle`,
      anchors: new Map(),
    };
    const anchor = await anchorOf(site, repository, snapshot);
    repositories.set(repository, shared).get(repository)?.anchors.set(`refs/cotal-pi/export/${id}`, anchor);
    carried.set(id, { snapshot, bundle: shared.bundle, anchor, base, start, leftOut: await leftOutOf(site, snapshot) });
    writeRecord(join(paths.folder, LEFT_FILE), LEFT_FORMAT, snapshot);
  }
  mkdirSync(join(folder, "git"), PRIVATE_FOLDER);
  for (const [repository, { site, bundle, anchors }] of repositories) {
    const inRepository = { ...site, folder: repository };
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
