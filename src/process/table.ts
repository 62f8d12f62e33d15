import { closeSync, openSync, readdirSync, readlinkSync, readSync } from "node:fs";
import { execa } from "execa";
import { hasCode } from "../base/errors.ts";
import { IS_LINUX, provenOwners, readNotes, removeNote, SEAT_MARKER, type Started } from "./notes.ts";

/** The marks on a process that tell which seat it belongs to. */
export interface ProcessMarks {
  /** The marker in its environment, as `VARIABLE=value`. */
  marker?: string;
  /** The marker that its limit on file locks stands for, or on macOS a note. It needs no readable environment. */
  brand?: string;
}

interface ProcessEntry extends ProcessMarks {
  pid: number;
  parent: number;
  group: number;
  /** macOS does not show sessions, so the group stands in. */
  session: number;
  command: string;
  /** Known only where processes are noted. */
  startedAt?: number;
}

export { SEAT_MARKER };
export const SPARE = "spare";

const PS_ROW = /^ *(\d+) +(\d+) +(\d+) +(\S)\S* +\w+ (\w+ +\d+ [\d:]+ \d+) *(.*)$/s;
const MARKER = /(?:^|[\0 ])(COTAL_PI_(?:SEAT|BROKER)=(?:[0-9a-f]{16}|spare))/;
const LOCK_LIMIT = /^Max file locks +(\d+)/m;
// An administrator's own limit is far lower than any mark.
const LOWEST_BRAND = 2n ** 32n;
const GONE_OR_FOREIGN = ["ENOENT", "ESRCH", "EACCES", "EPERM"];
const chunk = Buffer.allocUnsafe(16 * 1024);

/**
 * Every living process, or none if no process has marks that are of interest. That is the usual case, and takes half
 * the reading.
 */
export async function readProcesses(isOfInterest: (marks: ProcessMarks) => boolean): Promise<ProcessEntry[]> {
  if (!IS_LINUX) return readWithPs();
  const marked = readAllMarks();
  return marked.some(isOfInterest) ? marked.flatMap(completed) : [];
}

/** Only the processes of interest, for a caller that needs none of their relatives. */
export async function findProcesses(isOfInterest: (marks: ProcessMarks) => boolean): Promise<ProcessEntry[]> {
  return IS_LINUX ? readAllMarks().filter(isOfInterest).flatMap(completed) : (await readWithPs()).filter(isOfInterest);
}

function readAllMarks(): (ProcessMarks & { pid: number })[] {
  return readdirSync("/proc").flatMap((name) => (/^\d+$/.test(name) ? readMarks(Number(name)) : []));
}

function completed(found: ProcessMarks & { pid: number }): ProcessEntry[] {
  const place = readPlace(found.pid);
  return place ? [{ ...found, ...place, command: readProc(found.pid, "cmdline", "utf8").replaceAll("\0", " ") }] : [];
}

async function readWithPs(): Promise<ProcessEntry[]> {
  // Before the listing, so that a note which it does not bear out is of something that has ended.
  const notes = readNotes();
  const options = { lines: true, env: { LC_ALL: "C", TZ: "UTC0" }, extendEnv: false } as const;
  const plain = execa("/bin/ps", ["-xww", "-o", "pid=,ppid=,pgid=,stat=,lstart=,command="], options);
  const withEnv = execa("/bin/ps", ["-xEww", "-o", "pid=,command="], options);
  const [rows, rowsWithEnv] = await Promise.all([plain, withEnv]);
  const table = parsePs(rows.stdout, rowsWithEnv.stdout).filter(({ pid }) => pid !== plain.pid && pid !== withEnv.pid);
  const inUse = new Set(table.flatMap(({ pid, group }) => [pid, group]));
  for (const note of notes) if (!inUse.has(note.id)) removeNote(note);
  const owners = provenOwners(notes, table);
  return table.map((entry) => ({ ...entry, brand: owners.get(entry.pid) }));
}

/** Commands come from a listing without environments, because they are logged. */
export function parsePs(plain: string[], withEnv: string[]): (ProcessEntry & Started)[] {
  const markers = new Map(withEnv.map((line) => [Number.parseInt(line), MARKER.exec(line)?.[1]]));
  return plain.flatMap((line) => {
    const [, pid, parent, group, state, start, command = ""] = PS_ROW.exec(line) ?? [];
    if (!pid || state === "Z") return [];
    const place = { parent: Number(parent), group: Number(group), session: Number(group) };
    return {
      pid: Number(pid),
      ...place,
      startedAt: Date.parse(`${start} UTC`),
      command,
      marker: markers.get(Number(pid)),
    };
  });
}

/** A process that has ended, and only waits for its parent to notice, is not alive. */
export function isAlive(pid: number): boolean {
  return IS_LINUX ? readPlace(pid) !== undefined : trySignal(pid, 0);
}

/** Names the pipe that a process reads as its standard input, if it is one. Only Linux tells. */
export function inputPipe(pid: number): string | undefined {
  const target = IS_LINUX ? unlessGone(() => readlinkSync(`/proc/${pid}/fd/0`)) : undefined;
  return target && /^(?:pipe|socket):/.test(target) ? target : undefined;
}

