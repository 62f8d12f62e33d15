// Brings a home of format 1 or 2, which had many files and four databases, into its one database.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { LogKind } from "../api/events.ts";
import { MIGRATIONS, SQL_STEPS } from "../api/migrations.ts";
import { NOTHING } from "../api/spent.ts";
import { Period } from "../api/team-limits.ts";
import { Database, removeDatabase } from "../base/database.ts";
import { describe, hasCode } from "../base/errors.ts";
import { ifPresent, listFolder, PRIVATE_FILE, putInPlace } from "../base/files.ts";
import { tryLock } from "../base/lock.ts";
import { maskAssignments } from "../base/masking.ts";
import { decodeRecord, parseJsonLines, readRecord } from "../base/records.ts";
import { type Home, migrationMark } from "../config/home.ts";
import { copyOf, writeCopy } from "./backup.ts";
import { JournalStore, type NewEvent } from "./journal/store.ts";
import { addOperatorMessage, MESSAGE_FORMAT } from "./operator.ts";
import { setTotal, writePeriod } from "./spending.ts";

const OLD_PLACES = ["provider-waits.json", "teams", "tasks", "names.lock", "guards.lock", "journal/bell", "operator"];
const OLD_LOGS = ["log.jsonl.1", "log.jsonl"];
const OLD_SEAT_FILES = ["spool.jsonl", "foreground.lock", "guard", ...OLD_LOGS];
const LogLine = v.object({
  at: v.pipe(v.string(), v.isoTimestamp()),
  seat: v.string(),
  kind: LogKind,
  text: v.string(),
});

/** What each old database gives. Their tables of what was owed become the one outbox. */
const OLD_DATABASES = {
  "tasks/tasks.db": `
    INSERT INTO tasks (seq, id, state, until, parent, holder, waits_for, is_delivered, asks, needs_person, body)
      SELECT seq, id, state, until, parent, holder, waits_for, is_delivered, asks, needs_person, body FROM old.tasks;
    INSERT INTO spending SELECT '', id, '', cost, 0, 0 FROM old.tasks WHERE cost <> 0;
    INSERT INTO steps SELECT * FROM old.steps;
    INSERT INTO missed_dialogs SELECT * FROM old.missed_dialogs;
    INSERT INTO outbox (id, kind, sender, body) SELECT id, body ->> 'kind', seat_id, body FROM old.owed ORDER BY seq`,
  "operator/inbox.db": `
    INSERT INTO messages SELECT * FROM old.messages;
    INSERT INTO writers SELECT * FROM old.writers`,
  "operator/notifications.db": `
    INSERT INTO outbox (id, kind, sender, tries, problem, body)
      SELECT id, 'notification', seat_id, tries, problem, body FROM old.owed ORDER BY seq;
    INSERT INTO causes SELECT * FROM old.causes;
    INSERT INTO listeners SELECT * FROM old.listeners`,
};

/** The seats that an older cotal-pi runs in the foreground. It writes the old files for as long as it does. */
export function oldForegroundSeats(home: Home): string[] {
  return listFolder(home.seats).filter((id) => {
    const lock = join(home.seats, id, "foreground.lock");
    if (!existsSync(lock)) return false;
    const unlock = tryLock(lock);
    unlock?.();
    return !unlock;
  });
}

/** For the holder of the home's lock. The old files go only once the database is whole, so a kill loses nothing. */
export function migrateHome(home: Home): void {
  const mark = migrationMark(home);
  writeFileSync(mark, "", PRIVATE_FILE);
  if (!existsSync(home.state)) {
    const draft = `${home.state}.new`;
    removeDatabase(draft);
    // Later steps then find old homes and new ones alike.
    const database = new Database(draft, SQL_STEPS.state.slice(0, 1), "write");
    try {
      fill(database, home);
      database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    } finally {
      database.close();
    }
    importLogs(home);
    putInPlace(draft, home.state);
  }
  const database = new Database(home.state, SQL_STEPS.state, "write");
  try {
    writeCopy(database, copyOf(home));
    removeOldFiles(database, home);
  } finally {
    database.close();
  }
  renumberBroker(home);
  rmSync(mark);
}

/** A file that is damaged is left for the daemon to report. */
function renumberBroker(home: Home): void {
  const file = join(home.broker, "broker.json");
  const stored = v.safeParse(v.pipe(v.string(), v.parseJson(), v.looseObject({ version: v.literal(1) })), textOf(file));
  if (!stored.success) return;
  // A draft with a name of its own would stay after a kill, with the token in it.
  writeFileSync(`${file}.new`, JSON.stringify({ ...stored.output, version: 2 }), PRIVATE_FILE);
  putInPlace(`${file}.new`, file);
}

