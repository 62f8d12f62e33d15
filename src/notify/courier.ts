import { describe } from "../base/errors.ts";
import { doubling, pause } from "../base/time.ts";
import { endLeftovers, type NotifyCommand, runNotifyCommand } from "./command.ts";
import type { NotificationOutbox, OwedNotification } from "./outbox.ts";

export interface Round {
  outbox: NotificationOutbox;
  /** What is owed to this courier's command. */
  owed: () => OwedNotification[];
  commandOf: (seatId: string) => NotifyCommand;
  /** Hears how each try ended. */
  report: (seatId: string, problem: string | undefined) => void;
}

const FIRST_RETRY_MS = 2000;
const LONGEST_RETRY_MS = 300_000;
const EAGER_TRIES = 3;

/** Gives one command its notifications, one at a time, until it has taken them all. */
export class Courier {
  readonly done: Promise<void>;
  readonly #stopped = new AbortController();
  #rest = new AbortController();
  #failures = 0;
  #isRunning = true;

  constructor(round: Round) {
    this.done = this.#deliver(round).finally(() => (this.#isRunning = false));
  }

  /** Whether it is worth keeping a daemon for. A command that keeps failing is left to the next one. */
  get isEager(): boolean {
    return this.#isRunning && this.#failures < EAGER_TRIES;
  }

  /** News does not wait for the retry of something older. */
  hurry(): void {
    this.#failures = 0;
    this.#rest.abort();
  }

  stop(): void {
    this.#stopped.abort();
  }

  async #deliver(round: Round): Promise<void> {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      this.#rest = new AbortController();
      const [next] = round.owed();
      if (!next) return;
      const problem = await this.#try(next, round).catch(describe);
      if (problem !== undefined && signal.aborted) return;
      round.outbox.endTry(next.notification.id, problem);
      round.report(next.seatId, problem);
      if (problem === undefined) this.#failures = 0;
      else {
        const wait = doubling(FIRST_RETRY_MS, this.#failures++, LONGEST_RETRY_MS);
        await pause(wait, AbortSignal.any([signal, this.#rest.signal]));
      }
    }
  }

  async #try({ seatId, tries, notification }: OwedNotification, round: Round): Promise<string | undefined> {
    if (tries > 0) await endLeftovers(notification);
    round.outbox.beginTry(notification.id);
    return runNotifyCommand(round.commandOf(seatId), notification, this.#stopped.signal);
  }
}
