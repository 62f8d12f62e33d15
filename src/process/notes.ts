// macOS shows no marker on a system program or on Pi. So whoever starts a process there notes its id, with the time in
// which that id was known to be ours. The extension loads this file, so it imports no library.
import type { ChildProcess } from "node:child_process";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { lstatSync, mkdirSync, readdirSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, hasCode } from "../base/errors.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "../base/files.ts";

export const SEAT_MARKER = "COTAL_PI_SEAT";
/** Linux shows every mark in /proc, and needs no notes. */
export const IS_LINUX = process.platform === "linux";

export interface Note {
  /** A marker, as `VARIABLE=value`. */
  owner: string;
  /** The id of a process, and of the group that it may lead. */
  id: number;
  /** The process had started by then. */
  from: number;
  /** The process or its group was last seen then. */
  until: number;
}

export interface Started {
  pid: number;
  group: number;
  /** Rounded down to the second. */
  startedAt: number;
}

// Outside the home, so that they outlast its deletion. macOS clears old files out of /tmp, but not out of this.
const FOLDER = `/var/tmp/cotal-pi-processes-${process.getuid?.()}`;
const NAME = /^(\w+=[0-9a-f]{16})\.(\d+)\.(\d+)$/;
const WATCH_MS = 1000;
// After a longer gap, a group of the same id may be another one.
const MAX_GAP_MS = 5000;
// An older process is not the noted one. It can have that id if the clock was set back.
const MAX_NOTE_DELAY_MS = 60_000;

/**
 * By pid, the owner of each process that a note proves to be ours. An id is not given out again while its process or
 * a member of its group lives, so whoever has it and started while it was ours is no stranger.
 */
export function provenOwners(notes: readonly Note[], table: readonly Started[]): Map<number, string> {
  const byPid = new Map(table.map((entry) => [entry.pid, entry]));
  const byGroup = Map.groupBy(table, ({ group }) => group);
  const proven = notes.filter(({ id, from, until }) => {
    const leader = byPid.get(id);
    const latest = leader ? from : until + WATCH_MS;
    const living = leader ? [leader] : (byGroup.get(id) ?? []);
    return living.some(({ startedAt }) => startedAt >= from - MAX_NOTE_DELAY_MS && startedAt <= latest);
  });
  const owners = new Map(proven.map(({ id, owner }) => [id, owner]));
  return new Map(
    table.flatMap(({ pid, group }) => {
      const owner = owners.get(pid) ?? owners.get(group);
      return owner ? [[pid, owner]] : [];
    }),
  );
}

/** Notes a child that has just been started with this mark, and keeps the note true while it or its group lives. */
export function noteChild(child: ChildProcess, mark: string | undefined): void {
  const { pid: id } = child;
  if (IS_LINUX || id === undefined || mark === undefined) return;
  const note: Note = { owner: `${SEAT_MARKER}=${mark}`, id, from: Date.now(), until: Date.now() };
  let hasExited = false;
  const renew = (): void => {
    const isOver = hasExited && (!exists(-id) || exists(id));
    if (!isOver && (!hasExited || Date.now() - note.until < MAX_GAP_MS))
      return writeNote(Object.assign(note, { until: Date.now() }));
    clearInterval(watch);
    if (isOver) removeNote(note);
  };
  const watch = setInterval(renew, WATCH_MS).unref();
  writeNote(note);
  child.once("exit", () => {
    // The id was ours until just now, however long ago we last looked.
    [hasExited, note.until] = [true, Date.now()];
    renew();
  });
}

/** In a Pi, notes all that it starts from now on. Each of its shell commands leads a group, which a background job stays in. */
export function noteEveryChild(): void {
  unsubscribe("child_process", noteOnceStarted);
  if (!IS_LINUX) subscribe("child_process", noteOnceStarted);
}

function noteOnceStarted(message: unknown): void {
  const { process: child } = message as { process: ChildProcess };
  child.once("spawn", () => noteChild(child, process.env[SEAT_MARKER]));
}

export function readNotes(): Note[] {
  return readdirSync(privateFolder()).flatMap((name) => {
    const [, owner, id, from] = NAME.exec(name) ?? [];
    const until = statSync(join(FOLDER, name), { throwIfNoEntry: false })?.mtimeMs;
    return owner && until ? { owner, id: Number(id), from: Number(from), until } : [];
  });
}

/** A note is an empty file, so that it is never half written. Without it a process is still found by its parent. */
export function writeNote(note: Note): void {
  orReport(() => {
    const path = join(privateFolder(), nameOf(note));
    writeFileSync(path, "", PRIVATE_FILE);
    utimesSync(path, new Date(note.until), new Date(note.until));
  });
}

export function removeNote(note: Note): void {
  orReport(() => rmSync(join(privateFolder(), nameOf(note)), { force: true }));
}

function nameOf({ owner, id, from }: Note): string {
  return `${owner}.${id}.${from}`;
}

/** Whoever can write a note can have a process ended. */
function privateFolder(): string {
  mkdirSync(FOLDER, PRIVATE_FOLDER);
  const folder = lstatSync(FOLDER);
  if (folder.isDirectory() && folder.uid === process.getuid?.() && (folder.mode & 0o077) === 0) return FOLDER;
  throw new Error(`${FOLDER} is not private to you. Remove it.`);
}

function orReport(change: () => void): void {
  try {
    change();
  } catch (error) {
    console.error(`A note of a process could not be kept: ${describe(error)}`);
  }
}

function exists(id: number): boolean {
  try {
    return process.kill(id, 0);
  } catch (error) {
    if (hasCode(error, "ESRCH", "EPERM")) return false;
    throw error;
  }
}
