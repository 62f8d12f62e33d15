import { cpus } from "node:os";
import { pause } from "../base/time.ts";

const WINDOW_MS = 300;
// A machine that is busy all night would otherwise never count as quiet.
const MAX_WINDOWS = 100;

/** Resolves once the processors have been at least half idle for a moment, or after half a minute in any case. */
export async function untilQuiet(signal: AbortSignal): Promise<void> {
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
