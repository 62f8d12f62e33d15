import type { Home } from "../../config/home.ts";
import { jobsHaveEnded } from "./jobs.ts";
import type { Policy } from "./policy.ts";
import { whenIdle } from "./when-idle.ts";

/** Puts a seat to sleep once it has been idle for `sleep-after`, and its background jobs have ended. */
export function sleepWhenIdle(home: Home): Policy {
  return whenIdle(
    ({ record }) => record.settings.spec.limits["sleep-after"],
    async (seat, signal) => {
      if (await jobsHaveEnded(home, seat, signal)) await seat.send({ type: "sleep" });
    },
  );
}
