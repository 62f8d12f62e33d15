// Whatever must leave the home is a row here. It is written in the transaction that caused it, and stays until it is confirmed.
import { Failure } from "../api/errors.ts";
import { OPERATOR_NAME } from "../api/identity.ts";
import { type Database, type Value } from "../base/database.ts";
import { describe, hasCode } from "../base/errors.ts";
import { encodeRecord, type Format, parseRecord } from "../base/records.ts";
import { doubling, pause } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { databaseOf, type Store } from "./store.ts";

/** A `message` goes out on the mesh, a `note` or an `aside` to a seat's own model, and a `notification` to a command. */
export type OutboxKind = "message" | "note" | "aside" | "notification";

export interface OutboxRow<Body> {
  id: string;
  /** The id of a seat, or what `operatorOn` gives. */
  sender: string;
  /** Why the last try failed. */
  problem: string | undefined;
  body: Body;
}

/** One way out of the home, such as a seat's place on its mesh or a notify command. */
export interface Destination<Body> {
  /** The row that is to go next, if any may. */
  next: () => OutboxRow<Body> | undefined;
  send: (row: OutboxRow<Body>, stopped: AbortSignal) => Promise<unknown>;
  /** Runs in the transaction that gives up a row which can never be sent. */
  onRefused?: (row: OutboxRow<Body>, error: unknown) => void;
  firstRetryMs: number;
  longestRetryMs: number;
}

const EAGER_TRIES = 3;

/** Adding an id that is there already changes nothing. */
export function addToOutbox<Body extends { id: string }>(
  store: Store,
  kind: OutboxKind,
  sender: string,
  format: Format<Body>,
  body: Body,
): void {
  const insert = "INSERT OR IGNORE INTO outbox (id, kind, sender, body) VALUES (?, ?, ?, ?)";
  store.run(insert, body.id, kind, sender, encodeRecord(format, body));
}

export function removeFromOutbox(store: Store, id: string): void {
  store.run("DELETE FROM outbox WHERE id = ?", id);
}

/** `clauses` is the SQL that follows WHERE. */
export function readOutbox<Body>(
  database: Database,
  format: Format<Body>,
  clauses: string,
  ...values: Value[]
): OutboxRow<Body>[] {
  return database.rows(`SELECT id, sender, problem, body FROM outbox WHERE ${clauses}`, ...values).map((row) => ({
    id: String(row.id),
    sender: String(row.sender),
    problem: typeof row.problem === "string" ? row.problem : undefined,
    body: parseRecord(database.path, format, String(row.body)),
  }));
}

/** Whether the operator has a message to send, which only a daemon can do. */
export function isOperatorOwing(home: Home): boolean {
  const sql = "SELECT 1 FROM outbox WHERE sender LIKE ? LIMIT 1";
  return Boolean(databaseOf(home)?.rows(sql, `${OPERATOR_NAME} %`).length);
}

export function isFinalRefusal(error: unknown): boolean {
  return hasCode(error, "message_too_large", "mesh_denied");
}

/** Sends the rows of one destination, one at a time, until each is confirmed. A row keeps its id, so a second copy does no harm. */
export class OutboxSender<Body> {
  readonly #store: Store;
  readonly #destination: Destination<Body>;
  readonly #stopped = new AbortController();
  readonly #waiters = new Map<string, PromiseWithResolvers<void>>();
  #rest = new AbortController();
  #failures = 0;
  #isSending = false;
  #done: Promise<void> = Promise.resolve();

  constructor(store: Store, destination: Destination<Body>) {
    this.#store = store;
    this.#destination = destination;
  }

  /** Whether it is worth keeping a daemon for. What keeps failing is left to the next one. */
  get isEager(): boolean {
    return this.#isSending && this.#failures < EAGER_TRIES;
  }

  /** Resolves when nothing is left to send, or it has been stopped. */
  get done(): Promise<void> {
    return this.#done;
  }

  /** There may be something to send. */
  wake(): void {
    if (this.#isSending || this.#stopped.signal.aborted) return;
    this.#isSending = true;
    this.#done = this.#sendAll();
  }

  /** For a new row, which does not wait for the retry of an older one. */
  hurry(): void {
    this.#failures = 0;
    this.#rest.abort();
    this.wake();
  }

  /** Resolves once a row that has just been added is confirmed, and rejects if the next try fails. It is then still kept. */
  sent(id: string): Promise<void> {
    const waiter = this.#waiters.get(id) ?? Promise.withResolvers<void>();
    this.#waiters.set(id, waiter);
    if (this.#stopped.signal.aborted) this.stop();
    this.hurry();
    return waiter.promise;
  }

  stop(): void {
    this.#stopped.abort();
    this.#fail(new Failure("daemon_lost", "The daemon is going down."));
  }

  async #sendAll(): Promise<void> {
    const { signal } = this.#stopped;
    // The transaction that has woken us is over by then.
    await Promise.resolve();
    while (!signal.aborted) {
      this.#rest = new AbortController();
      try {
        const row = this.#destination.next();
        if (!row) break;
        await this.#send(row, signal);
        this.#failures = 0;
      } catch (error) {
        this.#fail(error);
        const waitMs = doubling(this.#destination.firstRetryMs, this.#failures++, this.#destination.longestRetryMs);
        await pause(waitMs, AbortSignal.any([signal, this.#rest.signal]));
      }
    }
    this.#isSending = false;
    // Whoever still waits has asked for a row that is gone, or that may not go yet.
    for (const id of this.#waiters.keys()) this.#answer(id)?.resolve();
  }

  async #send(row: OutboxRow<Body>, signal: AbortSignal): Promise<void> {
    const store = this.#store;
    // A row is sent only after it is synced, so that a power cut cannot undo what was announced.
    await store.synced();
    try {
      await this.#destination.send(row, signal);
    } catch (error) {
      if (signal.aborted) throw error;
      if (!isFinalRefusal(error)) {
        store.run("UPDATE outbox SET tries = tries + 1, problem = ? WHERE id = ?", describe(error), row.id);
        throw error;
      }
      store.change(() => {
        removeFromOutbox(store, row.id);
        this.#destination.onRefused?.(row, error);
      });
      return this.#answer(row.id)?.reject(error);
    }
    removeFromOutbox(store, row.id);
    this.#answer(row.id)?.resolve();
  }

  /** The rows behind the one that has failed wait for the same cause. */
  #fail(error: unknown): void {
    for (const id of this.#waiters.keys()) this.#answer(id)?.reject(error);
  }

  #answer(id: string): PromiseWithResolvers<void> | undefined {
    const waiter = this.#waiters.get(id);
    this.#waiters.delete(id);
    return waiter;
  }
}
