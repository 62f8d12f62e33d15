import { setTimeout as sleep } from "node:timers/promises";

/** Polls until the probe yields something truthy, and returns that. */
export async function until<T>(
  probe: () => T | Promise<T>,
  what: string | (() => string) = String(probe),
  timeoutMs = Number(process.env.TEST_PATIENCE_MS ?? 60_000),
) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(20)) {
    const value = await probe();
    if (value) return value as Exclude<NonNullable<T>, false>;
  }
  throw new Error(`Timed out waiting for ${typeof what === "string" ? what : what()}`);
}

export function occurrences(text: string, part: string) {
  return text.split(part).length - 1;
}
