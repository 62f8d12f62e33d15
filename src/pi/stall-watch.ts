import type { Limits } from "../api/seat-options.ts";
import { runningTime, startTimer, type Timer } from "../base/time.ts";
import type { PiEvent } from "./events.ts";
import {
  diagnose,
  isPingDue,
  nextCheckAt,
  observe,
  restartClocks,
  type SignsOfLife,
  type Stall,
} from "./signs-of-life.ts";

interface Watched {
  limits: () => Limits;
  /** Settles when Pi has answered, in whatever way. */
  ping: () => Promise<unknown>;
  /** Pi waits on purpose, as it does for a person. */
  isExcused: () => boolean;
  onStall: (stall: Stall) => void;
}

/** Tells a stalled Pi from a slow one, with one timer that is set for the next moment at which that could change. */
export class StallWatch {
  signs: SignsOfLife = {
    lastOutputAt: runningTime(),
    awaitingProvider: false,
    tools: [],
    ping: { at: runningTime(), answered: true },
  };
  readonly #watched: Watched;
  #timer: Timer | undefined;
  #isOn = false;

  constructor(watched: Watched) {
    this.#watched = watched;
  }

  start(): void {
    this.#isOn = true;
    this.check();
  }

  stop(): void {
    this.#isOn = false;
    this.#timer?.cancel();
  }

  sawOutput(): void {
    this.signs.lastOutputAt = runningTime();
  }

  saw(event: PiEvent): void {
    this.signs = observe(this.signs, event, runningTime());
    if (event.type === "tool_execution_start") this.check();
  }

  /** Takes a Pi's own word for what it is in the middle of. */
  resume(tools: { id: string; name: string; forMs: number }[], awaitingProvider: boolean): void {
    const running = tools.map(({ forMs, ...tool }) => ({ ...tool, since: runningTime() - forMs }));
    this.signs = { ...this.signs, tools: running, awaitingProvider };
  }

  restartClocks(): void {
    this.signs = restartClocks(this.signs, runningTime());
    this.check();
  }

  check(): void {
    if (!this.#isOn) return;
    this.#timer?.cancel();
    const { limits, ping, isExcused, onStall } = this.#watched;
    const now = runningTime();
    const stall = diagnose(this.signs, limits(), now, isExcused());
    if (stall) return onStall(stall);
    if (isPingDue(this.signs, limits(), now)) {
      const sent: SignsOfLife["ping"] = (this.signs.ping = { at: now, answered: false });
      const answered = (): void => {
        sent.answered = true;
        this.check();
      };
      ping().then(answered, answered);
    }
    const at = nextCheckAt(this.signs, limits(), isExcused());
    if (at < Infinity) this.#timer = startTimer(at - now + 1, () => this.check()).unref();
  }
}
