import { spawnSync } from "node:child_process";
import { realpathSync } from "node:fs";
import { dirname, isAbsolute } from "node:path";
import which from "which";
import { Failure } from "../../api/errors.ts";
import { realPlace } from "../../base/files.ts";

// Turns rules about paths into bubblewrap's mounts.

export type Access = "write" | "read" | "hide";

/** The path is real, and exists. */
export interface Rule {
  path: string;
  access: Access;
  isFolder: boolean;
  /** What is shown there, if it is not the path itself. */
  source?: string;
}

const STRICTNESS: Access[] = ["write", "read", "hide"];

export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder.endsWith("/") ? folder : `${folder}/`);
}

/** The deepest rule decides, and of two for one path the stricter. */
export function ruleFor(rules: readonly Rule[], path: string): Rule | undefined {
  return inOrder(rules).findLast((rule) => isWithin(path, rule.path));
}

export function mountArguments(rules: readonly Rule[]): string[] {
  const mounts = [...new Map(inOrder([...pins(rules), ...rules]).map((rule) => [rule.path, rule])).values()];
  // A hidden folder takes the mount points of its exceptions first, and only then becomes read-only.
  const sealed = mounts.filter(({ access, isFolder }) => access === "hide" && isFolder);
  return [...mounts.flatMap(mount), ...sealed.flatMap(({ path }) => ["--remount-ro", path])];
}

/** A mount point cannot be renamed. Any other folder above a rule could be, and the next command would find no rule there. */
function pins(rules: readonly Rule[]): Rule[] {
  const above = (path: string): string[] => (path === "/" ? [] : [dirname(path), ...above(dirname(path))]);
  return [...new Set(rules.flatMap(({ path }) => above(path)))]
    .filter((path) => ruleFor(rules, path)?.access === "write")
    .map((path) => ({ path, access: "write", isFolder: true }));
}

function mount({ path, access, isFolder, source }: Rule): string[] {
  if (access === "hide") return isFolder ? ["--tmpfs", path] : ["--ro-bind", source ?? "/dev/null", path];
  return [access === "write" ? "--bind" : "--ro-bind", source ?? path, path];
}

function inOrder(rules: readonly Rule[]): Rule[] {
  return rules.toSorted(
    (a, b) => a.path.length - b.path.length || STRICTNESS.indexOf(a.access) - STRICTNESS.indexOf(b.access),
  );
}

export interface Programs {
  bwrap: string;
  socat: string;
  /** Without it, a repository is read-only. */
  git?: string;
}

export const ISOLATION = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];
export const SYSTEM_MOUNTS = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"];
const PROBE_MS = 20_000;

/** It passes over the folders that the agent can write in, since bubblewrap and git run unconfined. */
export function findPrograms(env: NodeJS.ProcessEnv, writable: readonly string[] = []): Programs {
  if (process.platform !== "linux")
    throw new Failure("sandbox_failed", "The sandbox needs Linux. Run the seat in a Linux container, or without it.");
  const isSafe = (path: string): boolean =>
    isAbsolute(path) && !writable.some((folder) => isWithin(path, folder) || isWithin(realPlace(path), folder));
  const path = (env.PATH ?? "").split(":").filter(isSafe).join(":") || "/nonexistent";
  const [bwrap, socat, git] = ["bwrap", "socat", "git"].map((name) => which.sync(name, { path, nothrow: true }));
  if (bwrap && socat) return { bwrap: realpathSync(bwrap), socat: realpathSync(socat), git: git ?? undefined };
  const missing = [...(bwrap ? [] : ["bubblewrap"]), ...(socat ? [] : ["socat"])];
  throw new Failure(
    "sandbox_failed",
    `The sandbox needs ${missing.join(" and ")} on PATH. On Debian or Ubuntu, run: sudo apt install ${missing.join(" ")}`,
  );
}

/** Throws unless this machine lets bubblewrap make a sandbox. */
export function probe({ bwrap }: Programs): void {
  const args = [...ISOLATION, ...SYSTEM_MOUNTS, "/bin/sh", "-c", ":"];
  const { status, stderr, error } = spawnSync(bwrap, args, { env: {}, cwd: "/", encoding: "utf8", timeout: PROBE_MS });
  if (error) throw error;
  if (status !== 0)
    throw new Failure(
      "sandbox_failed",
      `The sandbox does not work here (${stderr.trim()}). bubblewrap must be allowed to use user namespaces, which a container may forbid. On Ubuntu 24.04, install apparmor-profiles and load its profile bwrap-userns-restrict.`,
    );
}
