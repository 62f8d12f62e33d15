import type { Limits } from "../api/limits.ts";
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
    lastOutputAt: performance.now(),
    awaitingProvider: false,
    tools: [],
    ping: { at: performance.now(), answered: true },
  };
  readonly #watched: Watched;
  #timer: NodeJS.Timeout | undefined;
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
    clearTimeout(this.#timer);
  }

  sawOutput(): void {
    this.signs.lastOutputAt = performance.now();
  }

  saw(event: PiEvent): void {
    this.signs = observe(this.signs, event, performance.now());
    if (event.type === "tool_execution_start") this.check();
  }

  /** Takes a Pi's own word for what it is in the middle of. */
  resume(tools: { id: string; name: string; forMs: number }[], awaitingProvider: boolean): void {
    const running = tools.map(({ forMs, ...tool }) => ({ ...tool, since: performance.now() - forMs }));
    this.signs = { ...this.signs, tools: running, awaitingProvider };
  }

  restartClocks(): void {
    this.signs = restartClocks(this.signs, performance.now());
    this.check();
  }

  check(): void {
    if (!this.#isOn) return;
    clearTimeout(this.#timer);
    const { limits, ping, isExcused, onStall } = this.#watched;
    const now = performance.now();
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
    if (at < Infinity) this.#timer = setTimeout(() => this.check(), at - now + 1).unref();
  }
}
