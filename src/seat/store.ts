import { realpathSync, rmSync } from "node:fs";
import { join } from "node:path";
import { adviceText, fixLine, withSeatRef } from "../api/command-line.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { describeMesh } from "../api/mesh-address.ts";
import { MIGRATIONS } from "../api/migrations.ts";
import { adviceOf, isRetired, SeatRecord } from "../api/seat-record.ts";
import { costed, NOTHING } from "../api/spent.ts";
import type { Need } from "../api/task.ts";
import { describe, hasCode, type Warn } from "../base/errors.ts";
import { ifPresent, isFolder } from "../base/files.ts";
import { encodeRecord, type Format, parseRecord } from "../base/records.ts";
import { didYouMean, digest, shellLine } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { spentInRow, sumsOf } from "../store/spending.ts";
import { databaseOf, type Store } from "../store/store.ts";
import { eraseEnvs } from "./env-store.ts";
import { meantIn, refAmong } from "./namesakes.ts";

export interface SeatPaths {
  folder: string;

  env: string;
  session: (sessionId: string) => string;
  persona: string;
  findings: string;

  bodies: string;
  pipes: string;
  visitLock: string;
  visited: string;
}

export const SEAT_FORMAT: Format<SeatRecord> = { schema: SeatRecord, migrations: MIGRATIONS.seat };

export function seatPaths(home: Home, id: string): SeatPaths {
  const folder = join(home.seats, id);
  const inside = (name: string): string => `${folder}/${name}`;
  return {
    folder,

    env: inside("env.json"),
    session: (sessionId) => inside(`session-${sessionId}.jsonl`),
    persona: inside("persona.md"),
    findings: inside("findings.json"),

    bodies: inside("bodies"),
    pipes: inside("pipes"),
    visitLock: inside("visit.lock"),
    visited: inside("visited"),
  };
}

/** Ids sort by name and then by age. */
export function seatIds(home: Home): string[] {
  return (databaseOf(home)?.rows("SELECT id FROM seats ORDER BY id") ?? []).map(({ id }) => String(id));
}

export function readSeat(home: Home, id: string): SeatRecord | undefined {
  const [row] =
    databaseOf(home)?.rows(`SELECT body, ${sumsOf("seat_id", "seats.id")} FROM seats WHERE id = ?`, id) ?? [];
  try {
    return row && { ...parseRecord("Its record", SEAT_FORMAT, String(row.body)), id, ...costed(spentInRow(row)) };
  } catch (cause) {
    if (!hasCode(cause, "damaged_record")) throw cause;
    const fix = { lead: "Delete the seat with:", command: "retire", args: [id], flags: ["--purge"] };
    const files = seatPaths(home, id).folder;
    throw new Failure(
      "damaged_record",
      `The seat ${id} cannot run, because its record is damaged. Its sessions are in ${files}. `,
      { cause, fix },
    );
  }
}

