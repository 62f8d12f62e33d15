import type { TaskRecord, TaskStep } from "../api/task.ts";
import { describe } from "../base/errors.ts";
import { Store } from "../store/store.ts";
import { TaskStore } from "./store.ts";

export type StepListener = (step: TaskStep, task: TaskRecord) => void;

/** The daemon's way to the home's tasks. It tells its listeners of each step. */
export class TaskHub {
  readonly store: TaskStore;
  readonly #listeners = new Set<StepListener>();
  readonly #stopListening: () => void;
  /** The last step that the listeners have heard of. */
  #place: number;
  #isTelling = false;
  #due: NodeJS.Immediate | undefined;

  constructor(store: Store) {
    this.store = new TaskStore(store);
    this.#place = this.store.lastStep;
    this.#stopListening = store.onCommit(() => (this.#due ??= setImmediate(() => this.tell())));
  }

  /** Returns how to stop listening. */
  listen(listener: StepListener): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Tells of the steps that are new. A seat calls it after its own changes, so that its events keep their order. */
  tell(): void {
    if (this.#isTelling) return;
    clearImmediate(this.#due);
    this.#due = undefined;
    this.#isTelling = true;
    try {
      while (this.#tellSome());
    } catch (error) {
      console.error(`Tasks cannot be followed: ${describe(error)}`);
    } finally {
      this.#isTelling = false;
    }
  }

  close(): void {
    this.#stopListening();
    clearImmediate(this.#due);
  }

  #tellSome(): boolean {
    const steps = this.store.stepsAfter(this.#place);
    for (const step of steps) {
      const task = this.store.get(step.taskId);
      this.#place = step.seq;
      if (task) for (const listener of this.#listeners) listener(step, task);
    }
    return steps.length > 0;
  }
}
