import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { describe, inBackground } from "../base/errors.ts";
import { type PiHandle, type PiLaunch, spawnPi } from "./handle.ts";
import { fileStart, type Pair } from "./install.ts";
import { makePipes } from "./pipes.ts";
import { brand, SEAT_MARKER } from "./process-tree.ts";
import { untilQuiet } from "./quiet.ts";
import { Spare } from "./spare.ts";
import { type Likeness, mayUseSpare, spareEnv } from "./spare-fit.ts";

const NODE_SCRIPT = "#!/usr/bin/env node\n";

/** Starts Pis: from its one spare where that comes to the same, and cold otherwise. */
export class PiStarter {
  readonly #spares: { pipes?: string } | undefined;
  readonly #closed = new AbortController();
  /** The seat that the next spare is to be like. */
  #model: Likeness | undefined;
  #spare: Spare | undefined;
  #isWaitingForQuiet = false;
  /** The variables that spares have read while they loaded. */
  #read: string[] = [];
  /** What the last spare that was of no use had been given, so that its like is not made again and again. */
  #useless: Likeness | undefined;

  /** Without `spares` it keeps none. `pipes` is the folder for a spare's named pipes, if seats have those. */
  constructor(spares?: { pipes?: string }) {
    this.#spares = process.platform === "linux" ? spares : undefined;
  }

  start(launch: PiLaunch, pair: Pair): PiHandle {
    const seat = { pair, env: launch.env };
    const warm = this.#takeSpare(seat, launch);
    this.#modelOn(seat);
    if (warm) return warm;
    if (launch.pipes) makePipes(launch.pipes);
    const cold = spawnPi(launch);
    if (cold.pid) brand(cold.pid, launch.env[SEAT_MARKER] ?? "");
    return cold;
  }

  /** Tells of a seat that may need a Pi later. It is asked only until one has been found that can use a spare. */
  expect(seat: () => Likeness | undefined): void {
    const likeness = this.#spares && !this.#model ? seat() : undefined;
    if (likeness) this.#modelOn(likeness);
  }

  async close(): Promise<void> {
    this.#closed.abort();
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

  #modelOn(seat: Likeness): void {
    if (!this.#spares || !mayUseSpare(seat) || !canLoadAhead(seat.pair.pi.real)) return;
    this.#model = seat;
    if (this.#spare?.isLoaded && !this.#spare.fits(seat)) void this.#discard();
    this.#replace();
  }

  #replace(): void {
    if (this.#spare || this.#isWaitingForQuiet) return;
    this.#isWaitingForQuiet = true;
    inBackground(this.#makeSpare(), "No spare Pi could be made", console.error);
  }

  async #makeSpare(): Promise<void> {
    await untilQuiet(this.#closed.signal);
    this.#isWaitingForQuiet = false;
    const model = this.#model;
    if (!model || this.#closed.signal.aborted) return;
    const likeness = { pair: model.pair, env: spareEnv(model.env, this.#read) };
    if (isDeepStrictEqual(likeness, this.#useless)) return;
    const spare = (this.#spare = new Spare(likeness, this.#spares?.pipes));
    const loaded = await spare.loading;
    // The next start tries again.
    if (!loaded) return this.#spare === spare ? this.#discard() : undefined;
    this.#read = [...new Set([...this.#read, ...loaded.read])];
    if (spare.fits(model)) {
      spare.accept();
      await spare.ended;
    } else this.#useless = likeness;
    if (this.#spare !== spare) return;
    void this.#discard();
    this.#replace();
  }

  async #discard(): Promise<void> {
    const spare = this.#spare;
    this.#spare = undefined;
    await spare?.discard();
  }
}

/** A wrapper script or a compiled Pi has no modules beside it. */
function canLoadAhead(entry: string): boolean {
  return existsSync(join(dirname(entry), "index.js")) && fileStart(entry, NODE_SCRIPT.length) === NODE_SCRIPT;
}
