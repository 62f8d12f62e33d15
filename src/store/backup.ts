// One damaged file would cost every seat, so the daemon keeps a recent copy of the database and falls back to it.
import { copyFileSync, existsSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { SQL_STEPS } from "../api/migrations.ts";
import { shortId } from "../api/task.ts";
import { Database, removeDatabase, type Row, type Value } from "../base/database.ts";
import { describe, hasCode } from "../base/errors.ts";
import { ifPresent, listFolder, PRIVATE_FILE, putInPlace } from "../base/files.ts";
import { pause } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import type { Store } from "./store.ts";

const COPY_MS = 10_000;
// Copying takes at most this share of the daemon's time.
const GAP_FACTOR = 200;
// One copy does for all the seats of one `retire --purge`.
const GATHER_MS = 20;
const MAX_NAMED = 20;

export class Backup {
  readonly #store: Store;
  readonly #onDamage: () => never;
  #timer: NodeJS.Timeout | undefined;
  #gapMs = COPY_MS;
  #erasing: Promise<void> | undefined;
  #isCheckDue = false;
  readonly #stopListening: () => void;

  constructor(store: Store, onDamage: () => never) {
    this.#store = store;
    this.#onDamage = onDamage;
    this.#stopListening = store.onCommit(() => (this.#timer ??= setTimeout(() => this.copy(), this.#gapMs).unref()));
    store.database.onDamage = () => {
      // The transaction that has met the damage has to end first.
      if (!this.#isCheckDue) queueMicrotask(() => this.check());
      this.#isCheckDue = true;
    };
    // Without a copy, a database that has been deleted would look like one that never was.
    if (!existsSync(copyOf(store.home))) this.copy();
  }

  /** Ends the daemon if the database is damaged or gone. The next daemon falls back to the copy. */
  check(): void {
    if (isDamaged(this.#store.home)) this.giveUp();
    this.#isCheckDue = false;
  }

  /** The open connection can often still read everything, and then a last copy loses nothing. */
  giveUp(): never {
    this.copy();
    return this.#onDamage();
  }

  /** Leaves no trace of what has been deleted, in the write-ahead log or in the copy. */
  eraseDeleted(): Promise<void> {
    return (this.#erasing ??= pause(GATHER_MS).then(() => {
      this.#erasing = undefined;
      this.copy();
      this.#store.database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    }));
  }

  /** `withLastCopy` makes a pending copy now, for when no other daemon takes over. */
  async close(withLastCopy: boolean): Promise<void> {
    await this.#erasing;
    this.#stopListening();
    if (this.#timer && withLastCopy) this.copy();
    clearTimeout(this.#timer);
  }

  copy(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const began = performance.now();
    try {
      this.#store.flush();
      writeCopy(this.#store.database, copyOf(this.#store.home));
    } catch (error) {
      console.error(`No new copy of the home's database could be made: ${describe(error)}`);
    }
    this.#gapMs = Math.max(COPY_MS, (performance.now() - began) * GAP_FACTOR);
  }
}

/** The copy is made row by row, so damage fails it and leaves the last one in place. */
export function writeCopy(database: Database, path: string): void {
  const draft = `${path}.new`;
  try {
    writeFileSync(draft, "", PRIVATE_FILE);
    database.run("VACUUM INTO ?", draft);
    putInPlace(draft, path);
  } finally {
    rmSync(draft, { force: true });
  }
}

/** For a process that does not own the home. */
export function isDamaged(home: Home): boolean {
  return isLost(home) || (existsSync(home.state) && damageOf(home.state) !== undefined);
}

/** Whether the database is missing or empty, although the home has had one. */
function isLost(home: Home): boolean {
  return !statSync(home.state, { throwIfNoEntry: false })?.size && existsSync(copyOf(home));
}

/** For the holder of the home's lock. Puts the copy in the place of a database that is damaged or gone. */
export function restoreIfDamaged(home: Home): void {
  const cause = isLost(home) ? "has been deleted or emptied" : existsSync(home.state) && damageOf(home.state);
  if (!cause) return;
  const copy = copyOf(home);
  const hasCopy = existsSync(copy) && !damageOf(copy);
  const copiedAt = hasCopy ? statSync(copy).mtimeMs : 0;
  const kept = `${home.state}.damaged`;
  const words = [
    `${home.state} ${cause}.`,
    existsSync(home.state) ? `It is kept as ${kept}.` : "",
    hasCopy
      ? `Its copy of ${new Date(copiedAt).toISOString()} is in use, so what changed after that is lost, and work that was finished since may be done again.`
      : "It has no usable copy, so the home starts empty.",
    ...lossesSince(home, hasCopy ? copy : undefined, copiedAt),
  ];
  // The notice comes first, so that no crash leaves the loss untold.
  writeFileSync(noticeOf(home), words.filter(Boolean).join(" "), { ...PRIVATE_FILE, flush: true });
  for (const suffix of ["-wal", ""]) ifPresent(() => renameSync(home.state + suffix, kept + suffix));
  removeDatabase(home.state);
  if (!hasCopy) return removeDatabase(copy);
  copyFileSync(copy, `${home.state}.new`);
  putInPlace(`${home.state}.new`, home.state);
}

/** What `status` and the report say after a fall-back. */
export function restoreNotices(home: Home): string[] {
  const text = ifPresent(() => readFileSync(noticeOf(home), "utf8"));
  return text ? [`${text} To dismiss this, delete ${noticeOf(home)}`] : [];
}

export function copyOf({ state }: Home): string {
  return `${state}.copy`;
}

function noticeOf({ state }: Home): string {
  return `${state}.lost.txt`;
}

function damageOf(path: string): string | undefined {
  try {
    const [verdict] = readOnce(path, SQL_STEPS.state, "PRAGMA quick_check(1)");
    return verdict?.quick_check === "ok" ? undefined : "was damaged";
  } catch (error) {
    if (hasCode(error, "damaged_record")) return "was damaged";
    throw error;
  }
}

/** The seats' folders and the journal lie apart from the database, and so can tell what it has lost. */
function lossesSince(home: Home, copy: string | undefined, since: number): string[] {
  const known = new Set(copy ? readOnce(copy, SQL_STEPS.state, "SELECT id FROM seats").map(({ id }) => id) : []);
  const seats = listFolder(home.seats).filter((id) => !known.has(id));
  const list = (items: string[]): string =>
    items.slice(0, MAX_NAMED).join(", ") + (items.length > MAX_NAMED ? ` and ${items.length - MAX_NAMED} more` : "");
  const losses =
    seats.length > 0 ? [`These seats are lost, but for their sessions in ${home.seats}: ${list(seats)}.`] : [];
  try {
    const sql = "SELECT DISTINCT data ->> 'id' AS id FROM events WHERE type = 'task.changed' AND at > ?";
    const tasks = existsSync(home.journal) ? readOnce(home.journal, SQL_STEPS.journal, sql, since) : [];
    const ids = tasks.map(({ id }) => shortId(String(id)));
    return ids.length > 0 ? [...losses, `These tasks are lost, or have lost their last steps: ${list(ids)}.`] : losses;
  } catch (error) {
    return [...losses, `The log cannot tell which tasks have lost steps. ${describe(error)}`];
  }
}

function readOnce(path: string, steps: readonly string[], sql: string, ...values: Value[]): Row[] {
  const database = new Database(path, steps, "read");
  try {
    return database.rows(sql, ...values);
  } finally {
    database.close();
  }
}
