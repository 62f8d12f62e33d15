import type { SeatEvent } from "../../api/events.ts";
import { pause } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import { isAlive } from "../../process/table.ts";
import { findJobs, markFor } from "../../process/tree.ts";
import type { Seat, SeatView } from "../../seat/seat.ts";
import { seatPaths } from "../../seat/store.ts";
import { logFailure } from "../log.ts";

/** Hears every event of every seat as it happens, and acts only by sending commands. */
export type Policy = (event: SeatEvent, seat: Seat) => void;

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

// The system does not announce the end of a process that is not our child.
const JOB_CHECK_MS = 500;

/** Waits until an idle seat has no background job, which ending its Pi would end too. False if `signal` came first. */
export async function jobsHaveEnded(home: Home, seat: Seat, signal: AbortSignal): Promise<boolean> {
  // A job may have started another before it ended, so only then are all processes looked at again.
  for (let jobs = await jobsOf(home, seat); jobs.length > 0 && !signal.aborted; jobs = await jobsOf(home, seat))
    while (!signal.aborted && jobs.some(isAlive)) await pause(JOB_CHECK_MS, signal);
  return !signal.aborted;
}

export async function jobsOf(home: Home, seat: Seat): Promise<number[]> {
  const { pid } = seat.status().shown;
  return pid ? findJobs(markFor(seatPaths(home, seat.id).folder), pid) : [];
}
