import type { TaskRecord } from "../api/task.ts";
import { type Check, runCheck, type Verdict } from "./check.ts";

/** Runs one seat's check for one task at a time. That a check is due is stored, so one that is cut off is run afresh. */
export class Checker {
  #run: { round: string; stop: AbortController; over: Promise<unknown> } | undefined;

  get isRunning(): boolean {
    return this.#run !== undefined;
  }

  /** Calls off a check that no task awaits any more, as when its holder has said something new. */
  keepOnly(awaiting: readonly TaskRecord[]): void {
    if (!awaiting.some((task) => roundOf(task) === this.#run?.round)) this.#run?.stop.abort();
  }

  /** `conclude` stores the verdict. Resolves when another check may start. */
  start(task: TaskRecord, check: Check, conclude: (verdict: Verdict) => Promise<unknown>): Promise<unknown> {
    const stop = new AbortController();
    const over = runCheck(check, stop.signal)
      .then((verdict) => verdict && conclude(verdict))
      .finally(() => (this.#run = undefined));
    this.#run = { round: roundOf(task), stop, over };
    return over;
  }

  async stop(): Promise<void> {
    this.#run?.stop.abort();
    await Promise.allSettled([this.#run?.over]);
  }
}

export function roundOf({ id, lastMessageId }: TaskRecord): string {
  return `${id} ${lastMessageId}`;
}
