import {
  appendFileSync,
  closeSync,
  copyFileSync,
  fstatSync,
  openSync,
  readSync,
  statfsSync,
  statSync,
  writeSync,
} from "node:fs";
import { dirname } from "node:path";
import { crc32 } from "node:zlib";
import * as v from "valibot";
import { CannotStart, Failure } from "../api/errors.ts";
import { stopTimePath } from "../api/pi-link.ts";
import type { SeatSpec } from "../api/seat-spec.ts";
import { ifPresent, isFolder, PRIVATE_FILE, readRange, replaceFile } from "../base/files.ts";

const Entry = v.pipe(
  v.looseObject({
    type: v.string(),
    id: v.string(),
    parentId: v.nullable(v.string()),
    firstKeptEntryId: v.optional(v.nullable(v.string())),
    message: v.optional(v.looseObject({ role: v.string() })),
  }),
  v.check(({ type, message }) => type !== "message" || message !== undefined),
);
type Entry = v.InferOutput<typeof Entry>;
const ToolCall = v.object({ type: v.literal("toolCall"), id: v.string() });

/** One line after the header. It has no entry if it is not one. */
interface SessionLine {
  bytes: Buffer;
  entry?: Entry;
  /** Pi skips what is not JSON, such as a line that a crash tore. It takes anything else for an entry. */
  isJson: boolean;
}

function parseLines(body: Buffer): SessionLine[] {
  const lines: SessionLine[] = [];
  for (let start = 0; start < body.length;) {
    const end = body.indexOf("\n", start) + 1 || body.length;
    const bytes = body.subarray(start, end);
    start = end;
    try {
      const value: unknown = JSON.parse(bytes.toString());
      lines.push({ bytes, entry: v.is(Entry, value) ? value : undefined, isJson: true });
    } catch {
      lines.push({ bytes, isJson: false });
    }
  }
  return lines;
}

/** Whether each entry is new, and links to one before it. `lastId` is that of the entry before these lines. */
function isChain(lines: readonly SessionLine[], lastId?: string): boolean {
  const seen = new Set([null, lastId]);
  return lines.every(({ entry, isJson }) => {
    if (!entry) return !isJson;
    const fits = seen.has(entry.parentId) && !seen.has(entry.id);
    seen.add(entry.id);
    return fits;
  });
}

/**
 * Pi follows `parentId` back from the last entry, and silently stops at one that is missing. This links the entry after
 * each gap to the one before it. Yields nothing if the links run in a circle.
 */
function mendLines(lines: readonly SessionLine[]): Buffer[] | undefined {
  const ids = new Set(lines.map(({ entry }) => entry?.id));
  const calls = new Set(lines.flatMap(({ entry }) => callsIn(entry)));
  const parents = new Map<string, string | null>();
  const mended: Buffer[] = [];
  let previous: string | null = null;
  let afterGap: string | undefined;
  for (const { bytes, entry } of lines) {
    if (!entry || parents.has(entry.id)) continue;
    let next = entry;
    if (entry.parentId !== null && !ids.has(entry.parentId)) {
      next = { ...next, parentId: previous };
      afterGap = entry.id;
    }
    if (entry.firstKeptEntryId && !ids.has(entry.firstKeptEntryId))
      next = { ...next, firstKeptEntryId: afterGap ?? entry.firstKeptEntryId };
    if (entry.message?.role === "toolResult" && !calls.has(String(entry.message.toolCallId))) next = asNote(next);
    mended.push(next === entry ? bytes : Buffer.from(`${JSON.stringify(next)}\n`));
    parents.set(next.id, next.parentId);
    previous = next.id;
  }
  for (let id = previous, steps = 0; id !== null; id = parents.get(id) ?? null)
    if (++steps > parents.size) return undefined;
  return mended;
}

function callsIn(entry: Entry | undefined): string[] {
  const content = entry?.message?.content;
  return Array.isArray(content) ? content.flatMap((part) => (v.is(ToolCall, part) ? part.id : [])) : [];
}

/** Providers refuse a history in which a result has no call, so what it said is kept as text. */
function asNote({ id, parentId, timestamp, message }: Entry): Entry {
  const lead = { type: "text", text: `Output of an earlier ${String(message?.toolName)} call, whose record was lost:` };
  const content = [lead, ...(Array.isArray(message?.content) ? message.content : [])];
  return { type: "custom_message", customType: "cotal-pi-mended", content, display: true, id, parentId, timestamp };
}

/** How much of a session was found whole. Next time that part needs only a checksum, which is far quicker than parsing. */
export const SessionCheckpoint = v.object({
  sessionId: v.string(),
  bytes: v.pipe(v.number(), v.integer(), v.minValue(0)),
  crc: v.number(),
  lastId: v.optional(v.string()),
});
export type SessionCheckpoint = v.InferOutput<typeof SessionCheckpoint>;

export interface PreparedSession {
  checkpoint: SessionCheckpoint;
  /** For the log: what was mended, or is lost. */
  notice?: string;
}

type Owner = Pick<SeatSpec, "name" | "cwd" | "worktree">;

const Header = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ type: v.literal("session"), id: v.string(), cwd: v.string() }),
);
const MAX_HEADER_BYTES = 16 * 1024;
const CHUNK_BYTES = 256 * 1024;
const MIN_FREE_BYTES = 256 * 1024;

