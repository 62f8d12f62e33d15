import { describe } from "../base/errors.ts";

export type Shortage = "descriptors" | "memory" | "processes";

// What the system, the loader, a wrapper's shell, libuv, V8 and Node say. A stack frame may be all that is left of an abort.
const SIGNS: [Shortage, RegExp][] = [
  [
    "descriptors",
    /out of descriptors|\bE[MN]FILE\b|too many open files|shared object file: Error 2[34]\b|uv_loop_init|tracing::Agent::Agent|DelayedTaskScheduler::(?:Run|Start\(\)::\{lambda)/i,
  ],
  [
    "memory",
    /is out of memory|\bENOMEM\b|cannot allocate memory|Fatal process (?:out of memory|OOM)|process out of memory\b|base::FatalOOM|std::bad_alloc|failed to map segment|Array buffer allocation failed|InitializeBundledRootCertificates/i,
  ],
  [
    "processes",
    /out of processes|\bspawn\b.*\bEAGAIN\b|(?:fork|thread|retry): resource temporarily unavailable|\bcan(?:no|')t fork|uv_thread_create|pthread_create|WorkerThreadsTaskRunner::WorkerThreadsTaskRunner/i,
  ],
];

/**
 * What the machine has run out of, if that is why Pi did not start. `failure` is the error or the sentence on how Pi
 * ended. Ask only of a start: later, stderr may quote a provider or a tool.
 */
export function findShortage(failure: unknown, stderr = ""): Shortage | undefined {
  const text = `${withCauses(failure)}\n${stderr}`;
  // That is Node's own limit, and waiting does not raise it.
  if (/JavaScript heap out of memory/.test(text)) return undefined;
  const named = SIGNS.find(([, sign]) => sign.test(text))?.[0];
  // libuv aborts without a word when it cannot start its threads. Node's other aborts print a stack.
  return named ?? (/\bSIGABRT\b/.test(text) && !/stack trace|^ *\d+: 0x/m.test(stderr) ? "processes" : undefined);
}

export function unlessShortage(error: unknown): undefined {
  if (!findShortage(error)) throw error;
}

/** For errors of this machine only. A provider's disk can be full too. */
export function isStorageError(message: string): boolean {
  return /\b(ENOSPC|EDQUOT|EFBIG|EROFS)\b/.test(message);
}

function withCauses(failure: unknown): string {
  const cause = failure instanceof Error ? failure.cause : undefined;
  return cause === undefined ? describe(failure) : `${describe(failure)}\n${withCauses(cause)}`;
}
