import type { TaskRecord } from "../api/task.ts";
import { type Check, runCheck, type Verdict } from "./check.ts";

/** Runs one seat's check for one task at a time. That a check is due is stored, so one that is cut off is run afresh. */
export class Checker {
  #run: { round: string; command: string; stop: AbortController; over: Promise<unknown> } | undefined;

  get isRunning(): boolean {
    return this.#run !== undefined;
  }

  /**
   * Calls off a check that no task awaits any more, as when its holder has said something new, and one whose command a
   * person has since changed.
   */
  keepOnly(awaiting: readonly TaskRecord[], command: () => string | undefined): void {
    const run = this.#run;
    if (!run) return;
    const isAwaited = awaiting.some((task) => roundOf(task) === run.round);
    if (!isAwaited || command() !== run.command) run.stop.abort();
  }

  /** `conclude` stores the verdict. Resolves when another check may start. */
  start(task: TaskRecord, check: Check, conclude: (verdict: Verdict) => Promise<unknown>): Promise<unknown> {
    const stop = new AbortController();
    const over = runCheck(check, stop.signal)
      .then((verdict) => verdict && conclude(verdict))
      .finally(() => (this.#run = undefined));
    this.#run = { round: roundOf(task), command: check.command, stop, over };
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