/** Pi keeps a session that it made itself in memory until the first reply, and a crash before then loses it. */
export function createSession(path: string, id: string, cwd: string): void {
  replaceFile(
    path,
    `${JSON.stringify({ type: "session", version: 3, id, timestamp: new Date().toISOString(), cwd })}\n`,
  );
}

/**
 * Checks and mends a session file before Pi opens it. Pi would answer each of these faults by silently starting an
 * empty session, or by losing history later.
 */
export function prepareSession(path: string, id: string, seat: Owner, last?: SessionCheckpoint): PreparedSession {
  if (!isFolder(seat.cwd)) throw folderGone(seat);
  const file = ifPresent(() => openSync(path, "r+"));
  if (file === undefined) throw damaged(seat, `The session file ${path} is missing.`);
  try {
    const header = v.safeParse(Header, new TextDecoder().decode(readRange(file, 0, MAX_HEADER_BYTES)).split("\n")[0]);
    if (!header.success || header.output.id !== id)
      throw damaged(seat, `The header of the session file ${path} is damaged.`);
    const { bavail, bsize } = statfsSync(dirname(path));
    if (bavail * bsize < MIN_FREE_BYTES)
      throw new Failure("disk_full", `ENOSPC: the disk that holds ${dirname(path)} is full`);
    let { size } = fstatSync(file);
    if (readRange(file, size - 1, size).toString() !== "\n") size += writeSync(file, "\n", size);
    const known = last?.sessionId === id ? last : undefined;
    const checkpoint = known && extend(file, size, known);
    return checkpoint ? { checkpoint } : checkWhole(path, id, seat, readRange(file, 0, size), known?.lastId);
  } finally {
    closeSync(file);
  }
}

export function folderGone({ name, cwd, worktree }: Owner): CannotStart {
  const [message, lead] = worktree
    ? [`Its worktree ${cwd} is gone.`, "Make it again from its branch with:"]
    : [`The working directory ${cwd} is gone.`, "Create it again, then run:"];
  return new CannotStart("folder_missing", message, { fix: { lead, command: "restart", seat: name } });
}

/** To be called before a Pi is stopped in mid-turn, so that the next one can tell the model which calls were cut off. */
export function noteStop(path: string): void {
  const [session, stops] = [path, stopTimePath(path)].map((file) => ifPresent(() => statSync(file).mtimeMs));
  // A session that has not grown since the last stop has no new call, so starts that keep failing add no lines.
  if (session !== undefined && session >= (stops ?? 0))
    appendFileSync(stopTimePath(path), `${Date.now()}\n`, PRIVATE_FILE);
}

/** Yields nothing unless the checked part is as it was, and the rest follows on from it. */
function extend(file: number, size: number, last: SessionCheckpoint): SessionCheckpoint | undefined {
  if (size < last.bytes) return undefined;
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  let crc = 0;
  for (let at = 0; at < last.bytes; at += CHUNK_BYTES)
    crc = crc32(chunk.subarray(0, readSync(file, chunk, 0, Math.min(CHUNK_BYTES, last.bytes - at), at)), crc);
  if (crc !== last.crc) return undefined;
  if (size === last.bytes) return last;
  const added = readRange(file, last.bytes, size);
  const lines = parseLines(added);
  if (!isChain(lines, last.lastId)) return undefined;
  return { ...last, bytes: size, crc: crc32(added, crc), lastId: lastIdOf(lines) ?? last.lastId };
}

function checkWhole(
  path: string,
  sessionId: string,
  seat: Owner,
  found: Buffer,
  formerLastId?: string,
): PreparedSession {
  const bodyStart = found.indexOf("\n") + 1;
  // Pi cannot read a header after an editor's byte-order mark.
  const header = found.subarray(found.indexOf("{"), bodyStart);
  const lines = parseLines(found.subarray(bodyStart));
  const body = isChain(lines) ? undefined : (mendLines(lines) ?? circular(path, seat));
  const whole =
    body || header.length < bodyStart ? Buffer.concat([header, ...(body ?? [found.subarray(bodyStart)])]) : found;
  const lastId = lastIdOf(body ? parseLines(body.at(-1) ?? Buffer.alloc(0)) : lines);
  const checkpoint = { sessionId, bytes: whole.length, crc: crc32(whole), lastId };
  if (!whole.equals(found)) {
    const backup = `${path}.damaged-${Date.now()}`;
    copyFileSync(path, backup);
    replaceFile(path, whole);
    const notice = `The session file was damaged and has been fixed. Only what stood in damaged or missing lines is lost. The file as it was is kept at ${backup}.`;
    return { checkpoint, notice };
  }
  if (formerLastId === undefined || lines.some(({ entry }) => entry?.id === formerLastId)) return { checkpoint };
  return {
    checkpoint,
    notice: `The end of the session file ${path} has been lost. The seat goes on from an earlier point.`,
  };
}

function circular(path: string, seat: Owner): never {
  throw damaged(seat, `The entries of the session file ${path} link in a circle.`);
}

function damaged({ name }: Owner, what: string): CannotStart {
  const fix = {
    lead: "Restore it, or keep the identity and unread mail with:",
    command: "restart",
    seat: name,
    flags: ["--new-session"],
  };
  return new CannotStart("session_damaged", what, { fix });
}

function lastIdOf(lines: readonly SessionLine[]): string | undefined {
  return lines.findLast(({ entry }) => entry)?.entry?.id;
}
