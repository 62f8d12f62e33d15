import { join } from "node:path";
import pLimit from "p-limit";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { tryLock, type Unlock, withLock } from "../base/lock.ts";
import { markFor, reap, SEAT_MARKER } from "../pi/process-tree.ts";
import { SEAT_FORMAT, type SeatRecord } from "./record.ts";
import { draftSeat, findSeat, readSeat, removeSeat, seatPaths, writeEnv } from "./store.ts";
import { createSession } from "../pi/session-file.ts";

// Claims of this process queue here, so that only other processes ever wait on the lock.
const oneAtATime = pLimit(1);

/** Creates a seat's files if its name is free. A foreground seat comes with the lock that shows its process is alive. */
export function claimSeat(
  home: Home,
  request: SpawnRequest,
  foreground: boolean,
): Promise<{ record: SeatRecord; unlock?: Unlock }> {
  const { name, cwd } = request.spec;
  return oneAtATime(() =>
    withLock(join(home.root, "names.lock"), async () => {
      const found = findSeat(home, name);
      const holder = found?.foreground ? await sweepIfAbandoned(home, found) : found;
      if (holder && (holder.wanted !== "retired" || holder.foreground)) {
        throw new Error(
          `The name "${name}" is in use. Choose another --name, or free it with: cotal-pi retire ${name}`,
        );
      }
      const record = draftSeat(home, request, foreground);
      const paths = seatPaths(home, record);
      try {
        const unlock = foreground ? tryLock(paths.lock) : undefined;
        createSession(paths.session, record.sessionId, cwd);
        writeRecord(paths.record, SEAT_FORMAT, record);
        return { record, unlock };
      } catch (error) {
        removeSeat(paths);
        throw error;
      }
    }),
  );
}

/** Retires a foreground seat whose process has died, and ends what it left. Returns the record as it then is. */
export async function sweepIfAbandoned(home: Home, seen: SeatRecord): Promise<SeatRecord | undefined> {
  const paths = seatPaths(home, seen);
  const unlock = tryLock(paths.lock);
  if (!unlock) return seen;
  try {
    const record = readSeat(home, seen.id);
    if (!record?.foreground) return record;
    await reap(SEAT_MARKER, new Set([markFor(paths.folder)]));
    if (record.provisional) {
      removeSeat(paths);
      return undefined;
    }
    const retired: SeatRecord = {
      ...record,
      foreground: false,
      wanted: "retired",
      haltedByPerson: true,
      reason: "Its foreground process was killed.",
    };
    writeEnv(paths, undefined);
    writeRecord(paths.record, SEAT_FORMAT, retired);
    return retired;
  } finally {
    unlock();
  }
}
