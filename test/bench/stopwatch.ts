import { setTimeout as sleep } from "node:timers/promises";
import { within } from "../../src/base/time.ts";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { World, type WorldOptions } from "../support/world.ts";

// Lets the processes of one measurement go quiet before the next.
const REST_MS = 400;
const PATIENCE_MS = 60_000;

/** A world whose model notes when a request arrives. Nothing is polled while the clock runs. */
async function benchWorld(options: WorldOptions = {}) {
  const world = await World.create({ spares: true, ...options, keepRequests: false });
  let expected: { arrived: (at: number) => void; move: Move } | undefined;
  world.script = ({ at }) => {
    const move = expected?.move ?? { say: "Done." };
    expected?.arrived(at);
    expected = undefined;
    return move;
  };
  /** When the act began, and when the next provider request came, which is answered with `move`. */
  const requestAfter = async (act: () => unknown, move: Move = { say: "Done." }) => {
    // A spare that is loading would slow either side.
    if (!world.env.COTAL_PI_SPARES) await world.untilSpare();
    await sleep(REST_MS);
    const arrival = new Promise<number>((arrived) => (expected = { arrived, move }));
    const began = performance.now();
    const finished = await within(PATIENCE_MS, Promise.all([arrival, act()]));
    if (!finished) throw new Error(`No request came after ${String(act)}`);
    return { began, at: await arrival };
  };
  const untilRequest = (act: () => unknown, move?: Move) => requestAfter(act, move).then(({ began, at }) => at - began);
  return { world, requestAfter, untilRequest };
}

export type Bench = Awaited<ReturnType<typeof benchWorld>>;

export async function withBench<T>(work: (bench: Bench) => Promise<T>, options?: WorldOptions) {
  const bench = await benchWorld(options);
  return work(bench).finally(() => bench.world.close());
}
