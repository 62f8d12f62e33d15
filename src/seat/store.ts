import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { SeatRecord } from "../api/seat-record.ts";
import { digest } from "../base/digest.ts";
import { describe, hasCode, type Warn } from "../base/errors.ts";
import { listFolder } from "../base/files.ts";
import { type Format, readRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";
import { eraseEnvs } from "./env-store.ts";

export interface SeatPaths {
  folder: string;
  record: string;
  env: string;
  session: (sessionId: string) => string;
  persona: string;
  findings: string;
  spool: string;
  bodies: string;
  lock: string;
  pipes: string;
}

export const SEAT_FORMAT: Format<SeatRecord> = { schema: SeatRecord, migrations: MIGRATIONS.seat };

export function seatPaths(home: Home, id: string): SeatPaths {
  const folder = join(home.seats, id);
  const inside = (name: string): string => `${folder}/${name}`;
  return {
    folder,
    record: inside("seat.json"),
    env: inside("env.json"),
    session: (sessionId) => inside(`session-${sessionId}.jsonl`),
    persona: inside("persona.md"),
    findings: inside("findings.json"),
    spool: inside("spool.jsonl"),
    bodies: inside("bodies"),
    pipes: inside("pipes"),
    lock: inside("foreground.lock"),
  };
}

/** Ids sort by name and then by age, so the last with a name's prefix is the seat that the name means. */
export function seatIds(home: Home): string[] {
  return listFolder(home.seats).sort();
}

export function readSeat(home: Home, id: string): SeatRecord | undefined {
  try {
    const record = readRecord(seatPaths(home, id).record, SEAT_FORMAT);
    // The folder decides, in case a person has copied one.
    return record && { ...record, id };
  } catch (cause) {
    if (!hasCode(cause, "damaged_record")) throw cause;
    const giveUp = commandLine("retire", [id], ["--purge"]);
    const what = describe(cause).replace(/ Restore or remove it\.$/, "");
    throw new Failure(
      "damaged_record",
      `The seat ${id} cannot run. ${what} Restore that file, or delete the seat with: ${giveUp}`,
      { cause },
    );
  }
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

/** The seat that a name or an id means, whether or not its record can be read. */
export function findSeatId(home: Home, nameOrId: string, ids: string[] = seatIds(home)): string | undefined {
  const prefix = idPrefix(nameOrId);
  const hasRecord = (id: string): boolean => existsSync(seatPaths(home, id).record);
  return ids.find((id) => id === nameOrId) ?? ids.findLast((id) => id.startsWith(prefix) && hasRecord(id));
}

export function requireSeatId(home: Home, nameOrId: string): string {
  return findSeatId(home, nameOrId) ?? noSuchSeat(nameOrId);
}

export function findSeat(home: Home, nameOrId: string): SeatRecord | undefined {
  const id = findSeatId(home, nameOrId);
  return id === undefined ? undefined : readSeat(home, id);
}

export function requireSeat(home: Home, nameOrId: string): SeatRecord {
  return findSeat(home, nameOrId) ?? noSuchSeat(nameOrId);
}

/** The secrets go first and the record last, so that whatever a crash leaves is found and finished. */
export function removeSeatFiles({ folder, env, record }: SeatPaths): void {
  eraseEnvs(env);
  for (const path of listFolder(folder).map((name) => `${folder}/${name}`))
    if (path !== record) rmSync(path, { recursive: true, force: true });
  rmSync(folder, { recursive: true, force: true });
}

/** Names are matched without case on the mesh, so they are here too. */
export function idPrefix(name: string): string {
  const folded = name.normalize().toLowerCase();
  return `${folded.replace(/[^a-z0-9]+/g, "_").slice(0, 24)}-${digest(folded).slice(0, 8)}-`;
}

function noSuchSeat(name: string): never {
  throw new Failure(
    "no_such_seat",
    `No seat is named "${name}". List them with: ${commandLine("status", [], ["--all"])}`,
  );
}
