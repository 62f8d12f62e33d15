import { once } from "node:events";
import { stripVTControlCharacters } from "node:util";
import { execa } from "execa";
import { describe } from "../base/errors.ts";
import { within } from "../base/time.ts";
import { reap, SEAT_MARKER } from "../pi/process-tree.ts";

export interface Check {
  command: string;
  cwd: string;
  env: Record<string, string>;
  /** Marks its processes apart from those of Pi, which may come and go meanwhile. */
  mark: string;
  /** 0 is no limit. */
  timeoutMs: number;
}

export interface Verdict {
  passed: boolean;
  /** The end of what it printed, and how it ended. */
  output: string;
}

// Its stdin closes when the supervisor dies. Nobody would read the verdict then, so its whole group is ended.
const ON_A_LEASH = `exec 3<&0 </dev/null 2>&1
{ read -r _ <&3; kill -s KILL -- "-$$"; } >/dev/null 2>&1 &
exec /bin/sh -c "$1" 3<&-`;
const TAIL_CHARS = 3000;
// Time to remove a lock file.
const GRACE_MS = 1000;
const LAST_OUTPUT_MS = 500;

/** The one place where a seat's check runs. It leaves no process behind, and gives no verdict once `signal` has aborted. */
export async function runCheck(check: Check, signal: AbortSignal): Promise<Verdict | undefined> {
  const { command, cwd, env, mark, timeoutMs } = check;
  await sweepCheck(mark);
  if (signal.aborted) return undefined;
  const child = execa("/bin/sh", ["-c", ON_A_LEASH, "check", command], {
    cwd,
    env: { ...env, [SEAT_MARKER]: mark },
    extendEnv: false,
    stdio: ["pipe", "pipe", "ignore"],
    detached: true,
    buffer: false,
    reject: false,
  });
  let tail = "";
  child.stdout?.setEncoding("utf8").on("data", (text: string) => (tail = (tail + text).slice(-TAIL_CHARS)));
  // A background job that it left would hold the pipe open, so it is the exit that counts.
  const exited = once(child.nodeChildProcess, "exit").then(
    ([code, killer]) => (killer ? `It was ended by ${killer}.` : Number(code)),
    cannotRun,
  );
  const ended = Promise.race([
    exited,
    child.then(({ cause }) => (cause ? cannotRun(cause) : exited)),
    once(signal, "abort").then(() => ""),
  ]);
  const end =
    (timeoutMs > 0 ? await within(timeoutMs, ended) : await ended) ?? `It was stopped after ${timeoutMs / 1000} s.`;
  await sweepCheck(mark);
  await within(LAST_OUTPUT_MS, child);
  child.stdout?.destroy();
  if (signal.aborted) return undefined;
  const how = typeof end === "number" ? `It exited with ${end}.` : end;
  return {
    passed: end === 0,
    output: `${stripVTControlCharacters(tail).toWellFormed().trimEnd()}\n${how}`.trimStart(),
  };
}

export async function sweepCheck(mark: string): Promise<void> {
  await reap(SEAT_MARKER, new Set([mark]), GRACE_MS);
}

function cannotRun(error: unknown): string {
  return `It could not be run: ${describe(error)}`;
}
