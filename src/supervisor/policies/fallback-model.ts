import { hasOpenWish, isActive, type Settings } from "../../api/seat-record.ts";
import { hasCode } from "../../base/errors.ts";
import { startTimer, type Timer } from "../../base/time.ts";
import type { Seat } from "../../seat/seat.ts";
import { judgeOutage, type Outage } from "./outage.ts";
import { logFailure, type Policy } from "./policy.ts";

interface Watched {
  outage?: Outage;
  /** A move that Pi could not start with is not tried again before this. */
  notBefore: number;
  timer?: Timer;
}

const AFTER_FAILED_MOVE_MS = 300_000;
// A timer does not count the time that a laptop sleeps, so the clock is read again this often.
const CLOCK_CHECK_MS = 60_000;

/** Moves a seat to its `fallback-model` during an outage or a spent quota, and back afterwards. */
export function useFallbackModel(): Policy {
  const seats = new WeakMap<Seat, Watched>();
  return (event, seat) => {
    const { spec, fallback } = seat.status().record.settings;
    if (spec.fallbackModel === undefined) return;
    const watched = seats.get(seat) ?? { notBefore: 0 };
    seats.set(seat, watched);
    const { outage, move } = fallback ? {} : judgeOutage(watched.outage, event, spec.limits["retry-delay"], Date.now());
    watched.outage = outage;
    if (move) moveTo(move, seat, watched);
    else if (event.type.startsWith("seat.")) returnWhenDue(seat, watched);
  };
}

function returnWhenDue(seat: Seat, watched: Watched): void {
  watched.timer?.cancel();
  const { record, isAtRest } = seat.status();
  // The end of an open wish is an event, which leads here again.
  if (!record.settings.fallback || isAtRest || hasOpenWish(record)) return;
  const leftMs = Math.max(record.settings.fallback.until, watched.notBefore) - Date.now();
  if (leftMs <= 0) return moveTo(undefined, seat, watched);
  watched.timer = startTimer(Math.min(leftMs, CLOCK_CHECK_MS), () => returnWhenDue(seat, watched)).unref();
}

function moveTo(fallback: Settings["fallback"], seat: Seat, watched: Watched): void {
  const { record } = seat.status();
  if (!isActive(record) || hasOpenWish(record) || Date.now() < watched.notBefore) return;
  // Set beforehand, because the events of a failed move come before its answer.
  watched.notBefore = Date.now() + AFTER_FAILED_MOVE_MS;
  const moved = (): void => {
    watched.notBefore = 0;
    returnWhenDue(seat, watched);
  };
  // The seat itself warns of a model that Pi cannot start with.
  const failed = (error: unknown): void => (hasCode(error, "model_unavailable") ? undefined : logFailure(error));
  seat.send({ type: "moveModel", fallback }).then(moved, failed);
}