function fill(database: Database, home: Home): void {
  const old = (path: string): string => join(home.root, path);
  let inboxBytesRead = 0;
  for (const [file, sql] of Object.entries(OLD_DATABASES)) {
    if (!existsSync(old(file)) || versionOfOld(old(file)) === 0) continue;
    database.run("ATTACH ? AS old", old(file));
    database.transaction(() => database.exec(sql));
    if (file === "operator/inbox.db")
      inboxBytesRead = Number(database.rows("SELECT bytes_read FROM old.old_inbox")[0]?.bytes_read);
    database.exec("DETACH old");
  }
  database.transaction(() => {
    for (const id of listFolder(home.seats)) addSeat(database, home, id);
    for (const file of listFolder(old("teams")).filter((name) => name.endsWith(".json"))) {
      const period = readRecord(old(`teams/${file}`), { schema: Period, migrations: MIGRATIONS.period });
      if (period) writePeriod(database, basename(file, ".json"), period);
    }
    for (const [key, file] of Object.entries({ operator: "operator/identity.json", waits: "provider-waits.json" })) {
      const text = textOf(old(file));
      if (text) database.run("INSERT INTO singles VALUES (?, ?)", key, text);
    }
    // An import that was cut off keeps no receipt, so that its archive can be imported again.
    for (const [, id] of listFolder(home.moves).map((name) => /^imported-(.+)/.exec(name) ?? []))
      if (id && !existsSync(join(home.moves, `arriving-${id}`)))
        database.run("INSERT INTO singles VALUES (?, '{}')", `import ${id}`);
    for (const name of listFolder(old("operator/principals")))
      database.run("INSERT INTO operator_principals VALUES (?)", name);
    const inbox = old("operator/inbox.jsonl");
    for (const entry of parseJsonLines(ifPresent(() => readFileSync(inbox).toString("utf8", inboxBytesRead)) ?? "")
      .entries) {
      const message = decodeRecord(inbox, MESSAGE_FORMAT, entry);
      addOperatorMessage(database, message.id || undefined, message);
    }
  });
}

/** Records are stored as they are. They are converted, and found damaged, when they are read. */
function addSeat(database: Database, home: Home, id: string): void {
  const record = textOf(join(home.seats, id, "seat.json"));
  if (record === undefined) return;
  database.run("INSERT INTO seats VALUES (?, ?)", id, record);
  const cost = v.safeParse(v.pipe(v.string(), v.parseJson(), v.object({ costUsd: v.number() })), record);
  if (cost.success) setTotal(database, "seat_id", id, { ...NOTHING, usd: cost.output.costUsd });
  const { entries } = parseJsonLines(textOf(join(home.seats, id, "spool.jsonl")) ?? "");
  for (const entry of entries)
    database.run("INSERT INTO mail (seat_id, change) VALUES (?, ?)", id, JSON.stringify(entry));
}

/** Format 1 had a text log for each seat. Format 2 took it into the journal, and noted how far. */
function importLogs(home: Home): void {
  const seats = listFolder(home.seats).filter((id) => OLD_LOGS.some((name) => existsSync(join(home.seats, id, name))));
  if (seats.length === 0) return;
  const journal = new JournalStore(home, "write");
  try {
    for (const seatId of seats) {
      const lines = OLD_LOGS.flatMap((name) => parseJsonLines(textOf(join(home.seats, seatId, name)) ?? "").entries);
      const [known] = journal.database.rows("SELECT through FROM old_logs WHERE seat_id = ?", seatId);
      const events = lines
        .filter((line) => v.is(LogLine, line))
        .map(({ at, seat, kind, text }): NewEvent => {
          const data = { kind, text: maskAssignments(text) };
          return { at: Date.parse(at), seat, seatId, type: "log.imported", data };
        })
        .filter(({ at }) => at > Number(known?.through ?? 0));
      journal.database.transaction(() => {
        journal.append(events);
        journal.database.run("INSERT OR REPLACE INTO old_logs VALUES (?, '', ?)", seatId, Number.MAX_SAFE_INTEGER);
      });
    }
  } finally {
    journal.close();
  }
}

/** They hold mail and secrets, which a purge must be able to erase. A record that is no JSON stays for a person to read. */
function removeOldFiles(database: Database, home: Home): void {
  for (const { id, isJson } of database.rows("SELECT id, json_valid(body) AS isJson FROM seats"))
    for (const name of isJson ? [...OLD_SEAT_FILES, "seat.json"] : OLD_SEAT_FILES)
      rmSync(join(home.seats, String(id), name), { force: true });
  for (const name of listFolder(home.sockets))
    if (name.startsWith("foreground-")) rmSync(join(home.sockets, name), { force: true });
  for (const name of listFolder(home.moves)) rmSync(join(home.moves, name), { recursive: true, force: true });
  for (const place of OLD_PLACES) rmSync(join(home.root, place), { recursive: true, force: true });
}

function versionOfOld(path: string): number {
  try {
    const database = new Database(path, [""], "read");
    try {
      if (database.rows("PRAGMA quick_check(1)")[0]?.quick_check === "ok") return database.version;
      throw new Failure("damaged_record", `${path} is damaged.`);
    } finally {
      database.close();
    }
  } catch (cause) {
    if (!hasCode(cause, "damaged_record")) throw cause;
    throw new Failure("damaged_record", `The home cannot be upgraded. ${describe(cause)} Restore or remove that file.`);
  }
}

function textOf(path: string): string | undefined {
  return ifPresent(() => readFileSync(path, "utf8"));
}
