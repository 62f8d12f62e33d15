import type { TaskRecord } from "../api/task-record.ts";
import { runningTime, startTimer, type Timer } from "../base/time.ts";
import type { TaskStore } from "./store.ts";
import type { TaskContext } from "./task-mail.ts";

// The time is stored at least this often, so that a crash forgets little of it.
const STORE_MS = 5000;

type Settings = () => Pick<TaskContext, "me" | "timeLimitMs">;

interface Owner {
  /** Hears that `runFor` must be called again, to store the time or to end a task that has used it up. */
  onDue: () => void;
  /** Runs a change of the store, and deals with its failure. */
  guarded: (change: () => unknown) => unknown;
}

/** Counts the time in which a seat's model works on tasks whose time is limited. */
export class Stopwatch {
  readonly #store: TaskStore;
  readonly #settings: Settings;
  readonly #owner: Owner;
  #running: { ids: string[]; since: number; timer: Timer } | undefined;

  constructor(store: TaskStore, settings: Settings, owner: Owner) {
    this.#store = store;
    this.#settings = settings;
    this.#owner = owner;
  }

  /** The time from now on counts for these tasks. With none, it stops. */
  runFor(tasks: readonly TaskRecord[]): void {
    const [running, ids] = [this.#running, tasks.map(({ id }) => id)];
    if (running && running.timer.leftMs() > 0 && running.ids.join() === ids.join()) return;
    const { me, timeLimitMs: limitMs } = this.#settings();
    running?.timer.cancel();
    this.#running = undefined;
    const ms = running ? runningTime() - running.since : 0;
    for (const id of running?.ids ?? [])
      this.#owner.guarded(() => this.#store.apply(id, { type: "worked", seatId: me.seatId, ms, limitMs }));
    if (ids.length === 0) return;
    const leftMs = Math.min(...ids.map((id) => limitMs - (this.#store.get(id)?.workedMs ?? 0)), STORE_MS);
    this.#running = { ids, since: runningTime(), timer: startTimer(Math.max(leftMs, 1), this.#owner.onDue).unref() };
  }
}
