import { randomBytes, randomUUID } from "node:crypto";
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import { Failure } from "../api/errors.ts";
import { completeIdentity } from "../api/identity.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { hasCode } from "../base/errors.ts";
import { PRIVATE_FOLDER } from "../base/files.ts";
import { tryLock, type Unlock, waitForLock, withLock } from "../base/lock.ts";
import { writeRecord } from "../base/records.ts";
import { placed } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { createSession } from "../pi/session-file.ts";
import { eraseEnvs, newEnvId, storeEnv } from "./env-store.ts";
import { relieveGuards } from "./guard.ts";
import { findEarlierLife, mayBeRevived, revived, untilHandedBack } from "./revival.ts";
import { NameIndex } from "./name-index.ts";
import { holderOn } from "./namesakes.ts";
import { idPrefix, readSeat, readSeats, refOf, removeSeatFiles, SEAT_FORMAT, seatPaths } from "./store.ts";
import { type SweepLog, sweepRemoved, sweepSeats } from "./sweep.ts";
import { atRest, withHalt } from "./wishes.ts";

export interface Claim {
  foreground: boolean;
  /** The model of a seat that has just proved the same settings. This one then begins asleep, and starts no Pi. */
  provedModel?: string;
  /** Hears the id before the seat's folder exists. */
  onId: (id: string) => void;
  onSwept: SweepLog;
}

// Claims of this process queue here, so that only other processes ever wait on the lock.
const oneAtATime = pLimit(1);
const index = new NameIndex();

/** Creates a seat's files if its name is free on its mesh. A foreground seat comes with the lock that shows its process is alive. */
export function claimSeat(
  home: Home,
  request: SpawnRequest,
  claim: Claim,
): Promise<{ record: SeatRecord; unlock?: Unlock }> {
  const { name, mesh } = request.spec;
  return withNames(home, async () => {
    await untilHandedBack(home, request);
    // A damaged record may hold the name on any mesh, so that of the newest seat has to be readable.
    const ids = index.idsNamed(home, name);
    const newest = ids.slice(-1).flatMap((id) => readSeat(home, id) ?? []);
    const found = holderOn(mesh, [...readSeats(home, ids.slice(0, -1), () => undefined), ...newest]);
    const holder = found?.foreground ? await sweepIfAbandoned(home, found, claim.onSwept) : found;
    if (holder && (!isRetired(holder) || holder.foreground))
      throw new Failure("name_in_use", `The name "${name}" is in use.`, {
        fix: { lead: "Choose another --name, or free it with:", command: "retire", args: [refOf(home, holder)] },
      });
    const life = claim.foreground ? findEarlierLife(home, request) : undefined;
    // Its mesh may have come back on another port, and then it is not the holder.
    const earlier = life?.foreground ? await sweepIfAbandoned(home, life, claim.onSwept) : life;
    if (earlier && mayBeRevived(earlier, request)) return revive(home, earlier, request, claim);
    const record = newRecord(request, claim);
    const { spec, sessionId, envId } = record.settings;
    const paths = seatPaths(home, record.id);
    claim.onId(record.id);
    try {
      mkdirSync(paths.folder, PRIVATE_FOLDER);
      index.add(home, record.id);
      const unlock = claim.foreground ? tryLock(paths.lock) : undefined;
      // The record comes first, so that no secret ever lies in a folder that is nobody's.
      writeRecord(paths.record, SEAT_FORMAT, record);
      storeEnv(paths.env, request.env, envId);
      createSession(paths.session(sessionId), sessionId, spec.cwd);
      return { record, unlock };
    } catch (error) {
      removeSeatFiles(paths);
      throw error;
    }
  });
}

async function revive(
  home: Home,
  earlier: SeatRecord,
  request: SpawnRequest,
  claim: Claim,
): ReturnType<typeof claimSeat> {
  const paths = seatPaths(home, earlier.id);
  await relieveGuards(home, [earlier.id]);
  const unlock = await waitForLock(paths.lock);
  claim.onId(earlier.id);
  try {
    const record = revived(earlier, request, storeEnv(paths.env, request.env));
    writeRecord(paths.record, SEAT_FORMAT, record);
    return { record, unlock };
  } catch (error) {
    unlock();
    throw error;
  }
}

/** Retires a foreground seat whose process has died, and ends what it left. Returns the record as it then is. */
export async function sweepIfAbandoned(home: Home, seen: SeatRecord, log: SweepLog): Promise<SeatRecord | undefined> {
  const paths = seatPaths(home, seen.id);
  const unlock = tryLock(paths.lock);
  if (!unlock) return seen;
  try {
    const record = readSeat(home, seen.id);
    if (!record?.foreground) return record;
    const isRemoved = record.provisional || record.wish.goal === "purge";
    await (isRemoved ? sweepRemoved(paths) : sweepSeats(home, [record], log));
    if (isRemoved) {
      removeSeatFiles(paths);
      return undefined;
    }
    const reason = "Its foreground process was killed.";
    const retired = atRest(
      withHalt({ ...record, foreground: false }, { goal: "retire", when: "now", by: "person", reason }),
    );
    eraseEnvs(paths.env);
    writeRecord(paths.record, SEAT_FORMAT, retired);
    return retired;
  } finally {
    unlock();
  }
}

/** Deletes a seat's folder whose record is missing or damaged, and ends what ran from it. Returns whether it was such a folder. */
export function removeIfUnreadable(home: Home, id: string): Promise<boolean> {
  const paths = seatPaths(home, id);
  return withNames(home, async () => {
    try {
      if (readSeat(home, id) || !existsSync(paths.folder)) return false;
    } catch (error) {
      if (!hasCode(error, "damaged_record")) throw error;
    }
    await sweepRemoved(paths);
    removeSeatFiles(paths);
    return true;
  });
}

/** While the work runs, no process of this home gives a name to a seat. */
export function withNames<T>(home: Home, work: () => Promise<T>): Promise<T> {
  // A claim writes synchronously, so hundreds in a row would keep every seat from hearing its broker.
  return oneAtATime(() => setImmediate().then(() => withLock(join(home.root, "names.lock"), work)));
}

function newRecord({ spec, identity, prompt }: SpawnRequest, { foreground, provedModel }: Claim): SeatRecord {
  return {
    id: `${idPrefix(spec.name)}${Date.now().toString(36)}${randomBytes(2).toString("hex")}`,
    wish: { generation: 1, goal: "run", when: "now", by: "person" },
    met: 0,
    settings: {
      spec: placed(spec),
      identity: completeIdentity(identity),
      ownsInbox: identity.lifecycleUid === undefined,
      sessionId: randomUUID(),
      envId: newEnvId(),
    },
    asleep: provedModel !== undefined,
    provisional: true,
    foreground,
    crashesInRow: 0,
    restarts: 0,
    crashes: [],
    suspects: [],
    prompt: prompt ? { text: prompt, at: Date.now() } : undefined,
    model: provedModel,
    costUsd: 0,
    queue: { queued: 0 },
  };
}
