// The policy, applied to the files as they are just before a command.
import {
  existsSync,
  lstatSync,
  mkdirSync,
  readlinkSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, isAbsolute, join } from "node:path";
import { ancestors, ifReadable, realPlace } from "../../base/files.ts";
import { type Access, isWithin, type Rule, ruleFor } from "./bubblewrap.ts";
import { configWithoutLogins } from "./git-config.ts";
import { gitPlaces, type Repository } from "./git-places.ts";
import { writeStandIn } from "./package-settings.ts";
import type { SandboxPolicy } from "./policy.ts";

export interface Layout {
  rules: Rule[];
  /** The repository in which git may write. A copy must be mounted over its refs and its objects. */
  repository: Repository | undefined;
  /** They show git's config without its logins. With a copy of the repository, that decides where. */
  configs: Rule[];
  /** Where no flag lets a command write. */
  guarded: string[];
  /** What no mount can hold in place: links, by their targets, and files that must stay absent. */
  loose: Map<string, string | undefined>;
}

// Services listen there, and a read-only mount does not keep a command from a socket.
const SOCKET_FOLDERS = ["/run", "/var/tmp"];
const SYSTEM_IN_RUN = ["/run/current-system", "/run/opengl-driver"];

export function layoutOf(policy: SandboxPolicy, runsGit: boolean): Layout {
  const git = gitPlaces(policy);
  const ofGit = Object.values(git.repository ?? {});
  // Our own git calls reserve nothing, since a first checkout has yet to write these folders.
  if (policy.readOnly.includes(join(policy.cwd, ".pi"))) {
    reserveFolder(join(policy.cwd, ".pi"), ofGit.length > 0);
    for (const path of git.hooks) if (isWithin(realPlace(path), policy.folder)) reserveFolder(path, true);
  }
  // One that has become a link since it was allowed leads somewhere that was not.
  const writable = [...policy.writable, ...(runsGit ? ofGit : [])].filter((path) => realPlace(path) === path);
  const readOnly = [...policy.readOnly, ...git.readOnly, ...(runsGit ? [] : ofGit)];
  const inTmp = [...policy.needed.filter(isAbsolute), ...writable, ...ofGit]
    .flatMap((path) => [path, realPlace(path)])
    .flatMap((path) => /^\/tmp\/[^/]+/.exec(path)?.[0] ?? []);
  const hidden = rulesFor([...SOCKET_FOLDERS, ...policy.hidden], "hide");
  const open = [...rulesFor(writable, "write"), ...hidden];
  const rules = [
    ...open,
    ...rulesFor(readOnly, "read").filter(({ path }) => ruleFor(open, path)?.access === "write"),
    ...rulesFor([...policy.readable, ...SYSTEM_IN_RUN], "read").filter(
      ({ path }) => !hidden.some((each) => each.path === path),
    ),
    ...rulesFor([...new Set(inTmp)], "read").filter(({ path }) => !ruleFor(open, path)),
  ];
  // What is out of sight already needs no mount.
  const shown = rules.filter(({ path, access }) => access !== "hide" || !isCovered(path, rules));
  for (const [path, source] of Object.entries(policy.standIns))
    if (existsSync(path) || ruleFor(shown, dirname(path))?.access === "hide")
      shown.push({ path, access: "hide", isFolder: false, source });
  for (const { path } of shown) clearMountPoint(policy, path);
  const configs = [...new Set(git.configs.map(realPlace))].flatMap((path): Rule[] => {
    const text = configWithoutLogins(path);
    if (text === undefined || ruleFor(shown, path)?.access === "hide" || isCovered(path, shown)) return [];
    return [{ path, access: "read", isFolder: false, source: writeStandIn(policy.seat, path, text) }];
  });
  const links = [...readOnly, ...policy.hidden].flatMap(ancestors).map(realParent);
  const isLoose = (path: string): boolean => ruleFor(rules, dirname(path))?.access === "write";
  const loose = new Map<string, string | undefined>(
    git.absent
      .map(realParent)
      .filter(isLoose)
      .map((path) => [path, undefined]),
  );
  for (const path of new Set(links)) if (linkAt(path) && isLoose(path)) loose.set(path, linkAt(path));
  const guarded = [...readOnly, ...policy.hidden, ...git.absent, ...ofGit].map(realPlace);
  return { rules: shown, configs, repository: runsGit ? git.repository : undefined, guarded, loose };
}

/** Undoes what a command did to the loose paths, and names those. What it put there is kept under another name. */
export function putBack(loose: Layout["loose"]): string[] {
  return [...loose].flatMap(([path, target]) => {
    const isThere = ifReadable(() => lstatSync(path)) !== undefined;
    if (target === undefined ? !isThere : linkAt(path) === target) return [];
    if (isThere) renameSync(path, `${path}.refused-${Date.now()}`);
    if (target !== undefined) symlinkSync(target, path);
    return path;
  });
}

function realParent(path: string): string {
  return join(realPlace(dirname(path)), basename(path));
}

function isCovered(path: string, rules: readonly Rule[]): boolean {
  const outer = ruleFor(rules, dirname(path));
  return outer
    ? outer.access === "hide"
    : isWithin(path, "/tmp") && !rules.some((each) => each.path !== path && isWithin(each.path, path));
}

function rulesFor(paths: readonly string[], access: Access): Rule[] {
  return paths.map(realPlace).flatMap((path) => {
    const stats = ifReadable(() => statSync(path, { throwIfNoEntry: false }));
    return stats ? { path, access, isFolder: stats.isDirectory() } : [];
  });
}

/** A missing folder could be made by the agent. This one ignores itself, so git neither lists nor cleans it. */
function reserveFolder(folder: string, isInGit: boolean): void {
  ifReadable(() => {
    if (lstatSync(folder, { throwIfNoEntry: false })) return;
    mkdirSync(folder, { recursive: true });
    if (isInGit) writeFileSync(join(folder, ".gitignore"), "/.gitignore\n", { flag: "wx" });
  });
}

/** Mount points under /tmp are made in the seat's own temporary folder, where a link must not lead them astray. */
function clearMountPoint({ seat, tmp = join(seat, "tmp") }: SandboxPolicy, path: string): void {
  const [, top] = /^\/tmp(\/[^/]+)/.exec(path) ?? [];
  if (top && linkAt(tmp + top)) rmSync(tmp + top);
}

function linkAt(path: string): string | undefined {
  return ifReadable(() => lstatSync(path, { throwIfNoEntry: false }))?.isSymbolicLink()
    ? readlinkSync(path)
    : undefined;
}
