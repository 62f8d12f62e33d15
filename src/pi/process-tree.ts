import { readdirSync, readFileSync } from "node:fs";
import { promisify } from "node:util";
import { execa } from "execa";
import treeKill from "tree-kill";
import which from "which";
import { digest } from "../base/digest.ts";
import { hasCode } from "../base/errors.ts";
import { pause } from "../base/time.ts";

/**
 * Processes are found by a marker in their environment, which all their descendants inherit. No pid is ever stored,
 * so a recycled one is never signalled.
 */
export interface Marked {
  pid: number;
  group: number;
  mark: string;
}

export const SEAT_MARKER = "COTAL_PI_SEAT";
const GONE_OR_FOREIGN = ["ENOENT", "ESRCH", "EACCES", "EPERM"];

export function markFor(folder: string): string {
  return digest(folder);
}

export async function findMarked(variable: string): Promise<Marked[]> {
  const pattern = new RegExp(`(?:^|[\\0 ])${variable}=([0-9a-f]{16})`);
  return process.platform === "linux" ? scanProc(pattern) : scanPs(pattern);
}

/** Kills every process with one of these marks, and returns once none is left. */
export async function reap(variable: string, marks: ReadonlySet<string>): Promise<void> {
  for (let round = 1; ; round++) {
    const alive = (await findMarked(variable)).filter(({ mark }) => marks.has(mark));
    if (alive.length === 0) return;
    await Promise.all(alive.map(({ pid }) => killTree(pid)));
    await pause(Math.min(round, 1000));
  }
}

/** Also reaches children that have cleared their environment, for as long as their parent lives. */
export async function killTree(pid: number): Promise<void> {
  // tree-kill ends its caller when the program that it lists children with is missing.
  const canList = which.sync(process.platform === "linux" ? "ps" : "pgrep", { nothrow: true });
  if (canList) await promisify<number, string>(treeKill)(pid, "SIGKILL").catch(unlessGone);
  else signal(pid, "SIGKILL");
}

export function isAlive(pid: number): boolean {
  try {
    return (
      process.kill(pid, 0) &&
      !(process.platform === "linux" && /\) Z /.test(readFileSync(`/proc/${pid}/stat`, "latin1")))
    );
  } catch (error) {
    unlessGone(error);
    return false;
  }
}

export function signal(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch (error) {
    unlessGone(error);
  }
}

function scanProc(pattern: RegExp): Marked[] {
  return readdirSync("/proc").flatMap((entry) => {
    if (!/^\d+$/.test(entry)) return [];
    try {
      const mark = pattern.exec(readFileSync(`/proc/${entry}/environ`, "latin1"))?.[1];
      if (!mark) return [];
      const stat = readFileSync(`/proc/${entry}/stat`, "latin1");
      return { pid: Number(entry), group: Number(stat.slice(stat.lastIndexOf(")")).split(" ")[3]), mark };
    } catch (error) {
      unlessGone(error);
      return [];
    }
  });
}

async function scanPs(pattern: RegExp): Promise<Marked[]> {
  const { stdout } = await execa("/bin/ps", ["-xEww", "-o", "pid=,pgid=,command="], { lines: true });
  return stdout.flatMap((line) => {
    const mark = pattern.exec(line)?.[1];
    const [pid = 0, group = 0] = line.trim().split(/\s+/, 2).map(Number);
    return mark ? { pid, group, mark } : [];
  });
}

function unlessGone(error: unknown): void {
  if (!hasCode(error, ...GONE_OR_FOREIGN)) throw error;
}
