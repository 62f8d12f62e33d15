// Finds the repository of a seat's folder, and what in and around it no command may change.
import { existsSync, lstatSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import * as v from "valibot";
import { ancestors, ifReadable, isFolder, listFolder, readTrimmed, realPlace } from "../../base/files.ts";
import { isWithin } from "./bubblewrap.ts";
import { namedPlaces, settingOf } from "./git-config.ts";
import type { SandboxPolicy } from "./policy.ts";

/** `own` has the checkout's HEAD and index, and `common` has the refs and objects. They differ only for a worktree. */
export const Repository = v.object({ own: v.string(), common: v.string() });
export type Repository = v.InferOutput<typeof Repository>;

export interface GitPlaces {
  repository: Repository | undefined;
  readOnly: string[];
  /** Files that must not come into being. */
  absent: string[];
  /** The folders that a config names in the place of `.git/hooks`. They need not exist. */
  hooks: string[];
  /** The files of config, which may hold logins. */
  configs: string[];
}

export const REF_STORAGE = ["refs", "packed-refs", "reftable", "logs"];

export function gitPlaces({ folder, checkout, user, gitConfigs }: SandboxPolicy): GitPlaces {
  const top = ancestors(folder).find((each) => existsSync(join(each, ".git")));
  const none = { repository: undefined, readOnly: [], absent: [], hooks: [], configs: gitConfigs };
  if (!top) return none;
  const [pointer, repository] = [join(top, ".git"), repositoryAt(top)];
  if (!repository) return { ...none, readOnly: [pointer] };
  const { own, common } = repository;
  // The submodules of the seat's own worktree are nobody else's, and stay writable.
  const modules = checkout ? [] : submodules(own);
  const checkouts = [
    { top, own, common },
    ...modules.map((each) => ({
      top: resolve(each, settingOf(each, "core.worktree") ?? "."),
      own: each,
      common: each,
    })),
  ];
  const named = checkouts.map((each) => {
    const configs = [...gitConfigs, join(each.common, "config"), worktreeConfig(each)];
    return namedPlaces(configs, hooksOf(each.common), each.top, user);
  });
  // In its own worktree, hooks are files like any other: git runs them there, and so in the sandbox.
  const isPersons = (path: string): boolean => !checkout || !isWithin(realPlace(path), folder);
  const hooks = named.flatMap((each) => each.hooks).filter(isPersons);
  const isInHooks = (path: string): boolean =>
    isUnlinked(path) && [join(common, "hooks"), ...hooks].includes(dirname(path));
  const files = named.flatMap((each) => each.files).filter((path) => isPersons(path) && !isInHooks(path));
  // `commondir` would send git to another folder for its config, and `shallow` would let it prune the history.
  const steering = within(own, "config config.worktree commondir gitdir shallow");
  const pointers = checkouts.map((each) => join(each.top, ".git")).filter((path) => path !== own);
  return {
    repository,
    readOnly: [
      ...pointers,
      ...steering,
      ...within(common, "hooks info worktrees shallow modules"),
      ...(checkout ? [] : [join(own, "modules")]),
      ...hooks,
      ...files,
    ],
    absent: [...steering, ...files].filter((path) => !ifReadable(() => lstatSync(path))),
    hooks,
    configs: [
      ...named.flatMap((each) => each.configs),
      ...(checkout ? submodules(common) : []).map((each) => join(each, "config")),
    ],
  };
}

/** Whether a path leads to where it says, with no symbolic link on the way. It need not exist. */
export function isUnlinked(path: string): boolean {
  return ancestors(path).every((each) => !ifReadable(() => lstatSync(each))?.isSymbolicLink());
}

/** What lies below a folder, at any depth. It follows no link. */
export function pathsIn(folder: string, kind: "files" | "folders"): string[] {
  const entries = isUnlinked(folder) ? ifReadable(() => readdirSync(folder, { withFileTypes: true })) : [];
  return (entries ?? []).flatMap((entry) => {
    if (!entry.isDirectory()) return kind === "files" && entry.isFile() ? join(folder, entry.name) : [];
    const path = join(folder, entry.name);
    return [...(kind === "folders" ? [path] : []), ...pathsIn(path, kind)];
  });
}

function within(folder: string, names: string): string[] {
  return names.split(" ").map((name) => join(folder, name));
}

/** The agent may have made this repository itself, with links to what it must not read or write. */
function repositoryAt(top: string): Repository | undefined {
  const pointer = join(top, ".git");
  const own = isFolder(pointer)
    ? pointer
    : realPlace(resolve(top, /^gitdir: (.+)/.exec(readTrimmed(pointer))?.[1] ?? "."));
  // A pointer counts only if the repository points back.
  const pointsTo = (text: string | undefined, path: string): boolean =>
    !!text && realPlace(resolve(own, text)) === path;
  const isWorktree = basename(dirname(own)) === "worktrees" && pointsTo(readTrimmed(join(own, "gitdir")), pointer);
  const common = isWorktree ? dirname(dirname(own)) : own;
  const isKnown = own === pointer || isWorktree || pointsTo(settingOf(own, "core.worktree"), top);
  const isWhole = isRepository(common) && ["objects", ...REF_STORAGE].every((name) => isUnlinked(join(common, name)));
  return isKnown && isWhole ? { own, common } : undefined;
}

/** Only what exists can be made read-only. */
function hooksOf(repository: string): string {
  const hooks = join(repository, "hooks");
  if (!lstatSync(hooks, { throwIfNoEntry: false })) ifReadable(() => mkdirSync(hooks));
  return hooks;
}

function worktreeConfig({ own, common }: Repository): string {
  const path = join(own, "config.worktree");
  if (settingOf(common, "extensions.worktreeconfig") && !lstatSync(path, { throwIfNoEntry: false }))
    writeFileSync(path, "", { flag: "wx" });
  return path;
}

function submodules(repository: string): string[] {
  const below = (folder: string): string[] => {
    if (!lstatSync(folder, { throwIfNoEntry: false })?.isDirectory()) return [];
    return isRepository(folder)
      ? [folder, ...submodules(folder)]
      : listFolder(folder).flatMap((name) => below(join(folder, name)));
  };
  return below(join(repository, "modules"));
}

/** Its config is the one sign that the agent cannot take away. */
function isRepository(folder: string): boolean {
  return settingOf(folder, "core.repositoryformatversion") !== undefined;
}
