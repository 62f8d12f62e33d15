import { unwatchFile, watchFile } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { startTimer, type Timer, untilDoneOrAborted } from "../base/time.ts";
import { type Hold, type Ledger, type LedgerEvent, needsCredentials } from "./ledger/state.ts";

const POLL_MS = 1000;

/** Polls Pi's `auth.json`, which may be missing, replaced or a link, until the returned function is called. */
function watchCredentials(changed: () => void): () => void {
  // As `piAgentFolder` finds it. Importing that would load the schemas of our settings into every Pi.
  const folder = process.env.PI_CODING_AGENT_DIR?.replace(/^~(?=\/|$)/, homedir()) || join(homedir(), ".pi", "agent");
  const path = join(folder, "auth.json");
  // A missing file is reported once at the start, as if it had changed.
  const listener = ({ mtimeMs }: { mtimeMs: number }): void => (mtimeMs > 0 ? changed() : undefined);
  watchFile(path, { interval: POLL_MS, persistent: false }, listener);
  return () => unwatchFile(path, listener);
}

/** Pi 0.79 reads `auth.json` only at its start. Newer Pis notice a change, and have no `authStorage`. */
export function reloadCredentials({ modelRegistry }: ExtensionContext): void {
  (modelRegistry as { authStorage?: { reload: () => void } }).authStorage?.reload();
}

// A timer cannot span a month, and does not count the time that a laptop sleeps.
const HOLD_CHECK_MS = 60_000;

/** Everything that the ledger waits for outside Pi: its timers, the end of a hold, and a mended login. */
export class Waits {
  dispatchTimeoutMs = 0;
  readonly #dispatch: (event: LedgerEvent) => void;
  #watchdog: Timer | undefined;
  #retry: { timer: NodeJS.Timeout; at: number } | undefined;
  #hold: { timer: NodeJS.Timeout; of: Hold } | undefined;
  #endHold: (() => void) | undefined;
  #unwatch: (() => void) | undefined;

  constructor(dispatch: (event: LedgerEvent) => void) {
    this.#dispatch = dispatch;
  }

  get retryAt(): number | undefined {
    return this.#retry?.at;
  }

  follow({ run, compacting, trouble, hold }: Ledger): void {
    // Pi may compact before it starts the turn, and that takes as long as it takes.
    if (run !== "dispatched" || compacting) {
      this.#watchdog?.cancel();
      this.#watchdog = undefined;
    } else if (this.dispatchTimeoutMs > 0) {
      this.#watchdog ??= startTimer(this.dispatchTimeoutMs, () => this.#dispatch({ type: "watchdog" }));
    }
    if (trouble?.retryInMs) {
      this.#retry ??= {
        timer: setTimeout(() => this.#dispatch({ type: "retryDue" }), trouble.retryInMs),
        at: Date.now() + trouble.retryInMs,
      };
    } else {
      clearTimeout(this.#retry?.timer);
      this.#retry = undefined;
    }
    if (needsCredentials(trouble)) this.#unwatch ??= watchCredentials(() => this.#dispatch({ type: "retryDue" }));
    else {
      this.#unwatch?.();
      this.#unwatch = undefined;
    }
    if (hold !== this.#hold?.of) this.#time(hold);
  }

  /** Returns at once unless there is a hold, and else when it ends or the run is aborted. */
  async waitOutHold(signal: AbortSignal | undefined): Promise<void> {
    if (!this.#hold || signal?.aborted) return;
    const { promise: ended, resolve } = Promise.withResolvers<void>();
    this.#endHold = resolve;
    this.#dispatch({ type: "requestWaits", waiting: true });
    await untilDoneOrAborted(ended, signal);
    this.#dispatch({ type: "requestWaits", waiting: false });
  }

  /** A request that waits for a hold is not let go, because 0.79 lets a turn run on while it shuts down. */
  stop(): void {
    this.#watchdog?.cancel();
    clearTimeout(this.#retry?.timer);
    clearTimeout(this.#hold?.timer);
    this.#unwatch?.();
  }

  #time(hold: Hold | undefined): void {
    clearTimeout(this.#hold?.timer);
    this.#hold = undefined;
    if (!hold) return this.#endHold?.();
    const check = (): void => (Date.now() < hold.until ? this.#time(hold) : this.#dispatch({ type: "holdOver" }));
    this.#hold = { of: hold, timer: setTimeout(check, Math.min(Math.max(hold.until - Date.now(), 0), HOLD_CHECK_MS)) };
  }
}
