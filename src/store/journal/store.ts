import { existsSync, renameSync, statSync } from "node:fs";
import * as v from "valibot";
import { EVENT_DATA, type JournalEvent, type SeatEvent } from "../../api/events.ts";
import { SQL_STEPS, TASK_OF_EVENT } from "../../api/migrations.ts";
import { Database, removeDatabase } from "../../base/database.ts";
import { ifPresent } from "../../base/files.ts";
import { masked } from "../../base/masking.ts";
import type { Home } from "../../config/home.ts";
import { addToOutline, trimOutline } from "./outline.ts";

/** An event that has no sequence number yet. `at` is in epoch milliseconds. */
export type NewEvent = { at: number; seat: string; seatId: string } & SeatEvent;

export interface Query {
  /** A sequence number. */
  after: number;
  seatId?: string;
  since?: number;
}

// Each seat has its own share, so that a talkative one does not push out the history of the rest.
export const MAX_SEAT_BYTES = 8 * 1024 * 1024;
const TRIMMED_SEAT_BYTES = 6 * 1024 * 1024;
const ROW_BYTES = 128;
const MAX_TEXT_CHARS = 4000;
export const PAGE = 50;

const Row = v.object({
  seq: v.number(),
  at: v.number(),
  seat: v.string(),
  seatId: v.string(),
  type: v.string(),
  data: v.string(),
});

const STORED_DATA = new Map(
  Object.entries<v.GenericSchema>(EVENT_DATA).map(([type, schema]) => [
    type,
    v.pipe(v.string(), v.parseJson(), schema),
  ]),
);

/** The journal's file. The daemon appends to it, and any process may read it. */
export class JournalStore {
  readonly database: Database;

  readonly #inode: number;

  constructor({ journal: path }: Pick<Home, "journal">, access: "read" | "write") {
    this.database = new Database(path, SQL_STEPS.journal, access);
    this.#inode = statSync(path).ino;
  }

  /** Gives nothing while there is no journal yet. */
  static forReading(home: Pick<Home, "journal">): JournalStore | undefined {
    const store = existsSync(home.journal) ? new JournalStore(home, "read") : undefined;
    if (store?.database.version !== 0) return store;
    store.close();
    return undefined;
  }

  /** False once the file has been deleted or set aside. */
  get isCurrent(): boolean {
    return ifPresent(() => statSync(this.database.path).ino) === this.#inode;
  }

  get lastSeq(): number {
    return Number(this.database.rows("SELECT seq FROM sqlite_sequence WHERE name = 'events'")[0]?.seq ?? 0);
  }

  /** Call it inside a transaction. */
  append(events: readonly NewEvent[]): void {
    const insert = "INSERT INTO events (at, seat_id, type, data) VALUES (?, ?, ?, ?)";
    const charge = `INSERT INTO seats (id, name, bytes) VALUES (?, ?, ?)
      ON CONFLICT DO UPDATE SET name = excluded.name, bytes = bytes + excluded.bytes RETURNING bytes`;
    for (const event of masked(events)) {
      const { at, seat, seatId, type, data } = event;
      const json = JSON.stringify(data, (_, value: unknown) => (typeof value === "string" ? clipped(value) : value));
      this.database.run(insert, at, seatId, type, json);
      addToOutline(this.database, seatId, at, event);
      const bytes = Number(this.database.rows(charge, seatId, seat, Buffer.byteLength(json) + ROW_BYTES)[0]?.bytes);
      if (bytes > MAX_SEAT_BYTES) this.#trim(seatId, bytes);
    }
  }

  /** Erases a seat's history, from the write-ahead log too: its agent may have printed a secret. */
  erase(seatId: string): void {
    this.database.transaction(() => {
      for (const where of ["events WHERE seat_id", "outline WHERE seat_id", "seats WHERE id", "old_logs WHERE seat_id"])
        this.database.run(`DELETE FROM ${where} = ?`, seatId);
    });
    this.database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
  }

