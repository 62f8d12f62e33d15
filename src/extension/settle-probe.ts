import { startTimer, type Timer } from "../base/time.ts";
import type { RunHint } from "../mail/port.ts";

// Pi decides on compaction and queued messages right after `agent_end`, without waiting on anything slow.
const GRACE_MS = 15;
// Longer than Pi's longest default retry back-off, which is 8 s.
const RETRY_GUESS_MS = 20_000;
const COMPACTION_GUESS_MS = 300_000;
const RECHECK_MS = 50;
const VANISH_CHECK_MS = 1000;

interface ProbeOwner {
  /** What Pi itself reports. On 0.79 it is also true during a retry back-off and during compaction. */
  isIdle: () => boolean;
  /** A daemon's hints tell when a compaction is over, so its end need not be guessed. */
  getsHints: boolean;
  settled: () => void;
  compactionOver: () => void;
}

/**
 * Everything that differs between Pi versions. Newer Pis fire `agent_settled` and `session_compact_failed`, which
 * pre-empt this probe. For 0.79 it infers both: from the daemon's hints, or else from a long enough silence.
 */
export class SettleProbe {
  readonly #owner: ProbeOwner;
  #settleTimer: Timer | undefined;
  #compactionTimer: Timer | undefined;
  #compacting = false;
  #runMayBeOver = false;

  constructor(owner: ProbeOwner) {
    this.#owner = owner;
  }

  /** On 0.79 a manual compaction makes a running turn vanish without `agent_end`. If it then fails, no event follows. */
  runStarted(): void {
    this.stop();
    this.#checkIn(VANISH_CHECK_MS, VANISH_CHECK_MS);
  }

  runEnded(failed: boolean): void {
    this.#runMayBeOver = true;
    this.#checkIn(failed ? RETRY_GUESS_MS : GRACE_MS);
  }

  compactionStarted(): void {
    this.stop();
    this.#compacting = true;
    if (!this.#owner.getsHints) this.#guessCompactionEnd();
  }

  compactionEnded(): void {
    this.stop();
    this.runEnded(false);
  }

  hint(hint: RunHint): void {
    if (hint === "compaction-ended") this.#owner.compactionOver();
    else if (hint === "some-were-lost") this.#guessCompactionEnd();
    else if (!this.#runMayBeOver || this.#compacting) return;
    else if (hint === "will-retry") this.#settleTimer?.cancel();
    else this.#checkIn(GRACE_MS);
  }

  stop(): void {
    this.#settleTimer?.cancel();
    this.#compactionTimer?.cancel();
    this.#compacting = false;
    this.#runMayBeOver = false;
  }

  #guessCompactionEnd(): void {
    this.#compactionTimer?.cancel();
    if (!this.#compacting) return;
    this.#compactionTimer = startTimer(COMPACTION_GUESS_MS, () =>
      this.#owner.isIdle() ? this.#owner.compactionOver() : this.#guessCompactionEnd(),
    ).unref();
  }

  #checkIn(ms: number, thenEveryMs = RECHECK_MS): void {
    this.#settleTimer?.cancel();
    this.#settleTimer = startTimer(ms, () =>
      this.#owner.isIdle() ? this.#owner.settled() : this.#checkIn(thenEveryMs, thenEveryMs),
    );
  }
}
