import { existsSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { Failure, type Problem, problemOf } from "../api/errors.ts";
import { SQL_STEPS } from "../api/migrations.ts";
import { Database, type Value } from "../base/database.ts";
import { describe, inBackground } from "../base/errors.ts";
import { encodeRecord, type Format, parseRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";

const RETRY_MS = 500;
// What nobody waits for is on the disk this soon.
const SYNC_MS = 200;

/** The homes that this process owns, by the path of the database. */
const owned = new Map<string, Store>();
/** A connection for reading lasts until the running code returns, so that nothing has to close it. */
const borrowed = new Map<string, Database>();

/** The home's database, for reading. A home that has none yet is left as it is. */
export function databaseOf({ state: path }: Home): Database | undefined {
  const own = owned.get(path);
  if (own || !existsSync(path)) return own?.database;
  const database = borrowed.get(path) ?? new Database(path, SQL_STEPS.state, "read");
  if (!borrowed.has(path)) queueMicrotask(() => borrowed.delete(path) && database.close());
  borrowed.set(path, database);
  // A daemon has only just made the file.
  return database.version > 0 ? database : undefined;
}

/**
 * The one way to write a home's database, for the holder of the home's lock. A commit does not wait for the disk, so that it
 * delays no message. Whatever tells the outside of a change first awaits `synced`, and one sync serves all who wait.
 */
export class Store {
  readonly home: Home;
  readonly database: Database;
  /** Why the changes that wait cannot be stored. They are tried again until they are. */
  problem: Problem | undefined;
  readonly #waiting = new Map<unknown, () => void>();
  readonly #listeners = new Set<() => void>();
  #commits = 0;
  #syncedCommits = 0;
  #syncing: Promise<void> | undefined;
  #log: FileHandle | undefined;
  #flushIsDue = false;
  #retryTimer: NodeJS.Timeout | undefined;
  #syncTimer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(home: Home) {
    this.home = home;
    this.database = new Database(home.state, SQL_STEPS.state, "write");
    owned.set(home.state, this);
  }

  /** Stores all that `work` changes, with all that waits, in one transaction. If that fails, it throws. */
  change<T>(work: () => T): T {
    if (this.database.isInTransaction) return work();
    const writes = [...this.#waiting];
    const result = this.database.transaction(() => {
      for (const [, write] of writes) write();
      return work();
    });
    for (const [key, write] of writes) if (this.#waiting.get(key) === write) this.#waiting.delete(key);
    this.problem = undefined;
    this.#commits++;
    this.#syncTimer ??= setTimeout(() => this.#syncUnasked(), SYNC_MS).unref();
    for (const listener of this.#listeners) listener();
    return result;
  }

  /**
   * For a change that has already happened, so that a failed write must be retried and cannot be thrown. It is stored
   * with all else that the running code changes, or
   * as soon after as the disk allows. A later write with the same key takes its place.
   */
  changeSoon(write: () => void, key: unknown = write): void {
    if (this.#isClosed) return;
    this.#waiting.set(key, write);
    if (this.#flushIsDue || this.problem) return;
    this.#flushIsDue = true;
    queueMicrotask(() => this.flush());
  }

  /** Runs one statement, and returns how many rows it changed. */
  run(sql: string, ...values: Value[]): number {
    return this.change(() => this.database.run(sql, ...values));
  }

  /** Tries to store what waits. If it cannot, `problem` says why. */
  flush(): void {
    this.#flushIsDue = false;
    clearTimeout(this.#retryTimer);
    try {
      if (this.#waiting.size > 0) this.change(() => undefined);
    } catch (error) {
      this.problem = problemOf(error);
      this.#retryTimer = setTimeout(() => this.flush(), RETRY_MS).unref();
    }
  }

  /** Resolves once every change so far would survive a power cut. */
  async synced(): Promise<void> {
    this.flush();
    if (this.problem) throw new Failure(this.problem.code, this.problem.message);
    for (const commits = this.#commits; this.#syncedCommits < commits && !this.#isClosed;)
      await (this.#syncing ??= this.#sync().finally(() => (this.#syncing = undefined)));
  }

  /** The listener is called in the middle of other work, so it only notes that there is something to look at. */
  onCommit(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  async close(): Promise<void> {
    await this.synced().catch((error: unknown) => console.error(`The last changes are lost: ${describe(error)}`));
    this.#isClosed = true;
    this.#waiting.clear();
    for (const timer of [this.#retryTimer, this.#syncTimer]) clearTimeout(timer);
    await Promise.allSettled([this.#syncing]);
    await this.#log?.close();
    owned.delete(this.home.state);
    this.database.close();
  }

  /** Syncs the write-ahead log in the background, where SQLite would block each commit. It holds no lock on that file. */
  async #sync(): Promise<void> {
    const commits = this.#commits;
    this.#log ??= await open(`${this.home.state}-wal`, "r+");
    await this.#log.datasync();
    this.#syncedCommits = commits;
  }

  #syncUnasked(): void {
    this.#syncTimer = undefined;
    if (!this.problem) inBackground(this.synced(), "The home could not be synced", console.error);
  }
}

/** One of the few records of which a home has only one. */
export function readSingle<T>(home: Home, key: string, format: Format<T>): T | undefined {
  const [row] = databaseOf(home)?.rows("SELECT body FROM singles WHERE key = ?", key) ?? [];
  return row && parseRecord(home.state, format, String(row.body));
}

export function writeSingle<T extends object>(database: Database, key: string, format: Format<T>, record: T): void {
  database.run("INSERT OR REPLACE INTO singles VALUES (?, ?)", key, encodeRecord(format, record));
}