/** False if the process is gone or is another user's. */
export function trySignal(pid: number, name: NodeJS.Signals | 0): boolean {
  return unlessGone(() => process.kill(pid, name)) ?? false;
}

function readMarks(pid: number): ProcessMarks & { pid: number } {
  const marker = MARKER.exec(readProc(pid, "environ"))?.[1];
  return { pid, marker, brand: brandOf(LOCK_LIMIT.exec(readProc(pid, "limits"))?.[1]) };
}

function brandOf(limit: string | undefined): string | undefined {
  if (limit === "0") return `${SEAT_MARKER}=${SPARE}`;
  if (limit === undefined || BigInt(limit) < LOWEST_BRAND) return undefined;
  return `${SEAT_MARKER}=${BigInt(limit).toString(16).padStart(16, "0")}`;
}

function readPlace(pid: number): Pick<ProcessEntry, "parent" | "group" | "session"> | undefined {
  const stat = readProc(pid, "stat");
  const [, state, parent, group, session] = stat.slice(stat.lastIndexOf(")")).split(" ", 5);
  if (!state || state === "Z" || state === "X") return undefined;
  return { parent: Number(parent), group: Number(group), session: Number(session) };
}

/** `readFileSync` takes twice as long over these files, and a sweep is on the path from a crash to the next request. */
function readProc(pid: number, name: string, encoding: BufferEncoding = "latin1"): string {
  let text = "";
  unlessGone(() => {
    const file = openSync(`/proc/${pid}/${name}`, "r");
    try {
      for (let size = chunk.length; size === chunk.length;) {
        size = readSync(file, chunk);
        text += chunk.toString(encoding, 0, size);
      }
    } finally {
      closeSync(file);
    }
  });
  return text;
}

function unlessGone<T>(act: () => T): T | undefined {
  // Kernel threads and other users' processes fail by the hundred, and their stack traces would be most of a scan's cost.
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    return act();
  } catch (error) {
    if (hasCode(error, ...GONE_OR_FOREIGN)) return undefined;
    throw error;
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

export interface OwnedProcess extends ProcessEntry {
  /** A marker, as `VARIABLE=value`. */
  owner?: string;
}

const SPARED = `${SEAT_MARKER}=${SPARE}`;
// They serve every seat, even if the shell of one started them.
const DAEMONS = /^cotal-pi daemon|^\/bin\/sh -c .* cotal-pi-keeper |\/bundle\/daemon\/main\.js/;

/**
 * Decides whose each process is: by its own marker, else by its parent or its brand, else by its session.
 * Parents come before their children.
 */
export function assignOwners(table: readonly ProcessEntry[], self: number): OwnedProcess[] {
  const ordered: OwnedProcess[] = parentsFirst(table).map((entry) => ({ ...entry }));
  const byPid = new Map(ordered.map((entry) => [entry.pid, entry]));
  // The first process adopts everybody's orphans, so being its child says nothing.
  const parentOf = ({ parent }: ProcessEntry): OwnedProcess | undefined => (parent > 1 ? byPid.get(parent) : undefined);
  for (const entry of ordered) {
    const parent = parentOf(entry);
    const inherited = entry.brand === parent?.brand ? parent?.owner : undefined;
    const isDaemon = !entry.marker && DAEMONS.test(entry.command);
    entry.owner = isDaemon ? SPARED : (entry.marker ?? inherited ?? entry.brand ?? parent?.owner);
  }

  const sessionOwners = new Map<number, string | undefined>();
  for (const [session, members] of Map.groupBy(ordered, (entry) => entry.session)) {
    if (session === 0 || session === byPid.get(self)?.session) continue;
    // A session belongs to the owner of its living leader, so one marked command does not give away a person's
    // terminal.
    const leader = byPid.get(session);
    const owners = new Set((leader ? [leader] : members).flatMap(({ owner }) => owner ?? []));
    if (owners.size === 1) sessionOwners.set(session, [...owners][0]);
  }
  for (const entry of ordered) entry.owner ??= parentOf(entry)?.owner ?? sessionOwners.get(entry.session);
  return ordered;
}

/** The processes that pass the test, with all their descendants. Parents must come before their children. */
export function withDescendants<T extends ProcessEntry>(ordered: readonly T[], isRoot: (entry: T) => boolean): T[] {
  const found = new Map<number, T>();
  for (const entry of ordered) if (found.has(entry.parent) || isRoot(entry)) found.set(entry.pid, entry);
  return [...found.values()];
}

function parentsFirst(table: readonly ProcessEntry[]): ProcessEntry[] {
  const pids = new Set(table.map(({ pid }) => pid));
  const children = Map.groupBy(table, ({ parent }) => parent);
  const ordered = table.filter(({ parent }) => !pids.has(parent));
  for (const { pid } of ordered) ordered.push(...(children.get(pid) ?? []));
  return ordered;
}
