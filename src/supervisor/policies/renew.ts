import type { Home } from "../../config/home.ts";
import { jobsHaveEnded } from "./jobs.ts";
import type { Policy } from "./policy.ts";
import { whenIdle } from "./when-idle.ts";

/** Gives a seat that was taken over the extension of this daemon, once a new Pi would interrupt nothing. */
export function renewOutdated(home: Home): Policy {
  return whenIdle(
    ({ isOutdated }) => (isOutdated ? 1 : 0),
    async (seat, signal) => {
      if (await jobsHaveEnded(home, seat, signal))
        await seat.send({ type: "renew", reason: "cotal-pi has been upgraded." });
    },
  );
}
