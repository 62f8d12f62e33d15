import { availableParallelism } from "node:os";
import pLimit from "p-limit";
import { within } from "../base/time.ts";

// A Pi that is waiting, and not computing, must not keep the others from starting.
const SLOT_MS = 3000;
const slots = pLimit(availableParallelism());

/** Starting more Pis at once than there are cores only makes every one of them late. */
export function inStartQueue<T>(start: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => void slots(() => within(SLOT_MS, start().then(resolve, reject))));
}
