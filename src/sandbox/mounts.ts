// Turns rules about paths into bubblewrap's mounts.
import { dirname } from "node:path";

export type Access = "write" | "read" | "hide";

/** The path is real, and exists. */
export interface Rule {
  path: string;
  access: Access;
  isFolder: boolean;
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
  const mounts = [...new Map(inOrder([...rules, ...pins(rules)]).map((rule) => [rule.path, rule])).values()];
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

function mount({ path, access, isFolder }: Rule): string[] {
  if (access === "hide") return isFolder ? ["--tmpfs", path] : ["--ro-bind", "/dev/null", path];
  return [access === "write" ? "--bind" : "--ro-bind", path, path];
}

function inOrder(rules: readonly Rule[]): Rule[] {
  return rules.toSorted(
    (a, b) => a.path.length - b.path.length || STRICTNESS.indexOf(a.access) - STRICTNESS.indexOf(b.access),
  );
}
