import { existsSync, rmSync, writeFileSync } from "node:fs";
import { CannotStart } from "../api/errors.ts";
import { PRIVATE_FILE } from "../base/files.ts";
import { tryLock, type Unlock } from "../base/lock.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { markFor, reap, TOOL_GRACE_MS } from "../process/tree.ts";
import type { SeatPaths } from "./store.ts";

// A visit is a person's own Pi on a seat's session. Its lock ends with the person's command, while its mark stays until
// that Pi is known to be dead. Between them they keep a session from having two writers.

export function beginVisit(paths: SeatPaths, name: string): Unlock {
  const unlock = tryLock(paths.visitLock);
  if (!unlock) throw sessionInUse(name);
  writeFileSync(paths.visited, "", PRIVATE_FILE);
  return unlock;
}

export function hasVisitor(paths: SeatPaths): boolean {
  if (!existsSync(paths.visited)) return false;
  const unlock = tryLock(paths.visitLock);
  unlock?.();
  return !unlock;
}

/** Ends whatever a visit has left, and throws while one goes on. */
export async function clearUpVisit(paths: SeatPaths, name: string): Promise<void> {
  if (!existsSync(paths.visited)) return;
  const unlock = tryLock(paths.visitLock);
  if (!unlock) throw sessionInUse(name);
  try {
    await reap(SEAT_MARKER, new Set([markFor(paths.folder)]), TOOL_GRACE_MS);
    rmSync(paths.visited);
  } finally {
    unlock();
  }
}

export function sessionInUse(name: string): CannotStart {
  return new CannotStart("session_in_use", `A person has the session of ${name} open in Pi. Quit that Pi first.`);
}
