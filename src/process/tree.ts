import { spawnSync } from "node:child_process";
import { promisify } from "node:util";
import treeKill from "tree-kill";
import which from "which";
import { UMASK } from "../api/seat-spec.ts";
import { hasCode } from "../base/errors.ts";
import { digest } from "../base/text.ts";
import { pause, runningTime } from "../base/time.ts";
import { IS_LINUX, writeNote } from "./notes.ts";
import { unlessShortage } from "./shortage.ts";
import {
  assignOwners,
  findProcesses,
  inputPipe,
  isAlive,
  type OwnedProcess,
  readProcesses,
  SEAT_MARKER,
  SPARE,
  trySignal,
  withDescendants,
} from "./table.ts";

/**
 * Processes are found by a marker in their environment, which all their descendants inherit, and on macOS by notes
 * too. No pid is trusted without its start time, so a recycled one is never signalled.
 */
export interface Marked {
  pid: number;
  group: number;
  mark: string;
}

/** What a sweep ended. */
export interface Sweep {
  ended: { pid: number; command: string }[];
  /** How many more there were than are named. */
  more: number;
}

/** No sweep ends a process that has this in its environment, or its descendants. */
export const SPARED_ENV = { [SEAT_MARKER]: SPARE } as const;

const MAX_NAMED = 200;
const MAX_COMMAND_CHARS = 200;
const POLL_MS = 5;
const SHORTAGE_WAIT_MS = 500;
// It gets no SIGTERM, because its end kills all inside before that can clean up. It ends by itself with its command.
const BUBBLEWRAP = /^(?:(?! -).)*\bbwrap --/;

export function markFor(folder: string): string {
  return digest(folder);
}

/**
 * Repeats a Pi's mark in its soft limit on file locks. Linux ignores that limit, shows it to anyone and hands it down,
 * so it still finds a descendant that has left its session and overwritten its environment with a title.
 * False where that cannot be done: without util-linux's prlimit, or under a hard limit.
 */
export function brand(pid: number, mark: string): boolean {
  const prlimit = findPrlimit();
  if (!prlimit) return false;
  const args = [`--pid=${pid}`, `--locks=${BigInt(`0x${mark}`)}:`];
  return spawnSync(prlimit, args, { stdio: "ignore" }).status === 0;
}

export function findPrlimit(): string | null {
  return which.sync("prlimit", { path: `/usr/bin:/bin:${process.env.PATH ?? ""}`, nothrow: true });
}

/** None for a seat from before umasks were stored, which has that of the daemon. */
export function umaskIn(env: NodeJS.ProcessEnv): number | undefined {
  return env[UMASK] === undefined ? undefined : Number.parseInt(env[UMASK], 8);
}

/** Starts a process with a seat's umask. A child can only inherit one, and our own files get their modes explicitly. */
export function withUmask<Child>(env: NodeJS.ProcessEnv, spawn: () => Child): Child {
  const umask = umaskIn(env);
  if (umask === undefined) return spawn();
  const own = process.umask(umask);
  try {
    return spawn();
  } finally {
    process.umask(own);
  }
}

/** The processes that carry the variable themselves. */
export async function findMarked(variable: string): Promise<Marked[]> {
  const prefix = `${variable}=`;
  const found = await findProcesses(({ marker = "" }) => marker.startsWith(prefix) && marker !== prefix + SPARE);
  return found.map(({ pid, group, marker = "" }) => ({ pid, group, mark: marker.slice(prefix.length) }));
}

/** All that belongs to one of these marks, parents first. */
export async function findOwned(variable: string, marks: Iterable<string>): Promise<OwnedProcess[]> {
  const owners = new Set<string | undefined>([...marks].map((mark) => `${variable}=${mark}`));
  const lookedAt = Date.now();
  const table = await readProcesses((each) => owners.has(each.marker) || owners.has(each.brand));
  const owned = assignOwners(table, process.pid).filter(({ pid, owner }) => owners.has(owner) && pid !== process.pid);
  // What was found by its parent must be found again after that parent has been ended.
  for (const { pid, owner, startedAt } of owned)
    if (owner && startedAt) writeNote({ owner, id: pid, from: startedAt, until: lookedAt });
  return owned;
}

