import { setTimeout as sleep } from "node:timers/promises";
import { within } from "../../src/base/time.ts";
import type { Move } from "../../src/demo/scripted-model.ts";
import { type WorldOptions, World } from "../support/world.ts";

// Lets the processes of one measurement go quiet before the next.
const REST_MS = 400;
// Twice the broker's redelivery, which is the longest that any rival waits.
const PATIENCE_MS = 120_000;

/** A world whose model notes when a request arrives. Nothing is polled while the clock runs. */
async function benchWorld(options: WorldOptions = {}) {
  const world = await World.create({ ...options, keepRequests: false });
  let expected: { arrived: (at: number) => void; move: Move } | undefined;
  world.script = ({ at }) => {
    const move = expected?.move ?? { say: "Done." };
    expected?.arrived(at);
    expected = undefined;
    return move;
  };
  /** Milliseconds from the act to the next provider request, which is answered with `move`. */
  const untilRequest = async (act: () => unknown, move: Move = { say: "Done." }) => {
    await sleep(REST_MS);
    const arrival = new Promise<number>((arrived) => (expected = { arrived, move }));
    const began = performance.now();
    const finished = await within(PATIENCE_MS, Promise.all([arrival, act()]));
    if (!finished) throw new Error(`No request came after ${String(act)}`);
    return (await arrival) - began;
  };
  return { world, untilRequest };
}

export type Bench = Awaited<ReturnType<typeof benchWorld>>;

export async function withBench<T>(work: (bench: Bench) => Promise<T>, options?: WorldOptions) {
  const bench = await benchWorld(options);
  return work(bench).finally(() => bench.world.close());
}
