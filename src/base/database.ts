import { closeSync, existsSync, mkdirSync, openSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import type { DatabaseSync, StatementSync } from "node:sqlite";
import { CodedError } from "./errors.ts";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "./files.ts";

export type Value = string | number | null | undefined;
export type Row = Record<string, unknown>;

const BUSY_TIMEOUT_MS = 5000;
const RESULT_CODES: Record<number, string> = {
  5: "locked",
  11: "damaged_record",
  13: "disk_full",
  26: "damaged_record",
};

/** One connection to an SQLite file. Its errors have a code of ours, and name the file. */
export class Database {
  readonly path: string;
  /** Hears of damage before the caller that has met it does. */
  onDamage: (() => void) | undefined;
  /** Grows with every statement that may have changed what a query gives. */
  writes = 0;
  readonly #sqlite: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();

  /**
   * `steps` is the SQL that leads from each version to the next, starting at an empty file, and a writer applies what is due.
   * A commit survives a kill. It survives a power cut only once the write-ahead log has been synced.
   */
  constructor(path: string, steps: readonly string[], access: "read" | "write") {
    this.path = path;
    if (access === "write" && !existsSync(path)) {
      mkdirSync(dirname(path), PRIVATE_FOLDER);
      // SQLite would make it readable by all.
      closeSync(openSync(path, "a", PRIVATE_FILE.mode));
    }
    this.#sqlite = this.#explaining(() => new (loadSqlite().DatabaseSync)(path, { readOnly: access === "read" }));
    try {
      this.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}; PRAGMA cache_size = -512`);
      // On macOS, a plain fsync leaves the data in the disk's own cache.
      this.exec("PRAGMA fullfsync = ON");
      if (this.version > steps.length)
        throw new CodedError(
          "newer_format",
          `${path} has format ${this.version}, which this cotal-pi cannot read. Upgrade cotal-pi.`,
        );
      if (access === "write") this.#prepareToWrite(steps);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  get version(): number {
    return Number(this.rows("PRAGMA user_version")[0]?.user_version);
  }

  get isInTransaction(): boolean {
    return this.#sqlite.isTransaction;
  }

  rows(sql: string, ...values: Value[]): Row[] {
    return this.#explaining(() => this.#prepared(sql).all(...values.map((value) => value ?? null)));
  }

  /** Returns how many rows it changed. */
  run(sql: string, ...values: Value[]): number {
    this.writes++;
    return this.#explaining(() => Number(this.#prepared(sql).run(...values.map((value) => value ?? null)).changes));
  }

  exec(sql: string): void {
    this.writes++;
    this.#explaining(() => this.#sqlite.exec(sql));
  }

  /** All that `work` reads is of one moment, and all that it writes is stored whole or not at all. */
  transaction<T>(work: () => T): T {
    if (this.isInTransaction) return work();
    try {
      this.run("BEGIN");
      const result = work();
      this.run("COMMIT");
      return result;
    } catch (error) {
      if (this.isInTransaction) this.exec("ROLLBACK");
      throw error;
    }
  }

  close(): void {
    if (this.#sqlite.isOpen) this.#sqlite.close();
  }

  #prepareToWrite(steps: readonly string[]): void {
    this.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON");
    // The log starts over before it reaches its limit, since a file that grows takes twice as long to sync.
    this.exec("PRAGMA journal_size_limit = 4194304; PRAGMA wal_autocheckpoint = 800");
    const due = steps.slice(this.version);
    if (due.length > 0) this.transaction(() => this.exec([...due, `PRAGMA user_version = ${steps.length}`].join(";")));
  }

  #prepared(sql: string): StatementSync {
    const statement = this.#statements.get(sql) ?? this.#sqlite.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  #explaining<T>(work: () => T): T {
    try {
      return work();
    } catch (cause) {
      if (!(cause instanceof Error) || !("errcode" in cause)) throw cause;
      const code = RESULT_CODES[Number(cause.errcode) & 0xff] ?? "system";
      if (code === "damaged_record") this.onDamage?.();
      throw new CodedError(code, `Cannot use ${this.path}: ${cause.message}.`, { cause });
    }
  }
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

/** A database is its file and the two that SQLite keeps beside it. */
export function removeDatabase(path: string): void {
  for (const suffix of ["", "-wal", "-shm"]) rmSync(path + suffix, { force: true });
}
