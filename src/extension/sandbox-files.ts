// What Pi's file tools ask of the disk, done inside the sandbox. Each set serves one call of a tool.
// Which file a path means is for Pi to say, and it decides by the errors that it gets, so those are worded as Node's.
import { delimiter, join } from "node:path";
import { getSystemErrorMap } from "node:util";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { describe, hasCode } from "../base/errors.ts";
import { piAgentFolder } from "../config/pi-project.ts";
import type { SandboxRunner } from "./sandbox-run.ts";

type Operations = Pi.ReadOperations & Pi.WriteOperations & Pi.EditOperations & Pi.LsOperations & Pi.FindOperations;

const IMAGES: [RegExp, string][] = [
  [/^89504e470d0a1a0a/, "image/png"],
  [/^ffd8ff/, "image/jpeg"],
  [/^474946383[79]61/, "image/gif"],
  [/^52494646.{8}57454250/, "image/webp"],
];
const RIPGREP = `command -v rg >/dev/null || { echo "This tool needs ripgrep, which is not installed. Use bash." >&2; exit 1; }
if [ -d "$1" ]; then cd "$1" && place=.; else cd "\${1%/*}/" && place=./\${1##*/}; fi
lines=$2; shift 2
rg --no-config --hidden --no-messages --color=never "$@" "$place" 2>&1 | head -n "$lines"`;
const TYPE = `stat -L -- "$1" > /dev/null && exec find -H "$1" -maxdepth 0 -printf %Y`;
const GREP_MATCHES = 100;
// A program gives its reason only in the C library's words.
const ERROR_CODES: Record<string, string> = {
  "No such file or directory": "ENOENT",
  "Not a directory": "ENOTDIR",
  "Is a directory": "EISDIR",
  "Permission denied": "EACCES",
  "File exists": "EEXIST",
  "File name too long": "ENAMETOOLONG",
  "Too many levels of symbolic links": "ELOOP",
};

export function fileOperations(runner: SandboxRunner, signal: AbortSignal | undefined): Operations {
  const contents = new Map<string, Promise<Buffer>>();
  /** By the letters of `find -type`, with links followed. */
  const types = new Map<string, string>();
  const run = (call: string, script: string, path: string, input?: string): Promise<Buffer> =>
    runner
      .script(`export LC_ALL=C; ${script}`, [], { kind: input === undefined ? "read" : "write", path, input }, signal)
      .catch((error: unknown) => Promise.reject(asSystemError(error, call, path)));
  const readFile = (path: string): Promise<Buffer> => {
    const content = contents.get(path) ?? run("open", 'exec cat -- "$1"', path);
    contents.set(path, content);
    return content;
  };
  const stat = async (path: string): Promise<{ isDirectory: () => boolean }> => {
    if (!types.has(path)) types.set(path, String(await run("stat", TYPE, path)));
    return { isDirectory: () => types.get(path) === "d" };
  };
  return {
    // Every look into the sandbox costs a process, so the check is the read that would follow it.
    access: async (path) => {
      await readFile(path).catch((error: unknown) => unless("EISDIR", error));
    },
    exists: async (path) => (await stat(path).catch((error: unknown) => unless("ENOENT", error))) !== undefined,
    mkdir: async () => undefined,
    readFile,
    detectImageMimeType: async (path) => {
      const start = (await readFile(path)).toString("hex", 0, 12);
      return IMAGES.find(([magic]) => magic.test(start))?.[1];
    },
    writeFile: async (path, input) => {
      await run("open", 'mkdir -p -- "${1%/*}/" && exec tee -- "$1" > /dev/null', path, input);
    },
    stat,
    readdir: async (path) => {
      const listing = await run("scandir", 'exec find "$1/" -mindepth 1 -maxdepth 1 -printf "%Y%f\\0"', path);
      // Pi leaves out a link that leads nowhere.
      const entries = String(listing)
        .split("\0")
        .filter((entry) => /^[a-z]/.test(entry));
      for (const entry of entries) types.set(join(path, entry.slice(1)), entry.charAt(0));
      return entries.map((entry) => entry.slice(1));
    },
    glob: async (pattern, path, { ignore, limit }) => {
      const globs = [pattern.replace(/^\.\//, ""), ...ignore.map((each) => `!${each}`)].map((each) => `--glob=${each}`);
      const found = await ripgrep(runner, path, limit, ["--files", "--no-require-git", ...globs], signal);
      return found.map((name) => join(path, name));
    },
  };
}

function asSystemError(error: unknown, call: string, path: string): unknown {
  const code = ERROR_CODES[describe(error).split(": ").at(-1) ?? ""];
  const [, words] =
    getSystemErrorMap()
      .values()
      .find(([name]) => name === code) ?? [];
  return words ? Object.assign(new Error(`${code}: ${words}, ${call} '${path}'`), { code }) : error;
}

function unless(code: string, error: unknown): undefined {
  if (!hasCode(error, code)) throw error;
}

/** Pi's own `grep` starts ripgrep itself, where no sandbox can be put around it. `place` is what Pi made of the path. */
export async function grep(
  runner: SandboxRunner,
  place: string,
  { pattern, glob, ignoreCase, literal, context = 0, limit = GREP_MATCHES }: Pi.GrepToolInput,
  signal: AbortSignal | undefined,
): Promise<string> {
  const around = Math.max(Math.floor(context), 0);
  const most = Math.max(Math.floor(limit), 1) * (2 * around + 1);
  const flags = [
    "--line-number",
    "--with-filename",
    "--null",
    "--max-columns=500",
    "--max-columns-preview",
    "--no-context-separator",
    ignoreCase && "--ignore-case",
    literal && "--fixed-strings",
    glob && `--glob=${glob.replace(/^(!?)\.\//, "$1")}`,
    `--context=${around}`,
  ].flatMap((flag) => flag || []);
  const found = await ripgrep(runner, place, most + 1, [...flags, "--", pattern], signal);
  const lines = found.map((line) => line.replace(/\0(\d+)([:-])/, "$2$1$2 ").replace(/\r$/, ""));
  const notice = lines.length > most ? ["", "[There are more matches. Raise the limit, or refine the pattern.]"] : [];
  return [...lines.slice(0, most), ...notice].join("\n") || "No matches found";
}

async function ripgrep(
  runner: SandboxRunner,
  path: string,
  lines: number,
  args: string[],
  signal: AbortSignal | undefined,
): Promise<string[]> {
  // Pi keeps the ripgrep that it has downloaded in its own folder.
  const env = { ...process.env, PATH: [join(piAgentFolder(process.env), "bin"), process.env.PATH].join(delimiter) };
  const output = await runner.script(RIPGREP, [String(lines), ...args], { kind: "read", path, env }, signal);
  return String(output)
    .split("\n")
    .slice(0, -1)
    .map((line) => line.replace(/^\.\//, ""));
}
