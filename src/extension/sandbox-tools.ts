import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { delimiter, join } from "node:path";
import type { Readable } from "node:stream";
import { getSystemErrorMap } from "node:util";
import type * as Pi from "@earendil-works/pi-coding-agent";
import { describeRefusal, type Refusal } from "../api/sandbox.ts";
import { describe, hasCode } from "../base/errors.ts";
import { piAgentFolder } from "../config/pi-project.ts";
import { confine, pathRefusal } from "../process/sandbox/confine.ts";
import type { SandboxPolicy } from "../process/sandbox/policy.ts";

export interface ShellOptions {
  onData: (data: Buffer) => void;
  signal?: AbortSignal;
  /** In seconds. */
  timeout?: number;
  env?: NodeJS.ProcessEnv;
}

interface FileWork {
  kind: "read" | "write";
  path: string;
  input?: string | Readable;
  env?: NodeJS.ProcessEnv;
}

const TAIL_CHARS = 64 * 1024;
const MAX_FILE_BYTES = 256 * 1024 * 1024;
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Runs the work of Pi's tools in the sandbox. */
export class SandboxRunner {
  readonly #policy: SandboxPolicy;
  readonly #report: (refusals: Refusal[]) => void;

  constructor(policy: SandboxPolicy, report: (refusals: Refusal[]) => void) {
    this.#policy = policy;
    this.#report = (refusals) => (refusals.length > 0 ? report(refusals) : undefined);
  }

  /** Ends as Pi's own shell does, whose tool goes by the words of these errors. */
  async shell(command: string[], { onData, signal, timeout, env }: ShellOptions): Promise<{ exitCode: number }> {
    const limit =
      timeout && timeout > 0 ? AbortSignal.timeout(Math.min(Math.ceil(timeout * 1000), MAX_TIMER_MS)) : undefined;
    const confined = await confine(this.#policy, command, env ?? process.env, "shell");
    let tail = "";
    const hear = (data: Buffer): void => {
      tail = (tail + data.toString()).slice(-TAIL_CHARS);
      onData(data);
    };
    let exitCode: number;
    try {
      exitCode = await run(confined, AbortSignal.any([signal ?? [], limit ?? []].flat()), hear, hear);
    } finally {
      const refusals = await confined.finish(tail);
      this.#report(refusals);
      if (refusals.length > 0) onData(Buffer.from(`\n${refusals.map(describeRefusal).join("\n")}\n`));
    }
    if (signal?.aborted) throw new Error("aborted");
    if (limit?.aborted) throw new Error(`timeout:${timeout}`);
    return { exitCode };
  }

  /** Runs a script of ours, which has the path as `$1`, and gives what it printed. */
  async script(script: string, args: string[], work: FileWork, signal?: AbortSignal): Promise<Buffer> {
    const command = ["/bin/sh", "-c", script, "sandbox", work.path, ...args];
    const confined = await confine(this.#policy, command, work.env ?? process.env, "plain");
    const tooMuch = new AbortController();
    const output: Buffer[] = [];
    let [bytes, complaint] = [0, ""];
    const exitCode = await run(
      confined,
      AbortSignal.any([signal ?? [], tooMuch.signal].flat()),
      (data) => ((bytes += data.length) > MAX_FILE_BYTES ? tooMuch.abort() : output.push(data)),
      (data) => (complaint = (complaint + data.toString()).slice(-2000)),
      work.input,
    );
    const undone = await confined.finish("");
    const refusal = pathRefusal(work.kind, work.path, confined.layout);
    // A hidden folder looks empty, which is no answer either.
    const refusals = refusal && (exitCode !== 0 || work.kind === "read") ? [refusal] : undone;
    this.#report(refusals);
    if (refusals.length > 0) throw new Error(refusals.map(describeRefusal).join("\n"));
    if (tooMuch.signal.aborted) throw new Error(`${work.path} is larger than 256 MB. Read a part of it with bash.`);
    if (exitCode !== 0) throw new Error(signal?.aborted ? "Operation aborted" : complaint.trim());
    return Buffer.concat(output);
  }
}

async function run(
  { file, args, env }: { file: string; args: string[]; env: NodeJS.ProcessEnv },
  signal: AbortSignal,
  onOutput: (data: Buffer) => unknown,
  onComplaint: (data: Buffer) => unknown,
  input?: string | Readable,
): Promise<number> {
  // A child with a pipe for its input would be taken for one of Pi's servers, so a shell command gets none.
  const stdin = input === undefined ? "ignore" : "pipe";
  const child = spawn(file, args, { cwd: "/", env, detached: true, stdio: [stdin, "pipe", "pipe"] });
  const kill = (): void => void child.kill("SIGKILL");
  signal.addEventListener("abort", kill);
  if (signal.aborted) kill();
  child.stdout?.on("data", onOutput);
  child.stderr?.on("data", onComplaint);
  // A script that stops reading says why when it exits.
  child.stdin?.on("error", () => child.stdin?.destroy());
  if (typeof input === "string") child.stdin?.end(input);
  else if (child.stdin) input?.on("error", kill).pipe(child.stdin);
  const [code, killer] = await once(child, "close").finally(() => signal.removeEventListener("abort", kill));
  return code ?? 128 + constants.signals[killer as NodeJS.Signals];
}

// What Pi's file tools ask of the disk, done inside the sandbox. Each set serves one call of a tool.
// Which file a path means is for Pi to say, and it decides by the errors that it gets, so those are worded as Node's.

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
