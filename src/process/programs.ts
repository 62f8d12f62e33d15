import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, isAbsolute, join } from "node:path";
import { execa } from "execa";
import which from "which";
import { Failure } from "../api/errors.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import { ifPresent, ifReadable } from "../base/files.ts";
import { isOlder } from "../base/text.ts";
import { within } from "../base/time.ts";
import { findShortage } from "./shortage.ts";
import { killTree } from "./tree.ts";

const OLDEST_NODE = "22.19.0";
const VERSION_MS = 30_000;

/** Where version managers keep Node and its global packages, below the user's home. The user's defaults come first. */
const MANAGED_FOLDERS = [
  ".local/share/fnm/aliases/default/bin",
  "Library/Application Support/fnm/aliases/default/bin",
  ".fnm/aliases/default/bin",
  ".volta/bin",
  ".local/share/mise/installs/node/*/bin",
  ".asdf/installs/nodejs/*/bin",
  ".nodenv/versions/*/bin",
  ".nvm/versions/node/*/bin",
  ".config/nvm/versions/node/*/bin",
];
export const SYSTEM_FOLDERS = ["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin"];

// Asking Pi costs a whole start, so an answer is kept until the file changes.
const versions = new Map<string, Promise<string>>();

export function foldersOf(path: string | undefined): string[] {
  return (path ?? "").split(":").filter((folder) => isAbsolute(folder));
}

/** The newest version of each manager first. Node's glob would cost the daemon half a megabyte for good. */
export function managedFolders(home: string | undefined): string[] {
  if (!home) return [];
  return MANAGED_FOLDERS.flatMap((pattern) => {
    const [parent = "", below] = pattern.split("*");
    if (below === undefined) return join(home, pattern);
    const installed = ifReadable(() => readdirSync(join(home, parent))) ?? [];
    return installed.toSorted((a, b) => (isOlder(a, b) ? 1 : -1)).map((name) => join(home, parent, name, below));
  }).filter(existsSync);
}

export function lookUp(name: string, folders: readonly string[]): string[] {
  return folders.map((folder) => join(folder, name)).filter(isProgram);
}

export function isProgram(path: string): boolean {
  // The first test throws nothing for a missing file, which makes the usual case ten times cheaper.
  return existsSync(path) && which.sync(path, { nothrow: true }) !== null;
}

/** Changes when the program is replaced or upgraded. The ctime is left out, because a new hard link changes it. */
export function stampOf(program: string | undefined): string {
  const real = program && ifPresent(() => realpathSync(program));
  if (!real) return "none";
  // An upgrade in place may leave a package's small entry file as it was.
  const manifests = ["../package.json", "../../package.json"].map((name) => join(dirname(real), name));
  const stats = [real, ...manifests].map((file) => statSync(file, { throwIfNoEntry: false }));
  return [real, ...stats.map((each) => each && [each.ino, each.size, each.mtimeMs, each.birthtimeMs])].join(":");
}

/** Rejects with `pi_failed` if the program does not run, or with `no_resources` if that is not its fault. */
export function versionOf(program: string, env: SeatEnv): Promise<string> {
  const key = `${program}:${stampOf(program)}:${stampOf(lookUp("node", foldersOf(env.PATH))[0])}`;
  const asked =
    versions.get(key) ??
    askVersion(program, env).catch((error: unknown) => {
      versions.delete(key);
      throw error;
    });
  versions.set(key, asked);
  return asked;
}

/** The first of these programs that is a working Node, and new enough. */
export async function firstWorkingNode(candidates: Iterable<string>, env: SeatEnv): Promise<string> {
  const rejected: string[] = [];
  for (const node of new Set(candidates)) {
    if (basename(node) !== "node" || !isProgram(node)) continue;
    const version = await versionOf(node, env).catch(unlessBroken);
    if (version && !isOlder(version, OLDEST_NODE)) return node;
    rejected.push(version ? `${node} is ${version}` : `${node} does not run`);
  }
  const why = rejected.length > 0 ? rejected.slice(0, 3).join(", and ") : "none was found";
  throw new Failure("node_missing", `Node ${OLDEST_NODE} or newer is needed, but ${why}. Install it from nodejs.org.`);
}

export function unlessBroken(error: unknown): undefined {
  if (!(error instanceof Failure && error.code === "pi_failed")) throw error;
}

async function askVersion(program: string, env: SeatEnv): Promise<string> {
  const asked = execa(program, ["--version"], {
    env,
    extendEnv: false,
    cwd: "/",
    all: true,
    stdin: "ignore",
    reject: false,
  });
  // The program may be a wrapper, whose child would live on and hold the output open.
  if (!(await within(VERSION_MS, asked)) && asked.pid) await killTree(asked.pid);
  const result = await asked;
  const { failed, shortMessage = "" } = result;
  // A program that could not be started at all has no output.
  const all = (result.all as string | undefined) ?? "";
  const version = /^(?:pi )?v?(\d+\.\d+\.\d+)\S*\s*$/m.exec(all)?.[1];
  if (version && !failed) return version;
  const problem = `"${program} --version" failed: ${(all.trim() || shortMessage).slice(-300)}.`;
  const shortage = findShortage(shortMessage, all);
  if (shortage) throw new Failure("no_resources", `The machine is out of ${shortage}. ${problem}`);
  throw new Failure("pi_failed", `${problem} Pi needs Node 22.19 or newer on PATH.`);
}

// Takes the Node and the entry file of today, which an upgrade may remove, and a command. It runs that with the first Node
// that works. Under a version manager cotal-pi moves with Node, so it is looked for again too.
const LAUNCHER = [
  "node=$1 entry=$2; shift 2; IFS=:",
  `for folder in "\${node%/*}" $PATH ${MANAGED_FOLDERS.map((folder) => `"$HOME"/${folder.replace(" ", "' '")}`).join(" ")} ${SYSTEM_FOLDERS.join(" ")}`,
  `do "$folder/node" -e 'process.exit(+(process.versions.node.localeCompare("${OLDEST_NODE}","en",{numeric:true})<0))' 2>/dev/null || continue`,
  '[ -f "$entry" ] && PATH=$PATH:$folder exec "$folder/node" "$entry" "$@"',
  'found=$(PATH=$folder:$PATH && command -v cotal-pi) && PATH=$folder:$PATH exec "$found" "$@"',
  "missing=cotal-pi; done",
  `echo "Cannot find \${missing:-Node ${OLDEST_NODE} or newer}. Install it, then run: cotal-pi up" >&2; exit 127`,
].join("; ");

/** A command line that runs one of our commands later, when Node or cotal-pi may have moved. */
export function lastingCommand({ node, entry }: { node: string; entry: string }, verb: string): string[] {
  return ["/bin/sh", "-c", LAUNCHER, "cotal-pi", node, entry, verb];
}
