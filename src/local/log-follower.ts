import type { Home } from "../config/home.ts";
import { pause } from "../base/time.ts";
import { type LogEntry, LogReader } from "../journal/seat-log.ts";
import { seatIds, seatPaths } from "../seat/store.ts";

const POLL_MS = 100;

/** The log of one seat, or of all of them merged by time, new seats included. */
export class LogFollower {
  readonly #home: Home;
  readonly #only: string | undefined;
  readonly #readers = new Map<string, LogReader>();

  constructor(home: Home, seatId?: string) {
    this.#home = home;
    this.#only = seatId;
  }

  read(): LogEntry[] {
    const entries = (this.#only ? [this.#only] : seatIds(this.#home)).flatMap((id) => {
      const reader = this.#readers.get(id) ?? new LogReader(seatPaths(this.#home, { id, sessionId: "" }).log);
      this.#readers.set(id, reader);
      return reader.read();
    });
    return entries.sort((a, b) => Date.parse(a.at) - Date.parse(b.at));
  }

  async *follow(signal?: AbortSignal): AsyncGenerator<LogEntry> {
    while (!signal?.aborted) {
      yield* this.read();
      await pause(POLL_MS, signal);
    }
    yield* this.read();
  }
}