/** Its cost is the sum of its spending, and is not stored a second time. */
export function writeSeat(store: Store, record: SeatRecord): void {
  store.run(
    "INSERT OR REPLACE INTO seats VALUES (?, ?)",
    record.id,
    encodeRecord(SEAT_FORMAT, { ...record, ...costed(NOTHING) }),
  );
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

/** Every record of a home in the order of the ids, and why the rest cannot be read. The `known` ones are not read again. */
export function readHome(
  home: Home,
  known: readonly SeatRecord[] = [],
): { records: SeatRecord[]; unreadable: Map<string, Failure> } {
  const byId = new Map(known.map((record) => [record.id, record]));
  const unreadable = new Map<string, Failure>();
  const records = seatIds(home).flatMap((id) => {
    try {
      return byId.get(id) ?? readSeat(home, id) ?? [];
    } catch (error) {
      unreadable.set(id, Failure.of(problemOf(error)));
      return [];
    }
  });
  return { records, unreadable };
}

/** The ids of the seats that have had a name, oldest first. */
export function idsNamed(home: Home, name: string): string[] {
  return idsStarting(home, idPrefix(name));
}

function idsStarting(home: Home, prefix: string): string[] {
  const rows = databaseOf(home)?.rows(
    "SELECT id FROM seats WHERE id >= ? AND id < ? ORDER BY id",
    prefix,
    `${prefix}~`,
  );
  return (rows ?? []).map(({ id }) => String(id));
}

/** The seat that a name, a `SPACE/NAME` or an id means in a folder, whether or not its record can be read. */
function findSeatId(home: Home, given: string, cwd?: string): string | undefined {
  // A folder whose record is lost can still be named, in order to purge it.
  if (idsStarting(home, given)[0] === given || (/^[\w-]+$/.test(given) && isFolder(seatPaths(home, given).folder)))
    return given;
  const cut = given.lastIndexOf("/");
  const space = cut === -1 ? undefined : given.slice(0, cut);
  const named = idsNamed(home, given.slice(cut + 1));
  if (named.length <= 1 && space === undefined) return named[0];
  const namesakes = readSeats(home, named, () => undefined);
  const meant = meantIn(cwd && realFolder(cwd), namesakes, space);
  // Nothing tells which mesh a seat with a damaged record is on.
  const damaged = space === undefined && named.at(-1) !== namesakes.at(-1)?.id ? named.at(-1) : undefined;
  if (damaged ? meant.every(isRetired) : meant.length <= 1) return damaged ?? meant[0]?.id;
  const choices = meant.map((record) => {
    const { mesh, team, cwd: folder } = record.settings.spec;
    return `${shellLine([refOf(home, record)])}  on ${describeMesh(mesh)}, ${team ? `of ${team}` : `in ${folder}`}`;
  });
  const lines = [...choices, ...(damaged ? [`${damaged}  whose record cannot be read`] : [])];
  throw new Failure(
    "ambiguous_name",
    `Several seats are named "${given}". Use one of these names:\n  ${lines.join("\n  ")}`,
  );
}

export function requireSeatId(home: Home, given: string, cwd: string): string {
  return findSeatId(home, given, cwd) ?? noSuchSeat(home, given);
}

export function findSeat(home: Home, given: string, cwd?: string): SeatRecord | undefined {
  const id = findSeatId(home, given, cwd);
  return id === undefined ? undefined : readSeat(home, id);
}

export function requireSeat(home: Home, given: string, cwd: string): SeatRecord {
  return findSeat(home, given, cwd) ?? noSuchSeat(home, given);
}

/** The word by which a command names this seat, in whatever folder it is run. */
export function refOf(home: Home, record: SeatRecord): string {
  const named = idsStarting(home, prefixOf(record.id));
  if (named.every((id) => id === record.id)) return record.settings.spec.name;
  const namesakes = readSeats(home, named, () => undefined);
  if (named.at(-1) !== namesakes.at(-1)?.id && named.at(-1) !== record.id) return record.id;
  return refAmong(
    record,
    namesakes.map((each) => (each.id === record.id ? record : each)),
  );
}

export function realFolder(path: string): string {
  return ifPresent(() => realpathSync(path)) ?? path;
}

/** The secrets go first and the record last, so that whatever a crash leaves is found and finished. */
export function removeSeat(store: Store, id: string): void {
  const { folder, env } = seatPaths(store.home, id);
  eraseEnvs(env);
  rmSync(folder, { recursive: true, force: true });
  store.change(() => {
    store.run("DELETE FROM mail WHERE seat_id = ?", id);
    store.run("DELETE FROM seats WHERE id = ?", id);
  });
}

/** Names are matched without case on the mesh, so they are here too. */
export function idPrefix(name: string): string {
  const folded = name.normalize().toLowerCase();
  return `${folded.replace(/[^a-z0-9]+/g, "_").slice(0, 24)}-${digest(folded).slice(0, 8)}-`;
}

export function prefixOf(id: string): string {
  return id.slice(0, id.lastIndexOf("-") + 1);
}

function noSuchSeat(home: Home, name: string): never {
  const names = new Set(readHome(home).records.map(({ settings }) => settings.spec.name));
  throw new Failure("no_such_seat", `No seat is named "${name}".${didYouMean(name, [...names])}`, {
    fix: { lead: "List them with:", command: "status", flags: ["--all"] },
  });
}

/** Why a seat is not to run, ending with the command that would change that. */
export function reasonOf(home: Home, record: SeatRecord): string {
  return adviceText(withSeatRef(adviceOf(record.wish), () => refOf(home, record)));
}

/** The seat that has a name on the mesh that a task has stored. Its namesakes belong to other projects. */
export function seatNamedOn(home: Home, name: string, mesh: string | undefined): SeatRecord | undefined {
  const namesakes = readSeats(home, idsNamed(home, name), () => undefined);
  const there = namesakes.filter(({ settings }) => describeMesh(settings.spec.mesh) === mesh);
  return there.findLast((record) => !isRetired(record)) ?? there.at(-1);
}

/** Ties each need to its seat, and has its command name that seat whatever namesakes it has. */
export function withSeats(home: Home, needs: readonly Need[]): Need[] {
  return needs.map((need) => {
    const { seat: name, seatId, mesh } = need;
    if (!name) return need;
    const [seat = seatNamedOn(home, name, mesh)] = readSeats(home, seatId ? [seatId] : [], () => undefined);
    if (!seat) return need;
    const { fix } = withSeatRef(need, () => refOf(home, seat));
    return { ...need, seatId: seat.id, fix, command: fixLine(fix) };
  });
}