/**
 * Kills all that belongs to one of these marks, and returns once none is left. With `graceMs`, they first get SIGTERM
 * and at most that long to end by themselves.
 */
export async function reap(variable: string, marks: ReadonlySet<string>, graceMs = 0): Promise<Sweep> {
  return summarise(await endOwned(variable, [...marks], graceMs));
}

/** As `reap`, but tells by mark what was ended. */
export async function reapEach(variable: string, marks: Iterable<string>, graceMs = 0): Promise<Map<string, Sweep>> {
  const byMark = Map.groupBy(await endOwned(variable, [...marks], graceMs), ({ owner = "" }) =>
    owner.slice(variable.length + 1),
  );
  return new Map([...byMark].map(([mark, ended]) => [mark, summarise(ended)]));
}

/**
 * Ends what the tools of an idle Pi have left running, and spares Pi. `pi` is the process that we started, which may be
 * a wrapper of `realPi`. Helpers, such as MCP servers, are spared too, since they can only be ended along with Pi.
 */
export async function reapJobs(mark: string, pi: number, realPi: number): Promise<Sweep & { hasHelpers: boolean }> {
  let hasHelpers = false;
  const ended = await endOwned(SEAT_MARKER, [mark], TOOL_GRACE_MS, (owned) => {
    const jobs = withoutHelpers(owned, pi, servesIdlePi);
    hasHelpers = owned.some((each) => each.pid !== pi && each.pid !== realPi && !jobs.includes(each));
    return jobs;
  });
  return { ...summarise(ended), hasHelpers };
}

async function endOwned(
  variable: string,
  marks: string[],
  graceMs: number,
  choose = (owned: OwnedProcess[]): OwnedProcess[] => owned,
): Promise<OwnedProcess[]> {
  const find = async (): Promise<OwnedProcess[]> => {
    // Looking takes a descriptor, and nothing may start again before it is done.
    for (; ; await pause(SHORTAGE_WAIT_MS)) {
      const found = await findOwned(variable, marks).catch(unlessShortage);
      if (found) return choose(found);
    }
  };
  const ended = graceMs > 0 ? await terminate(find, graceMs) : [];
  if (graceMs > 0 && ended.length === 0) return ended;
  for (let round = 1; ; round++) {
    // What sudo started cannot be signalled, and must not be waited for.
    const killed = (await find()).filter(({ pid }) => trySignal(pid, "SIGKILL"));
    if (killed.length === 0) return ended;
    ended.push(...killed);
    await pause(Math.min(round, 1000));
  }
}

/** Sends SIGTERM to what `find` finds, and waits until it finds nothing or the time is up. Returns who was told. */
async function terminate(find: () => Promise<OwnedProcess[]>, graceMs: number): Promise<OwnedProcess[]> {
  const deadline = runningTime() + graceMs;
  // Parents are told first, or a shell would go on to its next command.
  const told = (await find()).filter(({ pid, command }) => trySignal(pid, BUBBLEWRAP.test(command) ? 0 : "SIGTERM"));
  for (const { pid } of told) signal(pid, "SIGCONT");
  // What they start in order to clean up is waited for too, and is not signalled.
  for (let left = told; left.length > 0 && runningTime() < deadline;) {
    await pause(POLL_MS);
    if (!left.some(({ pid }) => isAlive(pid))) left = await find();
  }
  return told;
}

