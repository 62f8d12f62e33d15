// What Pi's file tools ask of the disk, done inside the sandbox. Each set serves one call of a tool.
import { homedir } from "node:os";
import { basename, delimiter, join, resolve } from "node:path";
import type * as Pi from "@earendil-works/pi-coding-agent";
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
[ -e "$1" ] || { echo "Path not found: $1" >&2; exit 1; }
if [ -d "$1" ]; then cd "$1" && place=.; else cd "\${1%/*}/" && place=./\${1##*/}; fi
lines=$2; shift 2
rg --no-config --hidden --no-messages --color=never "$@" "$place" 2>&1 | head -n "$lines"`;
const GREP_MATCHES = 100;

export function fileOperations(runner: SandboxRunner, signal: AbortSignal | undefined): Operations {
  let content: Promise<Buffer> | undefined;
  const folders = new Map<string, boolean>();
  const readFile = (path: string): Promise<Buffer> =>
    (content ??= runner.script('exec cat -- "$1"', [], { kind: "read", path }, signal));
  const write = 'mkdir -p -- "${1%/*}/" && exec cat > "$1"';
  const list =
    '[ -d "$1" ] || { echo "No such folder: $1" >&2; exit 1; }; exec find "$1/" -mindepth 1 -maxdepth 1 -printf "%Y%f\\0"';
  // The checks pass, because the read or the write that follows them fails with the real reason.
  return {
    access: async () => undefined,
    exists: () => true,
    mkdir: async () => undefined,
    readFile,
    detectImageMimeType: async (path) => {
      const start = (await readFile(path)).toString("hex", 0, 12);
      return IMAGES.find(([magic]) => magic.test(start))?.[1];
    },
    writeFile: async (path, input) => {
      await runner.script(write, [], { kind: "write", path, input }, signal);
    },
    stat: (path) => ({ isDirectory: () => folders.get(path) ?? true }),
    readdir: async (path) => {
      const entries = String(await runner.script(list, [], { kind: "read", path }, signal))
        .split("\0")
        .slice(0, -1);
      for (const entry of entries) folders.set(join(path, entry.slice(1)), entry.startsWith("d"));
      return [...folders.keys()].map((each) => basename(each));
    },
    glob: async (pattern, path, { ignore, limit }) => {
      const globs = [pattern.replace(/^\.\//, ""), ...ignore.map((each) => `!${each}`)].map((each) => `--glob=${each}`);
      const found = await ripgrep(runner, path, limit, ["--files", "--no-require-git", ...globs], signal);
      return found.map((name) => join(path, name));
    },
  };
}

/** Pi's own `grep` starts ripgrep itself, where no sandbox can be put around it. */
export async function grep(
  runner: SandboxRunner,
  cwd: string,
  { pattern, path = ".", glob, ignoreCase, literal, context = 0, limit = GREP_MATCHES }: Pi.GrepToolInput,
  signal: AbortSignal | undefined,
): Promise<string> {
  const around = Math.max(Math.floor(context), 0);
  const most = Math.max(Math.floor(limit), 1) * (2 * around + 1);
  const flags = [
    "--line-number",
    "--with-filename",
    "--max-columns=500",
    "--max-columns-preview",
    "--no-context-separator",
    ignoreCase && "--ignore-case",
    literal && "--fixed-strings",
    glob && `--glob=${glob.replace(/^\.\//, "")}`,
    `--context=${around}`,
  ].flatMap((flag) => flag || []);
  const place = resolve(cwd, path.replace(/^@/, "").replace(/^~(?=\/|$)/, homedir()));
  const lines = await ripgrep(runner, place, most + 1, [...flags, "--", pattern], signal);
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