  /** The next events in order, a bounded number at a time. */
  page({ after, seatId, since = 0 }: Query): JournalEvent[] {
    return this.#select(
      `WHERE seq > ? AND at >= ? ${seatId ? "AND seat_id = ?" : ""} ORDER BY seq LIMIT ${PAGE}`,
      after,
      since,
      ...(seatId ? [seatId] : []),
    );
  }

  *ofSeatAfter(seatId: string, seq: number): Generator<JournalEvent> {
    for (let after: number | undefined = seq; after !== undefined;) {
      const page = this.page({ after, seatId });
      yield* page;
      after = page.at(-1)?.seq;
    }
  }

  /** A page backwards: the events before the one numbered `before`, the latest first. */
  pageBefore(before: number, { seatId, since = 0 }: Omit<Query, "after">): JournalEvent[] {
    return this.#select(
      `WHERE seq < ? AND at >= ? ${seatId ? "AND seat_id = ?" : ""} ORDER BY seq DESC LIMIT ${PAGE}`,
      before,
      since,
      ...(seatId ? [seatId] : []),
    );
  }

  /** The numbers of the events by their times, which is not their order where old text logs were taken in. */
  seqsByTime({ seatId, since = 0 }: Omit<Query, "after">): number[] {
    const sql = `SELECT json_group_array(seq ORDER BY at, seq) AS seqs FROM events WHERE at >= ? ${seatId ? "AND seat_id = ?" : ""}`;
    return JSON.parse(String(this.database.rows(sql, since, ...(seatId ? [seatId] : []))[0]?.seqs));
  }

  /** Those of these events that are still there, by their times. */
  numbered(seqs: readonly number[]): JournalEvent[] {
    return this.#select("WHERE seq IN (SELECT value FROM json_each(?)) ORDER BY at, seq", JSON.stringify(seqs));
  }

  /** The events that name a task, in order. */
  naming(taskId: string): JournalEvent[] {
    return this.#select(
      `WHERE ${TASK_OF_EVENT} IN (?, '') AND instr(data, json_quote(?)) ORDER BY seq`,
      taskId,
      taskId,
    );
  }

  /** The seats that have lost events later than `after` to trimming. */
  trimmedAfter({ after, seatId }: Query): { seat: string; seatId: string; through: number }[] {
    return this.database
      .rows("SELECT id, name, trimmed_through FROM seats WHERE trimmed_through > ?", after)
      .map((row) => ({ seat: String(row.name), seatId: String(row.id), through: Number(row.trimmed_through) }))
      .filter((trim) => !seatId || trim.seatId === seatId);
  }

  close(): void {
    this.database.close();
  }

  #select(clauses: string, ...values: (string | number)[]): JournalEvent[] {
    const sql = `SELECT seq, at, name AS seat, seat_id AS seatId, type, data FROM events CROSS JOIN seats ON id = seat_id ${clauses}`;
    // The reader may know of a secret that the writer did not.
    return masked(this.database.rows(sql, ...values).map((row) => eventOf(v.parse(Row, row))));
  }

  #trim(seatId: string, total: number): void {
    let [bytes, through] = [total, 0];
    const oldest = "SELECT seq, octet_length(data) AS size FROM events WHERE seat_id = ? ORDER BY seq";
    for (const { seq, size } of this.database.rows(oldest, seatId)) {
      if (bytes <= TRIMMED_SEAT_BYTES) break;
      bytes -= Number(size) + ROW_BYTES;
      through = Number(seq);
    }
    this.database.run("DELETE FROM events WHERE seat_id = ? AND seq <= ?", seatId, through);
    this.database.run("UPDATE seats SET bytes = ?, trimmed_through = ? WHERE id = ?", bytes, through, seatId);
    trimOutline(this.database, seatId);
  }
}

/** History is worth less than the seats that are still making it, so a damaged journal makes way for a new one. */
export function setAside({ journal }: Pick<Home, "journal">): void {
  ifPresent(() => renameSync(journal, `${journal}.damaged`));
  removeDatabase(journal);
}

/** An event that this version cannot read, such as a newer version's, shows as a gap. */
function eventOf({ seq, at, seat, seatId, type, data }: v.InferOutput<typeof Row>): JournalEvent {
  const schema = STORED_DATA.get(type);
  const parsed = schema && v.safeParse(schema, data);
  const event = (parsed?.success ? { type, data: parsed.output } : { type: "journal.gap", data: {} }) as SeatEvent;
  return { seq, seat, seatId, at: new Date(at).toISOString(), ...event };
}

function clipped(text: string): string {
  return text.length > MAX_TEXT_CHARS + 1 ? `${text.slice(0, MAX_TEXT_CHARS).toWellFormed()}…` : text;
}
