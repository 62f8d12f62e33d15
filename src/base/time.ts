/**
 * Timeouts count running time: a suspended laptop, a paused virtual machine or a stopped process uses up none of them.
 * No clock of the system leaves all three out, so a tick shows them: when it comes late, we did not run.
 * A time of day is no timeout, and has to be compared with `Date.now()`.
 */

export interface Timer {
  cancel: () => void;
  /** Lets the process exit while this waits. */
  unref: () => Timer;
  leftMs: () => number;
}

const TICK_MS = 1000;
const LONGEST_GAP_MS = TICK_MS + 500;
// A gap still counts a little, so that timeouts end even on a machine where every tick is late.
const GAP_COUNTS_MS = 100;
const LONGEST_NATIVE_MS = 2 ** 31 - 1;

let waiting = 0;
let ticker: NodeJS.Timeout | undefined;
let lastReading = 0;
let pausedMs = 0;

/** Milliseconds, like `performance.now()`, without the pauses that happened while any timer was waiting. */
export function runningTime(): number {
  const now = performance.now();
  if (ticker && now - lastReading > LONGEST_GAP_MS) pausedMs += now - lastReading - GAP_COUNTS_MS;
  lastReading = now;
  return now - pausedMs;
}

/** `setTimeout` in running time, for a wait of any length. */
export function startTimer(ms: number, onTime?: () => void): Timer {
  const dueAt = runningTime() + ms;
  let native: NodeJS.Timeout | undefined;
  const timer: Timer = {
    cancel: () => {
      if (!native) return;
      clearTimeout(native);
      native = undefined;
      if (--waiting > 0) return;
      runningTime();
      clearInterval(ticker);
      ticker = undefined;
    },
    unref: () => (native?.unref(), timer),
    leftMs: () => Math.max(dueAt - runningTime(), 0),
  };
  const arm = (leftMs: number): void => {
    const holdsProcess = native?.hasRef() ?? true;
    native = setTimeout(ring, Math.min(Math.ceil(leftMs), LONGEST_NATIVE_MS));
    if (!holdsProcess) native.unref();
  };
  const ring = (): void => {
    const leftMs = timer.leftMs();
    if (leftMs > 0) return arm(leftMs);
    timer.cancel();
    onTime?.();
  };
  waiting++;
  ticker ??= setInterval(runningTime, TICK_MS).unref();
  arm(timer.leftMs());
  return timer;
}

/** `AbortSignal.timeout` in running time. It does not keep the process alive. */
export function timeLimit(ms: number): AbortSignal {
  const limit = new AbortController();
  startTimer(ms, () => limit.abort(new DOMException("The time ran out.", "TimeoutError"))).unref();
  return limit.signal;
}

/** Sleeps, but returns early on abort. The caller checks the signal. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const end = (): void => {
      timer.cancel();
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = startTimer(ms, end);
    signal?.addEventListener("abort", end);
  });
}

/** Waits for the work, but returns early on abort. The work itself goes on. */
export async function untilDoneOrAborted(work: Promise<unknown>, signal: AbortSignal | undefined): Promise<void> {
  const { promise: aborted, resolve } = Promise.withResolvers<unknown>();
  if (signal?.aborted) resolve(undefined);
  signal?.addEventListener("abort", resolve);
  try {
    await Promise.race([work, aborted]);
  } finally {
    signal?.removeEventListener("abort", resolve);
  }
}

/** The work's result, or `undefined` once `ms` have passed. The work itself goes on. */
export async function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  const timeUp = Promise.withResolvers<undefined>();
  const timer = startTimer(ms, () => timeUp.resolve(undefined));
  try {
    return await Promise.race([work, timeUp.promise]);
  } finally {
    timer.cancel();
  }
}

/** For repeatable work whose timeouts are a library's own: a failure across a pause earns it another try. */
export async function despitePauses<T>(work: () => Promise<T>): Promise<T> {
  const keepTicking = startTimer(Infinity).unref();
  try {
    for (let tries = 1; ; tries++) {
      const before = pausedMs;
      try {
        return await work();
      } catch (error) {
        runningTime();
        if (pausedMs === before || tries === 3) throw error;
      }
    }
  } finally {
    keepTicking.cancel();
  }
}

export function doubling(firstMs: number, attempt: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** Math.min(attempt, 30), Math.max(firstMs, maxMs));
}

export function iso(time: number): string {
  return new Date(time).toISOString();
}
