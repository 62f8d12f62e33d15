import type { TaskRecord, TaskStep } from "../api/task.ts";
import { rings } from "../base/bell.ts";
import { describe } from "../base/errors.ts";
import { hasTasks } from "./queries.ts";
import { TaskStore } from "./store.ts";

export type StepListener = (step: TaskStep, task: TaskRecord) => void;

/** One supervisor's way to the home's tasks. It tells its seats of each step, whichever process took it. */
export class TaskHub {
  readonly #folder: string;
  readonly #listeners = new Set<StepListener>();
  readonly #closed = new AbortController();
  #store: TaskStore | undefined;
  /** The last step that the listeners have heard of. */
  #place: number | undefined;
  #isTelling = false;
  #isWatching = false;
  #problem: string | undefined;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** The store, unless this home has never had a task. */
  get existing(): TaskStore | undefined {
    return this.#store?.isCurrent || hasTasks(this.#folder) ? this.store : undefined;
  }

  get store(): TaskStore {
    if (this.#store?.isCurrent) return this.#store;
    if (this.#store) this.#place = 0;
    this.#store?.close();
    this.#store = undefined;
    const isNew = !hasTasks(this.#folder);
    this.#store = new TaskStore(this.#folder);
    this.#place ??= isNew ? 0 : this.#store.lastStep;
    return this.#store;
  }

  /** Returns how to stop listening. */
  listen(listener: StepListener): () => void {
    this.#listeners.add(listener);
    if (!this.#isWatching) void this.#watch();
    return () => this.#listeners.delete(listener);
  }

  /** Tells of the steps that are new. A seat calls it after its own changes, so that its events keep their order. */
  tell(): void {
    if (this.#isTelling || this.#closed.signal.aborted) return;
    this.#isTelling = true;
    try {
      while (this.#tellSome());
      this.#problem = undefined;
    } catch (error) {
      if (describe(error) !== this.#problem) console.error(`Tasks cannot be followed: ${describe(error)}`);
      this.#problem = describe(error);
    } finally {
      this.#isTelling = false;
    }
  }

  close(): void {
    this.#closed.abort();
    this.#store?.close();
    this.#store = undefined;
  }

  #tellSome(): boolean {
    const store = this.existing;
    const steps = store?.stepsAfter((this.#place ??= 0)) ?? [];
    if (!store) this.#place = 0;
    for (const step of steps) {
      const task = store?.get(step.taskId);
      this.#place = step.seq;
      if (task) for (const listener of this.#listeners) listener(step, task);
    }
    return steps.length > 0;
  }

  async #watch(): Promise<void> {
    this.#isWatching = true;
    try {
      for await (const _ of rings(this.#folder, this.#closed.signal)) this.tell();
    } catch (error) {
      console.error(`Tasks cannot be followed: ${describe(error)}`);
      this.#isWatching = false;
    }
  }
}
