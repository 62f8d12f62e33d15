import { Failure, type Problem, problemOf } from "../api/errors.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import { writeRecordAsync } from "../base/records.ts";
import { eraseEnvs, keepOnlyEnvs } from "./env-store.ts";
import { SEAT_FORMAT, type SeatPaths } from "./store.ts";

const RETRY_MS = 1000;

/** Keeps a seat's files in step with its record, with one atomic write under way at a time. */
export class RecordWriter {
  /** Why the last save failed. It is tried again until one succeeds. */
  problem: Problem | undefined;
  readonly #paths: SeatPaths;
  readonly #current: () => SeatRecord;
  #savedEnvIds: string;
  #dirty = false;
  #writing: Promise<void> | undefined;
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(paths: SeatPaths, stored: SeatRecord, current: () => SeatRecord) {
    this.#paths = paths;
    this.#current = current;
    this.#savedEnvIds = envIdsOf(stored).join();
  }

  save(): void {
    if (this.#closed) return;
    this.#dirty = true;
    this.#writing ??= this.#writeUntilClean();
  }

  /** Resolves once all that was asked to be saved is on the disk. */
  async saved(): Promise<void> {
    if (this.problem) this.save();
    await this.#writing;
    if (this.problem) throw new Failure(this.problem.code, this.problem.message);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#writing;
    clearTimeout(this.#retry);
  }

  async #writeUntilClean(): Promise<void> {
    clearTimeout(this.#retry);
    // One event often leads to the next at once, and one write then does for both.
    await Promise.resolve();
    while (this.#dirty) {
      this.#dirty = false;
      try {
        await this.#write(this.#current());
        this.problem = undefined;
      } catch (error) {
        const { code, message } = problemOf(error);
        this.problem = { code, message: `The seat's record cannot be saved: ${message}` };
      }
    }
    if (this.problem) this.#retry = setTimeout(() => this.save(), RETRY_MS).unref();
    this.#writing = undefined;
  }

  async #write(record: SeatRecord): Promise<void> {
    const envIds = envIdsOf(record);
    if (envIds.length === 0) eraseEnvs(this.#paths.env);
    await writeRecordAsync(this.#paths.record, SEAT_FORMAT, record);
    if (envIds.length > 0 && envIds.join() !== this.#savedEnvIds)
      keepOnlyEnvs(this.#paths.env, [...envIds, ...envIdsOf(this.#current())]);
    this.#savedEnvIds = envIds.join();
  }
}

function envIdsOf({ settings, wish }: SeatRecord): string[] {
  return [settings.envId, wish.settings?.envId].flatMap((id) => id ?? []);
}
