import { closeSync, existsSync, fstatSync, openSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { Failure } from "../../api/errors.ts";
import { ifPresent, readRange } from "../../base/files.ts";
import { readRecord, writeRecordAsync } from "../../base/records.ts";
import { type Entry, OpenRun } from "./mapping.ts";

/** The last entry that has been dealt with, and where its line begins. */
const SessionPosition = v.object({ id: v.string(), at: v.number(), offset: v.number() });
type SessionPosition = v.InferOutput<typeof SessionPosition>;

export type PlacedEntry = Entry & SessionPosition;

const Line = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    id: v.string(),
    timestamp: v.pipe(v.string(), v.transform(Date.parse), v.number()),
    message: v.optional(v.unknown()),
  }),
);

/** The whole entries after a place. Mending a damaged session moves its lines, and may even remove that entry. */
export function entriesAfter(path: string, place: SessionPosition | undefined): PlacedEntry[] {
  const [first, ...rest] = entriesFrom(path, place?.offset ?? 0);
  if (!place) return first ? [first, ...rest] : [];
  if (first?.id === place.id) return rest;
  const all = entriesFrom(path, 0);
  const index = all.findIndex(({ id }) => id === place.id);
  return index === -1 ? all.filter(({ at }) => at > place.at) : all.slice(index + 1);
}

function entriesFrom(path: string, offset: number): PlacedEntry[] {
  const bytes = ifPresent(() => readFrom(path, offset)) ?? Buffer.alloc(0);
  const entries: PlacedEntry[] = [];
  // A line with no end is still being written, and one that is not an entry was torn by a crash.
  for (let start = 0, end = bytes.indexOf("\n"); end !== -1; start = end + 1, end = bytes.indexOf("\n", start)) {
    const { success, output } = v.safeParse(Line, bytes.toString("utf8", start, end));
    if (success) entries.push({ id: output.id, at: output.timestamp, message: output.message, offset: offset + start });
  }
  return entries;
}

function readFrom(path: string, offset: number): Buffer {
  const file = openSync(path, "r");
  try {
    return readRange(file, offset, fstatSync(file).size);
  } finally {
    closeSync(file);
  }
}

/** How far the frames have come. */
const Progress = v.object({
  threadId: v.string(),
  seq: v.number(),
  place: v.optional(SessionPosition),
  open: v.optional(OpenRun),
});
export type Progress = v.InferOutput<typeof Progress>;

const PlaneState = v.object({
  epoch: v.string(),
  /** Where the chat stream stored our last frame. */
  storedAt: v.number(),
  progress: Progress,
  /** A frame that is saved before it is sent, so that it can be sent again unchanged. */
  pending: v.optional(v.object({ id: v.string(), body: v.string(), progress: Progress })),
});
export type PlaneState = v.InferOutput<typeof PlaneState>;

const FORMAT = { schema: PlaneState, migrations: [] };

export function readState(folder: string): PlaneState | undefined {
  return readRecord(fileIn(folder), FORMAT);
}

export async function saveState(folder: string, state: PlaneState): Promise<void> {
  // A write would make the folder of a purged seat again.
  if (!existsSync(folder)) throw new Failure("no_such_seat", "The seat has been removed.");
  await writeRecordAsync(fileIn(folder), FORMAT, state);
}

function fileIn(folder: string): string {
  return join(folder, "event-plane.json");
}
