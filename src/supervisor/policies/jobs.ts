import { pause } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import { findJobs } from "../../pi/jobs.ts";
import { isAlive, markFor } from "../../pi/process-tree.ts";
import type { Seat } from "../../seat/seat.ts";
import { seatPaths } from "../../seat/store.ts";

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
