// Runs the landing machine of one branch: it performs each entry's steps, and stops one that the machine has called off.
import { once } from "node:events";
import type { LimitFunction } from "p-limit";
import { whenFree } from "../base/lock.ts";
import {
  type Arrival,
  type Entry,
  joinLine,
  type LandingEvent,
  type LandingResult,
  type LandingState,
  leaveLine,
  type Line,
  nextLine,
} from "./landing-machine.ts";

export interface Step {
  state: Exclude<LandingState, { name: "waiting" | "tried" | "ended" }>;
  intended: string | undefined;
}

interface Effects {
  /** It rejects only once its signal has aborted. */
  perform: (step: Step, signal: AbortSignal) => Promise<LandingEvent>;
  conclude: (result: LandingResult) => Promise<LandingResult>;
}

export class LineRunner {
  readonly #queue: LimitFunction;
  readonly #runs = new Set<Promise<unknown>>();
  /** Each entry's is aborted when the machine gives it another state. */
  readonly #steps = new Map<number, AbortController>();
  #line: Line = [];
  #arrivals = 0;

  /** The first in line holds the `queue` from its look to its end, so that nothing else of ours moves the branch. */
  constructor(queue: LimitFunction) {
    this.#queue = queue;
  }

  /** Takes one piece of work through the line. It rejects only if `signal` aborts. */
  run(arrival: Omit<Arrival, "id">, effects: Effects, signal: AbortSignal): Promise<LandingResult> {
    const id = this.#arrivals++;
    this.#become(joinLine(this.#line, { ...arrival, id }));
    const run = this.#follow(id, effects, signal).finally(() => {
      this.#runs.delete(run);
      this.#become(leaveLine(this.#line, id));
    });
    this.#runs.add(run);
    return run;
  }

  async untilEmpty(): Promise<void> {
    await Promise.allSettled(this.#runs);
  }

  async #follow(id: number, effects: Effects, signal: AbortSignal): Promise<LandingResult> {
    while (this.#entry(id).state.name !== "looking") {
      signal.throwIfAborted();
      await this.#step(id, effects, signal);
    }
    return whenFree(this.#queue, signal, async () => {
      for (;;) {
        const { state } = this.#entry(id);
        if (state.name === "ended") return effects.conclude(state.result);
        await this.#step(id, effects, signal);
      }
    });
  }

  async #step(id: number, { perform }: Effects, given: AbortSignal): Promise<void> {
    const { state, intended } = this.#entry(id);
    const calledOff = new AbortController();
    const signal = AbortSignal.any([given, calledOff.signal]);
    this.#steps.set(id, calledOff);
    try {
      if (state.name === "waiting" || state.name === "tried" || state.name === "ended") {
        await once(signal, "abort");
        return;
      }
      const event = await perform({ state, intended }, signal);
      this.#steps.delete(id);
      if (!calledOff.signal.aborted) this.#become(nextLine(this.#line, id, event));
    } catch (error) {
      if (!calledOff.signal.aborted) throw error;
    } finally {
      this.#steps.delete(id);
    }
  }

  #become(line: Line): void {
    const before = new Map(this.#line.map(({ id, state }) => [id, state]));
    this.#line = line;
    for (const { id, state } of line) if (state !== before.get(id)) this.#steps.get(id)?.abort();
  }

  #entry(id: number): Entry {
    const entry = this.#line.find((each) => each.id === id);
    if (!entry) throw new Error("A landing has lost its place in the line.");
    return entry;
  }
}
