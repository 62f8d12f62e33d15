import { closeSync, openSync, realpathSync } from "node:fs";
import { basename, dirname } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import { readRange } from "../base/files.ts";
import { digest, isOlder } from "../base/text.ts";
import {
  firstWorkingNode,
  foldersOf,
  isProgram,
  lookUp,
  managedFolders,
  stampOf,
  SYSTEM_FOLDERS,
  unlessBroken,
  versionOf,
} from "../process/programs.ts";

const Program = v.object({
  /** What to run. A version manager's shim works only under its own name, so links are not resolved. */
  path: v.string(),
  real: v.string(),
  /** The folder that it was first found in, which may be gone. */
  foundIn: v.string(),
});
type Program = v.InferOutput<typeof Program>;

/** A Pi and the Node that runs it, as they were last found. A compiled Pi needs no Node. */
export const Pair = v.object({
  pi: Program,
  node: v.optional(Program),
  version: v.string(),
  /** The seat's own PATH. */
  ownPath: v.string(),
  /** The PATH to launch with: the seat's own, with what it lacks. */
  searchPath: v.string(),
  fingerprint: v.string(),
});
export type Pair = v.InferOutput<typeof Pair>;

const OLDEST = "0.79.10";
const NO_SYSTEM_PROMPT = { from: "0.86.0", before: "1.2.0" };
export const TESTED = [OLDEST, "1.11.0"];
const INSTALL = `npm install -g @earendil-works/pi-coding-agent@${TESTED.at(-1)}`;
const DEFAULT_PATH = "/usr/bin:/bin";

/**
 * Finds a Pi and a Node that work together. The seat's own PATH comes first, then what was found `last`, the
 * `otherPaths` and the folders of version managers. If nothing has changed, it returns `last` and starts no process.
 */
export async function findPair(env: SeatEnv, last?: Pair, otherPaths: readonly string[] = []): Promise<Pair> {
  const ownPath = env.PATH || DEFAULT_PATH;
  if (last?.ownPath === ownPath && fingerprintNow(last) === last.fingerprint) return last;
  const others = [...otherPaths.flatMap(foldersOf), ...managedFolders(env.HOME)];
  const nodes = candidates("node", env, last?.node, [...others, dirname(process.execPath), ...SYSTEM_FOLDERS]);
  let broken: unknown;
  for (const pi of candidates("pi", env, last?.pi, others)) {
    const nodePath =
      fileStart(pi.real, 2) === "#!" &&
      (await firstWorkingNode(
        nodes.map(({ path }) => path),
        env,
      ));
    const node = nodes.find(({ path }) => path === nodePath);
    const searchPath = searchPathFor(env, pi, node);
    // Taken first, so that an upgrade that is still under way shows as a change later.
    const fingerprint = fingerprintNow({ pi, node, ownPath });
    const version = await versionOf(pi.path, { ...env, PATH: searchPath }).catch((error: unknown) => {
      broken ??= error;
      return unlessBroken(error);
    });
    if (version) return { pi, node, version: requireSupported(version), ownPath, searchPath, fingerprint };
  }
  throw broken ?? piMissing();
}

/** Changes when Node or Pi is upgraded, moved or removed. Starts no process. */
export function fingerprintNow({ pi, node, ownPath }: Pick<Pair, "pi" | "node" | "ownPath">): string {
  const onPath = (node ? ["pi", "node"] : ["pi"]).map((name) => lookUp(name, foldersOf(ownPath))[0]);
  const programs = new Set([pi.path, node?.path, ...onPath]);
  return digest([...programs].map(stampOf).join("\n"));
}

function requireSupported(version: string): string {
  const refuse = (why: string): Failure =>
    new Failure("pi_unsupported", `Pi ${version} ${why}. Upgrade it with: ${INSTALL}`);
  if (isOlder(version, OLDEST)) throw refuse(`is too old: ${OLDEST} or newer is needed`);
  if (!isOlder(version, NO_SYSTEM_PROMPT.from) && isOlder(version, NO_SYSTEM_PROMPT.before))
    throw refuse("sends mail to the model with no system prompt, as every Pi from 0.86 up to before 1.2 does");
  return version;
}

function piMissing(): Failure {
  return new Failure("pi_missing", `pi is not on PATH. Install it with: ${INSTALL}`);
}

function ownFolders(env: SeatEnv): string[] {
  return foldersOf(env.PATH || DEFAULT_PATH);
}

/** The last program takes the place of its folder on PATH, so that losing the folder does not uncover an older one. */
function candidates(name: string, env: SeatEnv, last: Program | undefined, others: string[]): Program[] {
  const kept = last && isProgram(last.real) ? [{ ...last, path: last.real }] : [];
  const inside = (foundIn: string): Program[] => {
    const [path] = lookUp(name, [foundIn]);
    if (path) return [{ path, real: realpathSync(path), foundIn }];
    return foundIn === last?.foundIn ? kept : [];
  };
  const folders = [...ownFolders(env), ...(last ? [last.foundIn] : []), ...others];
  return [...new Set(folders)].flatMap(inside);
}

function searchPathFor(env: SeatEnv, pi: Program, node: Program | undefined): string {
  const folders = [env.PATH || DEFAULT_PATH];
  const [ownNode] = lookUp("node", ownFolders(env));
  // Pi runs whichever node comes first. A folder goes in front only if it must, since it also hides other programs.
  if (node && node.path !== ownNode) folders[ownNode ? "unshift" : "push"](dirname(node.path));
  if (basename(pi.path) === "pi" && lookUp("pi", folders.flatMap(foldersOf)).length === 0)
    folders.push(dirname(pi.path));
  return folders.join(":");
}

export function fileStart(path: string, bytes: number): string {
  const file = openSync(path, "r");
  try {
    return readRange(file, 0, bytes).toString();
  } finally {
    closeSync(file);
  }
}
