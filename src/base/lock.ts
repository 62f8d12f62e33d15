import type { LimitFunction } from "p-limit";
import type { DatabaseSync } from "node:sqlite";
import { loadSqlite } from "./database.ts";
import { CodedError, describe } from "./errors.ts";
import { pause, timeLimit } from "./time.ts";

export type Unlock = () => void;

// A handle that is garbage-collected gives up its lock without a word.
const held = new Set<DatabaseSync>();

/** Takes a lock that dies with this process. Node has no flock, so it is SQLite's. */
export function tryLock(path: string): Unlock | undefined {
  const database = new (loadSqlite().DatabaseSync)(path);
  try {
    database.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
  } catch (error) {
    database.close();
    if (describe(error).includes("database is locked")) return undefined;
    throw error;
  }
  held.add(database);
  return () => {
    if (held.delete(database)) database.close();
  };
}

async function waitForLock(path: string): Promise<Unlock> {
  let limit: AbortSignal | undefined;
  let unlock: Unlock | undefined;
  while (!(unlock = tryLock(path))) {
    if ((limit ??= timeLimit(30_000)).aborted)
      throw new CodedError("locked", `Another cotal-pi has held ${path} for 30 s. End it and try again.`);
    await pause(5 + Math.random() * 10);
  }
  return unlock;
}

export async function withLock<T>(path: string, work: () => Promise<T>): Promise<T> {
  const unlock = await waitForLock(path);
  try {
    return await work();
  } finally {
    unlock();
  }
}

/** Runs the work in its turn. If the signal aborts before that, it rejects at once and the work never starts. */
export function whenFree<T>(queue: LimitFunction, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const giveUp = (): void => reject(signal.reason);
    signal.addEventListener("abort", giveUp, { once: true });
    queue(() => {
      signal.removeEventListener("abort", giveUp);
      signal.throwIfAborted();
      return work();
    }).then(resolve, reject);
  });
}
