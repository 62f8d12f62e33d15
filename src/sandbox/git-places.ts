// What a commit must write, and what git would later run. Git is not asked, since the agent can write some of what it would believe.
import { existsSync, lstatSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { listFolder } from "../base/files.ts";
import { ifReadable } from "../base/masking.ts";
import { ancestors } from "../config/recorded-mesh.ts";
import { realPlace } from "../config/sandbox-choice.ts";

export interface GitPlaces {
  writable: string[];
  readOnly: string[];
  /** Files that must not come into being. */
  absent: string[];
}

export function gitPlaces(folder: string): GitPlaces {
  const top = ancestors(folder).find((each) => existsSync(join(each, ".git")));
  if (!top) return { writable: [], readOnly: [], absent: [] };
  const pointer = join(top, ".git");
  if (lstatSync(pointer).isDirectory()) return placesOf(pointer, top);
  const own = realPlace(resolve(top, /^gitdir: (.+)/.exec(read(pointer))?.[1] ?? "."));
  // A pointer counts only if the repository points back.
  const pointsTo = (text: string | undefined, path: string): boolean =>
    !!text && realPlace(resolve(own, text)) === path;
  const common = dirname(dirname(own));
  if (basename(dirname(own)) === "worktrees" && isRepository(common) && pointsTo(read(join(own, "gitdir")), pointer)) {
    const { readOnly, absent } = placesOf(common, top);
    const modules = submodules(own);
    return {
      writable: [common, own],
      readOnly: [
        pointer,
        ...readOnly,
        join(common, "HEAD"),
        join(common, "index"),
        join(common, "modules"),
        join(own, "commondir"),
        join(own, "gitdir"),
        ...worktreeConfig(own, common),
        ...modules.flatMap(runnable),
      ],
      absent,
    };
  }
  const isSubmodule = isRepository(own) && pointsTo(setting(own, "worktree"), top);
  const places = isSubmodule ? placesOf(own, top) : { writable: [], readOnly: [], absent: [] };
  return { ...places, readOnly: [pointer, ...places.readOnly] };
}

function placesOf(repository: string, top: string): GitPlaces {
  if (!isRepository(repository)) return { writable: [], readOnly: [repository], absent: [] };
  const all = [repository, ...submodules(repository)];
  const named = ["hooksPath", "path"].map((key) => setting(repository, key)?.replace(/^~(?=\/)/, homedir()));
  return {
    writable: [repository],
    readOnly: [
      ...all.flatMap(runnable),
      ...worktreeConfig(repository, repository),
      join(repository, "worktrees"),
      ...named.flatMap((path, index) => (path ? resolve(index === 0 ? top : repository, path) : [])),
    ],
    // It would send git to another folder for its config and hooks.
    absent: all.map((each) => join(each, "commondir")),
  };
}

/** Only what exists can be made read-only. */
function runnable(repository: string): string[] {
  const hooks = join(repository, "hooks");
  if (!lstatSync(hooks, { throwIfNoEntry: false })) ifReadable(() => mkdirSync(hooks));
  return [hooks, join(repository, "config")];
}

function worktreeConfig(own: string, common: string): string[] {
  const path = join(own, "config.worktree");
  if (setting(common, "worktreeConfig") && !lstatSync(path, { throwIfNoEntry: false }))
    writeFileSync(path, "", { flag: "wx" });
  return [path];
}

function submodules(repository: string): string[] {
  const within = (folder: string): string[] => {
    if (!lstatSync(folder, { throwIfNoEntry: false })?.isDirectory()) return [];
    return isRepository(folder)
      ? [folder, ...submodules(folder)]
      : listFolder(folder).flatMap((name) => within(join(folder, name)));
  };
  return within(join(repository, "modules"));
}

/** Its config is the one sign that the agent cannot take away. */
function isRepository(folder: string): boolean {
  return setting(folder, "repositoryformatversion") !== undefined;
}

function setting(repository: string, key: string): string | undefined {
  return new RegExp(`^\\s*${key}\\s*=\\s*"?(.+?)"?\\s*$`, "im").exec(read(join(repository, "config")))?.[1];
}

/** Reading a named pipe would never end. */
function read(path: string): string {
  return ifReadable(() => (lstatSync(realPlace(path)).isFile() ? readFileSync(path, "utf8").trim() : "")) ?? "";
}
