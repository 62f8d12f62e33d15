import { pause } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import { findJobs } from "../../pi/jobs.ts";
import { isAlive, markFor } from "../../pi/process-tree.ts";
import type { Seat } from "../../seat/seat.ts";
import { seatPaths } from "../../seat/store.ts";
import type { Policy } from "./policy.ts";
import { whenIdle } from "./when-idle.ts";

// The system does not announce the end of a process that is not our child.
const JOB_CHECK_MS = 500;

/** Puts a seat to sleep once it has been idle for `sleep-after`, and its background jobs have ended. */
export function sleepWhenIdle(home: Home): Policy {
  return whenIdle(
    ({ record }) => record.settings.spec.limits["sleep-after"],
    async (seat, signal) => {
      // A job may have started another before it ended, so only then are all processes looked at again.
      for (let jobs = await jobsOf(home, seat); jobs.length > 0 && !signal.aborted; jobs = await jobsOf(home, seat))
        while (!signal.aborted && jobs.some(isAlive)) await pause(JOB_CHECK_MS, signal);
      if (!signal.aborted) await seat.send({ type: "sleep" });
    },
  );
}

async function jobsOf(home: Home, seat: Seat): Promise<number[]> {
  const { pid } = seat.status().shown;
  return pid ? findJobs(markFor(seatPaths(home, seat.id).folder), pid) : [];
}