export function summarise(processes: Sweep["ended"], more = 0): Sweep {
  // A process that is half dead no longer shows its command, so the first sight of it is kept.
  const distinct = [...Map.groupBy(processes, ({ pid }) => pid)].map(([pid, [first]]) => ({
    pid,
    command: (first?.command ?? "")
      .slice(0, MAX_COMMAND_CHARS)
      .replace(/[\s\p{Cc}]+/gu, " ")
      .trim(),
  }));
  return { ended: distinct.slice(0, MAX_NAMED), more: more + Math.max(0, distinct.length - MAX_NAMED) };
}

/** Kills a program of our own, such as a Pi that is only asked its version, with its descendants. It has no mark to sweep by. */
export async function killTree(pid: number): Promise<void> {
  // tree-kill ends its caller when the program that it lists children with is missing.
  if (!which.sync(IS_LINUX ? "ps" : "pgrep", { nothrow: true })) return signal(pid, "SIGKILL");
  await promisify<number, string>(treeKill)(pid, "SIGKILL").catch(unlessGone);
}

export function signal(pid: number, name: NodeJS.Signals): void {
  trySignal(pid, name);
}

function unlessGone(error: unknown): void {
  if (!hasCode(error, "ESRCH", "EPERM")) throw error;
}

// With the 1.2 s that Pi gets, this stays inside the 3 s that Cotal's manager allows.
export const TOOL_GRACE_MS = 1000;

/** The pids of what an idle Pi has left running. Helpers that come back with Pi, such as MCP servers, are not jobs. */
export async function findJobs(mark: string, pi: number): Promise<number[]> {
  return withoutHelpers(await findOwned(SEAT_MARKER, [mark]), pi, servesIdlePi).map(({ pid }) => pid);
}

/**
 * Ends a Pi and all that it started, in order. Its tools get SIGTERM and time to clean up first, because Pi would kill
 * them outright. Pi is held still meanwhile, or it would see a tool end and make another paid request.
 * `stopPi` must send Pi its signal before it first waits, and resolve once Pi has ended.
 */
export async function stopWithTools(
  pi: number | undefined,
  mark: string,
  stopPi: () => Promise<void>,
  graceMs = TOOL_GRACE_MS,
): Promise<Sweep> {
  const marks = new Set([mark]);
  if (pi === undefined) return stopPi().then(() => reap(SEAT_MARKER, marks, graceMs));
  const findTools = async (): Promise<OwnedProcess[]> =>
    withoutHelpers(await findOwned(SEAT_MARKER, marks), pi, takesRequests);
  let told: OwnedProcess[] = [];
  let stopped: Promise<void>;
  // The whole group, because `pi` may be a wrapper with the real Pi as its child.
  signal(-pi, "SIGSTOP");
  try {
    told = (await terminate(findTools, graceMs).catch(unlessShortage)) ?? [];
  } finally {
    stopped = stopPi();
    signal(-pi, "SIGCONT");
    await stopped;
  }
  const { ended, more } = await reap(SEAT_MARKER, marks);
  return summarise([...told, ...ended], more);
}

/** Pi leads a session, and each of its shell commands and MCP servers leads another. */
function withoutHelpers(
  processes: OwnedProcess[],
  pi: number,
  isServer: (pid: number, pi: number) => boolean,
): OwnedProcess[] {
  const besidePi = new Set(processes.filter(({ session }) => session === pi).map(({ pid }) => pid));
  const servers = withDescendants(processes, ({ pid, parent }) => besidePi.has(parent) && isServer(pid, pi));
  const sessions = new Set([pi, ...servers.map(({ session }) => session)]);
  return processes.filter(({ session }) => !sessions.has(session));
}

/** No command runs in an idle Pi, so where a server cannot be told by its input, any child is taken for one. */
function servesIdlePi(pid: number, pi: number): boolean {
  return !IS_LINUX || takesRequests(pid, pi);
}

/** Pi gives a shell command no input, and a wrapper hands Pi its own. */
function takesRequests(pid: number, pi: number): boolean {
  const input = inputPipe(pid);
  return input !== undefined && input !== inputPipe(pi);
}
