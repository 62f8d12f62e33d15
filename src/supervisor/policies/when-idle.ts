import { pause } from "../../base/time.ts";
import type { Seat, SeatView } from "../../seat/seat.ts";
import { logFailure, type Policy } from "./policy.ts";

const MAY_CHANGE_IDLENESS = ["seat.state", "seat.settings", "mail.shown", "mail.read"];

/**
 * A policy that acts once a seat has been idle for a time. `patience` gives that time, or 0 for never. `act` is told by
 * its signal when the seat is idle no more.
 */
export function whenIdle(
  patience: (view: SeatView) => number,
  act: (seat: Seat, signal: AbortSignal) => Promise<void>,
): Policy {
  const waits = new WeakMap<Seat, { ms: number; over: AbortController }>();
  return ({ type }, seat) => {
    if (!MAY_CHANGE_IDLENESS.includes(type)) return;
    const view = seat.status();
    const ms = view.isIdle ? patience(view) : 0;
    if (ms === (waits.get(seat)?.ms ?? 0)) return;
    waits.get(seat)?.over.abort();
    if (ms === 0) return void waits.delete(seat);
    const over = new AbortController();
    waits.set(seat, { ms, over });
    pause(ms, over.signal)
      .then(() => (over.signal.aborted ? undefined : act(seat, over.signal)))
      .catch(logFailure);
  };
}
