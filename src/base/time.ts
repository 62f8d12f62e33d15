import { setTimeout as sleep } from "node:timers/promises";

/** Sleeps, but returns early on abort. The caller checks the signal. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  try {
    await sleep(ms, undefined, { signal });
  } catch (error) {
    if (!signal?.aborted) throw error;
  }
}

/** The work's result, or `undefined` once `ms` have passed. The work itself goes on. */
export async function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined;
  try {
    return await Promise.race([
      work,
      new Promise<undefined>((resolve) => (timer = setTimeout(() => resolve(undefined), ms))),
    ]);
  } finally {
    clearTimeout(timer);
  }
}

export function doubling(firstMs: number, attempt: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** Math.min(attempt, 30), Math.max(firstMs, maxMs));
}
