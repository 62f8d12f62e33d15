import { closeSync, existsSync, mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import type { DatabaseSync, StatementSync } from "node:sqlite";
import { CodedError } from "./errors.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "./files.ts";
import { startTimer } from "./time.ts";

export type Database = DatabaseSync;

export interface DatabaseFormat {
  /** The SQL that leads from each version to the next, starting at an empty file. */
  steps: readonly string[];
  /** Whether a commit has to survive a power cut. */
  durable: boolean;
}

const BUSY_TIMEOUT_MS = 5000;
const RESULT_CODES: Record<number, string> = {
  5: "locked",
  11: "damaged_record",
  13: "disk_full",
  26: "damaged_record",
};

/** Opens a file that several processes may write at once, and brings its format up to date. */
export function openDatabase(path: string, { steps, durable }: DatabaseFormat): Database {
  if (!existsSync(path)) {
    mkdirSync(dirname(path), PRIVATE_FOLDER);
    // SQLite would make it readable by all.
    closeSync(openSync(path, "a", PRIVATE_FILE.mode));
  }
  const database = new (loadSqlite().DatabaseSync)(path);
  const version = (): number => Number(database.prepare("PRAGMA user_version").get()?.user_version);
  try {
    database.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}; PRAGMA cache_size = -256; PRAGMA secure_delete = ON`);
    database.exec(`PRAGMA synchronous = ${durable ? "FULL" : "NORMAL"}`);
    // The log starts over before it reaches its limit, since a file that grows takes twice as long to sync.
    database.exec("PRAGMA journal_size_limit = 1048576; PRAGMA wal_autocheckpoint = 200");
    if (version() > steps.length)
      throw new CodedError(
        "newer_format",
        `${path} has format ${version()}, which this cotal-pi cannot read. Upgrade cotal-pi.`,
      );
    if (version() < steps.length) {
      useWriteAheadLog(database);
      inTransaction(database, () =>
        database.exec([...steps.slice(version()), `PRAGMA user_version = ${steps.length}`].join(";")),
      );
    }
    return database;
  } catch (error) {
    database.close();
    throw explained(path, error);
  }
}

export function inTransaction<T>(database: Database, work: () => T): T {
  try {
    database.exec("BEGIN IMMEDIATE");
    const result = work();
    database.exec("COMMIT");
    return result;
  } catch (error) {
    if (database.isTransaction) database.exec("ROLLBACK");
    throw explained(database.location() ?? "", error);
  }
}

/** For a durable database. What `work` commits survives a kill, and a power cut only once a later commit is synced. */
export function withoutSync<T>(database: Database, work: () => T): T {
  if (database.isTransaction) return work();
  database.exec("PRAGMA synchronous = NORMAL");
  try {
    return work();
  } finally {
    database.exec("PRAGMA synchronous = FULL");
  }
}

const statements = new WeakMap<Database, Map<string, StatementSync>>();

/** Compiles each statement once for each connection. */
export function prepared(database: Database, sql: string): StatementSync {
  const known = statements.get(database) ?? new Map<string, StatementSync>();
  const statement = known.get(sql) ?? database.prepare(sql);
  statements.set(database, known.set(sql, statement));
  return statement;
}

/** Gives one of SQLite's errors a code, and the name of its file. */
export function explained(path: string, error: unknown): unknown {
  if (!(error instanceof Error) || !("errcode" in error)) return error;
  const code = RESULT_CODES[Number(error.errcode) & 0xff] ?? "system";
  return new CodedError(code, `Cannot use ${path}: ${error.message}.`, { cause: error });
}

/** Node 22 prints an ExperimentalWarning on loading SQLite, which would land in the user's terminal. */
export function loadSqlite(): typeof import("node:sqlite") {
  const emitWarning = process.emitWarning.bind(process);
  process.emitWarning = () => undefined;
  try {
    return process.getBuiltinModule("node:sqlite");
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** Of two processes that switch a new file at once, SQLite turns one away without waiting. */
function useWriteAheadLog(database: Database): void {
  for (const patience = startTimer(BUSY_TIMEOUT_MS).unref(); ;) {
    try {
      database.exec("PRAGMA journal_mode = WAL");
      return patience.cancel();
    } catch (error) {
      if (patience.leftMs() === 0 || !String(error).includes("database is locked")) throw error;
    }
  }
}
