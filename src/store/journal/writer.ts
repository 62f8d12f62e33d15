import type { SeatEvent } from "../../api/events.ts";
import { describe, hasCode } from "../../base/errors.ts";
import type { Home } from "../../config/home.ts";
import { JournalStore, type NewEvent, setAside } from "./store.ts";

export type JournalPlace = Pick<Home, "journal">;

// Long enough for the provider request that an event stands for to have left.
const FLUSH_MS = 25;
const RETRY_MS = 1000;
const MAX_WAITING = 2000;

/** Appends events a moment after they happen. No failure of the journal reaches a seat. */
export class JournalWriter {
  /** Why events are not being written. */
  problem: string | undefined;
  readonly #place: JournalPlace;
  readonly #onWritten: () => void;
  #store: JournalStore | undefined;
  #waiting: NewEvent[] = [];
  /** A gap for each seat whose events were dropped while nothing could be written. */
  readonly #gaps = new Map<string, NewEvent>();
  #isDiscarded = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(place: JournalPlace, onWritten: () => void) {
    this.#place = place;
    this.#onWritten = onWritten;
  }

  append(seatId: string, seat: string, event: SeatEvent): void {
    if (this.#isDiscarded) return;
    const place = { at: Date.now(), seat, seatId };
    if (this.#waiting.length >= MAX_WAITING && !this.problem) this.flush();
    if (this.#waiting.length < MAX_WAITING) this.#waiting.push({ ...place, ...event });
    else this.#gaps.set(seatId, { ...place, type: "journal.gap", data: {} });
    this.#timer ??= setTimeout(() => this.flush(), FLUSH_MS).unref();
  }

  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.#waiting.length === 0) return;
    try {
      const store = this.#open();
      store.database.transaction(() => store.append([...this.#waiting, ...this.#gaps.values()]));
      this.#waiting = [];
      this.#gaps.clear();
      this.problem = undefined;
      this.#onWritten();
    } catch (error) {
      this.#failed(error);
      this.#timer = setTimeout(() => this.flush(), RETRY_MS).unref();
    }
  }

  erase(seatId: string): void {
    this.#waiting = this.#waiting.filter((event) => event.seatId !== seatId);
    this.#gaps.delete(seatId);
    try {
      this.#open().erase(seatId);
    } catch (error) {
      this.#failed(error);
    }
  }

  /** Writes nothing from now on. */
  discard(): void {
    this.#isDiscarded = true;
    this.#waiting = [];
  }

  close(): void {
    this.flush();
    this.#closeStore();
  }

  #open(): JournalStore {
    if (this.#store?.isCurrent) return this.#store;
    this.#closeStore();
    this.#store = new JournalStore(this.#place, "write");
    return this.#store;
  }

  #closeStore(): void {
    this.#store?.close();
    this.#store = undefined;
  }

  #failed(error: unknown): void {
    const problem = `The log is not being written. ${describe(error)}`;
    if (problem !== this.problem) console.error(problem);
    this.problem = problem;
    if (!hasCode(error, "damaged_record")) return;
    this.#closeStore();
    setAside(this.#place);
  }
}
