import { Failure, problemOf } from "../api/errors.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import { describe, type Warn } from "../base/errors.ts";
import type { Store } from "../store/store.ts";
import { eraseEnvs, keepOnlyEnvs } from "./env-store.ts";
import { type SeatPaths, seatPaths, writeSeat } from "./store.ts";

/** Keeps a seat's stored record, and the environments that it names, in step with the seat. */
export class RecordWriter {
  readonly #store: Store;
  readonly #paths: SeatPaths;
  readonly #current: () => SeatRecord;
  readonly #warn: Warn;
  #envIds: string;
  #tidying: Promise<void> = Promise.resolve();
  #closed = false;

  constructor(store: Store, stored: SeatRecord, current: () => SeatRecord, warn: Warn) {
    this.#store = store;
    this.#paths = seatPaths(store.home, stored.id);
    this.#current = current;
    this.#warn = warn;
    this.#envIds = envIdsOf(stored).join();
  }

  save(): void {
    if (this.#closed) return;
    this.#store.changeSoon(() => writeSeat(this.#store, this.#current()), this);
    const envIds = envIdsOf(this.#current());
    if (envIds.join() === this.#envIds) return;
    this.#envIds = envIds.join();
    this.#tidying = this.#eraseOtherEnvs(envIds).catch((error: unknown) =>
      this.#warn(`An environment that it no longer has could not be erased: ${describe(error)}`),
    );
  }

  /** Resolves once all that was asked to be saved is on the disk. */
  async saved(): Promise<void> {
    await this.#store.synced().catch((cause: unknown) => {
      const { code, message } = problemOf(cause);
      throw new Failure(code, `The seat's record cannot be saved: ${message}`, { cause });
    });
    await this.#tidying;
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#tidying;
  }

  /** One that is replaced stays until no power cut could bring back a record that names it. */
  async #eraseOtherEnvs(envIds: string[]): Promise<void> {
    if (envIds.length === 0) return eraseEnvs(this.#paths.env);
    await this.#store.synced();
    keepOnlyEnvs(this.#paths.env, [...envIds, ...envIdsOf(this.#current())]);
  }
}

function envIdsOf({ settings, wish }: SeatRecord): string[] {
  return [settings.envId, wish.settings?.envId].flatMap((id) => id ?? []);
}
