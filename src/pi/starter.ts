import { cpus } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { describe, inBackground } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { brand } from "../process/tree.ts";
import { makePipes, type PiHandle, type PiLaunch, spawnPi } from "./handle.ts";
import type { Pair } from "./install.ts";
import { type Likeness, mayUseSpare, Spare, spareEnv } from "./spare.ts";
import { canLoadAhead, probeSpare, rememberedProbe } from "./spare-probe.ts";

const WINDOW_MS = 300;
// A machine that is busy all night would otherwise never count as quiet.
const MAX_WINDOWS = 100;

/** Resolves once the processors have been at least half idle for a moment, or after half a minute in any case. */
async function untilQuiet(signal: AbortSignal): Promise<void> {
  for (let windows = 0, before = ticks(); windows < MAX_WINDOWS && !signal.aborted; windows++) {
    await pause(WINDOW_MS, signal);
    const now = ticks();
    if (now.idle - before.idle >= now.busy - before.busy) return;
    before = now;
  }
}

function ticks(): { idle: number; busy: number } {
  return cpus().reduce((sum, { times }) => ({ idle: sum.idle + times.idle, busy: sum.busy + times.user + times.sys }), {
    idle: 0,
    busy: 0,
  });
}

interface Spares {
  /** The folder that keeps the probe's answers. */
  home: string;
  /** The folder for a spare's named pipes, if seats have those. */
  pipes?: string;
}

/** Starts Pis: from its one spare where that comes to the same, and cold otherwise. */
export class PiStarter {
  readonly #spares: Spares | undefined;
  readonly #closed = new AbortController();
  /** The seat that the next spare is to be like. */
  #template: Likeness | undefined;
  #spare: Spare | undefined;
  /** The wait for a quiet moment and for the probe, which come before a spare. */
  #preparing: Promise<Likeness | undefined> | undefined;
  /** The variables that spares have read while they loaded. */
  #read: string[] = [];
  /** The settings of the last spare that could not be used, so that the same spare is not made again and again. */
  #useless: Likeness | undefined;

  /** Without `spares` it keeps none. */
  constructor(spares?: Spares) {
    this.#spares = spares;
  }

  start(launch: PiLaunch, pair: Pair): PiHandle {
    const seat = { pair, env: launch.env };
    const warm = this.#takeSpare(seat, launch);
    this.#useAsTemplate(seat);
    if (warm) return warm;
    if (launch.pipes) makePipes(launch.pipes);
    const cold = spawnPi(launch);
    if (cold.pid) brand(cold.pid, launch.env[SEAT_MARKER] ?? "");
    return cold;
  }

  /** Tells of a seat that may need a Pi later. It is asked only until one has been found that can use a spare. */
  expect(seat: () => Likeness | undefined): void {
    const likeness = this.#spares && !this.#template ? seat() : undefined;
    if (likeness) this.#useAsTemplate(likeness);
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await Promise.allSettled([this.#preparing]);
    await this.#discard();
  }

  #takeSpare(seat: Likeness, launch: PiLaunch): PiHandle | undefined {
    const spare = this.#spare;
    if (!spare?.fits(seat)) return undefined;
    try {
      const handle = spare.become(launch);
      if (handle) return ((this.#spare = undefined), handle);
    } catch (error) {
      console.error(`The spare Pi could not be used: ${describe(error)}`);
    }
    void this.#discard();
    return undefined;
  }

  #useAsTemplate(seat: Likeness): void {
    if (!this.#spares || !mayUseSpare(seat) || !canLoadAhead(seat.pair)) return;
    if (rememberedProbe(this.#spares.home, seat.pair)?.fault) return;
    this.#template = seat;
    if (this.#spare?.isLoaded && !this.#spare.fits(seat)) void this.#discard();
    this.#replace();
  }

  #replace(hasWaited = false): void {
    if (!this.#spares || this.#spare || this.#preparing) return;
    inBackground(this.#makeSpare(this.#spares, hasWaited), "No spare Pi could be made", console.error);
  }

  /** Gives the seat that the spare is to be like, if its Pi has passed the probe. */
  async #prepare(home: string, hasWaited: boolean): Promise<Likeness | undefined> {
    const { signal } = this.#closed;
    if (!hasWaited) await untilQuiet(signal);
    while (this.#template && !signal.aborted) {
      const template = this.#template;
      const { fault } = rememberedProbe(home, template.pair) ?? (await probeSpare(home, template, signal));
      if (!fault) return template;
      if (this.#template === template) this.#template = undefined;
    }
    return undefined;
  }

  async #makeSpare({ home, pipes }: Spares, hasWaited: boolean): Promise<void> {
    const template = await (this.#preparing = this.#prepare(home, hasWaited)).finally(
      () => (this.#preparing = undefined),
    );
    if (!template || this.#closed.signal.aborted) return;
    const likeness = { pair: template.pair, env: spareEnv(template.env, this.#read) };
    if (isDeepStrictEqual(likeness, this.#useless)) return;
    const spare = (this.#spare = new Spare(likeness, pipes));
    const loaded = await spare.loading;
    // The next start tries again.
    if (!loaded) return this.#spare === spare ? this.#discard() : undefined;
    this.#read = [...new Set([...this.#read, ...loaded.read])];
    if (spare.fits(template)) {
      spare.accept();
      await spare.ended;
    } else this.#useless = likeness;
    if (this.#spare !== spare) return;
    void this.#discard();
    // The first spare only shows which variables matter, and the one that has them follows at once.
    this.#replace(this.#useless === likeness);
  }

  async #discard(): Promise<void> {
    const spare = this.#spare;
    this.#spare = undefined;
    await spare?.discard();
  }
}
