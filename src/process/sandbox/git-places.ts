// What a commit must write, and what git would later run. Git is not asked, since the agent can write some of what it would believe.
import { existsSync, lstatSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { ifReadable, listFolder } from "../../base/files.ts";
import { ancestors } from "../../config/recorded-mesh.ts";
import { realPlace } from "../../config/sandbox-choice.ts";
import type { SandboxPolicy } from "./policy.ts";

// Finds the settings that name other files. Every value counts, whichever of them git would take.

export interface NamedPlaces {
  included: string[];
  hooks: string[];
}

const SECTION = /^\s*\[([\w.-]+)(?:\s+"(?:[^"\\]|\\.)*")?\]/;
const ENTRY = /^\s*(\w+)\s*=((?:"[^"]*"|[^"#;])*)/;

/** What these config files name, also by way of the files that they include. */
function namedPlaces(configs: readonly string[], top: string, home: string): NamedPlaces {
  const files = new Map(configs.map((path) => [realPlace(path), path]));
  const named: NamedPlaces = { included: [], hooks: [] };
  for (const file of files.values()) {
    let section = "";
    for (const line of readIfFile(file).split("\n")) {
      section = SECTION.exec(line)?.[1] ?? section;
      const [, key, given = ""] = ENTRY.exec(line.replace(SECTION, "")) ?? [];
      const value = given.trim().replaceAll('"', "");
      const placeFrom = (base: string): string => resolve(base, value.replace(/^~(?=\/)/, home));
      if (!value) continue;
      if (/^core\.hookspath$/i.test(`${section}.${key}`)) named.hooks.push(placeFrom(top));
      if (!/^include(?:if)?\.path$/i.test(`${section}.${key}`)) continue;
      const path = placeFrom(dirname(file));
      named.included.push(path);
      files.set(realPlace(path), path);
    }
  }
  return named;
}

/** Reading a named pipe would never end. */
export function readIfFile(path: string): string {
  return ifReadable(() => (lstatSync(realPlace(path)).isFile() ? readFileSync(path, "utf8").trim() : "")) ?? "";
}

export interface GitPlaces {
  writable: string[];
  readOnly: string[];
  /** Files that must not come into being. */
  absent: string[];
}

/** `hooks` are the folders that a config names in the place of `.git/hooks`. They need not exist. */
export function gitPlaces({ folder, user, gitConfigs }: SandboxPolicy): GitPlaces & { hooks: string[] } {
  const top = ancestors(folder).find((each) => existsSync(join(each, ".git")));
  if (!top) return { writable: [], readOnly: [], absent: [], hooks: [] };
  const { writable, readOnly, absent } = placesAt(top);
  const configs = writable.flatMap((each) => [join(each, "config"), join(each, "config.worktree")]);
  const { included, hooks } = namedPlaces([...gitConfigs, ...configs], top, user);
  const linked = [...hooks, ...readOnly.filter((path) => basename(path) === "hooks")].flatMap(linksIn);
  const isMissing = (path: string): boolean => !ifReadable(() => lstatSync(path, { throwIfNoEntry: false }));
  return {
    writable,
    readOnly: [...readOnly, ...included, ...hooks, ...linked],
    absent: [...absent, ...included.filter(isMissing)],
    hooks,
  };
}

/** A hook is often a link to a script in the project. */
function linksIn(folder: string): string[] {
  const entries = ifReadable(() => readdirSync(folder, { withFileTypes: true })) ?? [];
  return entries.filter((entry) => entry.isSymbolicLink()).map(({ name }) => join(folder, name));
}

function placesAt(top: string): GitPlaces {
  const pointer = join(top, ".git");
  if (lstatSync(pointer).isDirectory()) return placesOf(pointer);
  const own = realPlace(resolve(top, /^gitdir: (.+)/.exec(readIfFile(pointer))?.[1] ?? "."));
  // A pointer counts only if the repository points back.
  const pointsTo = (text: string | undefined, path: string): boolean =>
    !!text && realPlace(resolve(own, text)) === path;
  const common = dirname(dirname(own));
  if (
    basename(dirname(own)) === "worktrees" &&
    isRepository(common) &&
    pointsTo(readIfFile(join(own, "gitdir")), pointer)
  ) {
    const { readOnly, absent } = placesOf(common);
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
  const places = isSubmodule ? placesOf(own) : { writable: [], readOnly: [], absent: [] };
  return { ...places, readOnly: [pointer, ...places.readOnly] };
}

function placesOf(repository: string): GitPlaces {
  if (!isRepository(repository)) return { writable: [], readOnly: [repository], absent: [] };
  const all = [repository, ...submodules(repository)];
  return {
    writable: [repository],
    readOnly: [...all.flatMap(runnable), ...worktreeConfig(repository, repository), join(repository, "worktrees")],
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
  return new RegExp(`^\\s*${key}\\s*=\\s*"?(.+?)"?\\s*$`, "im").exec(readIfFile(join(repository, "config")))?.[1];
}
