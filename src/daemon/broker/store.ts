import { existsSync, mkdirSync, renameSync, statfsSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ifPresent, listFolder, PRIVATE_FILE, PRIVATE_FOLDER } from "../../base/files.ts";
import type { Home } from "../../config/home.ts";
import { spaceNamed, type StreamKind, streamName } from "../../mesh/subjects.ts";

// Each space that the local broker has stored mail for has an empty file outside the broker's folder. That tells a
// deleted store from a new one, and needs no room on a full disk.
const MAIL_STREAMS: StreamKind[] = ["DM", "TASK", "CHAT"];
const LOST = ".lost";
const NOTICE_MS = 24 * 3_600_000;
const LEAST_ROOM_BYTES = 256 * 1024;

/** Notes the spaces whose mail these streams hold, and returns them. */
export function noteSpaces(home: Home, streams: readonly string[]): string[] {
  const spaces = streams
    .flatMap((name) => /^DM_([\w-]+)$/.exec(name)?.[1] ?? [])
    .filter((space) => streamsOf(space).every((name) => streams.includes(name)));
  for (const space of spaces) {
    if (existsSync(noteOf(home, space)) || !existsSync(home.root)) continue;
    mkdirSync(notesFolder(home), PRIVATE_FOLDER);
    writeFileSync(noteOf(home, space), "", PRIVATE_FILE);
  }
  return spaces;
}

export function streamFolders(home: Home, space: string): string[] {
  return streamsOf(space).map((name) => join(home.broker, "store", "jetstream", "$G", "streams", name));
}

/** The spaces whose mail is gone from the disk, and whose loss has not been recorded yet. */
export function lostSpaces(home: Home): string[] {
  return listFolder(notesFolder(home)).filter(
    (note) => !note.includes(".") && !streamFolders(home, note).every((folder) => existsSync(join(folder, "meta.inf"))),
  );
}

/** Returns the words for the log. */
export function recordLoss(home: Home, space: string): string {
  const now = new Date();
  utimesSync(noteOf(home, space), now, now);
  renameSync(noteOf(home, space), noteOf(home, space + LOST));
  return lossText(space, now);
}

/** What `status` says of deleted mail, whether or not a daemon runs. */
export function lossNotices(home: Home): string[] {
  const notice = (text: string, note: string): string => `${text} To dismiss this, delete ${noteOf(home, note)}`;
  const fresh = lostSpaces(home).map((space) => notice(lossText(space, new Date()), space));
  const recorded = listFolder(notesFolder(home)).flatMap((note) => {
    const found = note.endsWith(LOST) ? ifPresent(() => statSync(noteOf(home, note)).mtime) : undefined;
    const isRecent = found && Date.now() - found.getTime() < NOTICE_MS;
    return isRecent ? notice(lossText(note.slice(0, -LOST.length), found), note) : [];
  });
  return [...fresh, ...recorded];
}

export function fullDiskProblem(home: Home): string | undefined {
  const disk = ifPresent(() => statfsSync(home.broker));
  if (!disk || (disk.bavail * disk.bsize >= LEAST_ROOM_BYTES && (disk.files === 0 || disk.ffree > 0))) return undefined;
  return `The local broker cannot store mail, because the disk of ${home.broker} is full. Make room, and it carries on by itself.`;
}

function lossText(space: string, found: Date): string {
  return `The local broker's store for space ${space} was found deleted at ${found.toISOString()}. The messages that still waited in it are lost. The tasks of this home are sent again, and the rest you must send again. Later mail is delivered.`;
}

function streamsOf(space: string): string[] {
  return MAIL_STREAMS.map((kind) => streamName(spaceNamed(space), kind));
}

function notesFolder(home: Home): string {
  return join(home.root, "spaces");
}

function noteOf(home: Home, name: string): string {
  return join(notesFolder(home), name);
}
