import { randomBytes, randomUUID } from "node:crypto";
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { MIGRATIONS } from "../api/migrations.ts";
import { SeatEnv, type SpawnRequest } from "../api/seat-spec.ts";
import { digest } from "../base/digest.ts";
import { describe, type Warn } from "../base/errors.ts";
import { listFolder, PRIVATE_FOLDER } from "../base/files.ts";
import { readRecord, writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { completeIdentity } from "../api/identity.ts";
import { SEAT_FORMAT, type SeatRecord } from "./record.ts";

const ENV_FORMAT = { schema: v.object({ env: SeatEnv }), migrations: MIGRATIONS.env };

export interface SeatPaths {
  folder: string;
  record: string;
  env: string;
  session: string;
  persona: string;
  spool: string;
  bodies: string;
  log: string;
  lock: string;
}

export function seatPaths(home: Home, { id, sessionId }: Pick<SeatRecord, "id" | "sessionId">): SeatPaths {
  const folder = join(home.seats, id);
  const inside = (name: string): string => join(folder, name);
  return {
    folder,
    record: recordPath(home, id),
    env: inside("env.json"),
    session: inside(`session-${sessionId}.jsonl`),
    persona: inside("persona.md"),
    spool: inside("spool.jsonl"),
    bodies: inside("bodies"),
    log: inside("log.jsonl"),
    lock: inside("foreground.lock"),
  };
}

/** Ids sort by name and then by age, so the last with a name's prefix is the seat that the name means. */
export function seatIds(home: Home): string[] {
  return listFolder(home.seats).sort();
}

export function readSeat(home: Home, id: string): SeatRecord | undefined {
  return readRecord(recordPath(home, id), SEAT_FORMAT);
}

/** One unreadable record must not take the other seats down with it. */
export function readSeats(home: Home, ids: string[], warn: Warn): SeatRecord[] {
  return ids.flatMap((id) => {
    try {
      return readSeat(home, id) ?? [];
    } catch (error) {
      warn(describe(error));
      return [];
    }
  });
}

export function findSeat(home: Home, name: string): SeatRecord | undefined {
  const prefix = idPrefix(name);
  return seatIds(home)
    .filter((id) => id.startsWith(prefix))
    .map((id) => readSeat(home, id))
    .findLast(Boolean);
}

export function requireSeat(home: Home, name: string): SeatRecord {
  const record = findSeat(home, name);
  if (!record) throw new Error(`No seat is named "${name}". List them with: cotal-pi status --all`);
  return record;
}

/** Makes the seat's folder. The caller writes the record, which is what makes it a seat. */
export function draftSeat(home: Home, { spec, identity, env, prompt }: SpawnRequest, foreground: boolean): SeatRecord {
  const record: SeatRecord = {
    id: `${idPrefix(spec.name)}${Date.now().toString(36)}${randomBytes(2).toString("hex")}`,
    spec,
    identity: completeIdentity(identity),
    ownsInbox: identity.lifecycleUid === undefined,
    sessionId: randomUUID(),
    provisional: true,
    foreground,
    wanted: "running",
    haltedByPerson: false,
    crashesInRow: 0,
    restarts: 0,
    crashes: [],
    suspects: [],
    prompt: prompt ? { text: prompt, at: Date.now() } : undefined,
    costUsd: 0,
    queue: { queued: 0 },
  };
  const paths = seatPaths(home, record);
  mkdirSync(paths.folder, PRIVATE_FOLDER);
  writeEnv(paths, env);
  return record;
}

export function readEnv(paths: SeatPaths): SeatEnv | undefined {
  return readRecord(paths.env, ENV_FORMAT)?.env;
}

export function writeEnv(paths: SeatPaths, env: SeatEnv | undefined): void {
  if (env) writeRecord(paths.env, ENV_FORMAT, { env });
  else rmSync(paths.env, { force: true });
}

/** The record goes first, so that a crash half way leaves no seat with pieces missing. */
export function removeSeat(paths: SeatPaths): void {
  rmSync(paths.record, { force: true });
  rmSync(paths.folder, { recursive: true, force: true });
}

function recordPath(home: Home, id: string): string {
  return join(home.seats, id, "seat.json");
}

/** Names are matched without case on the mesh, so they are here too. */
function idPrefix(name: string): string {
  const folded = name.normalize().toLowerCase();
  return `${folded.replace(/[^a-z0-9]+/g, "_").slice(0, 24)}-${digest(folded).slice(0, 8)}-`;
}
