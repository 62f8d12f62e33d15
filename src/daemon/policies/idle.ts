import { pause } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import type { Seat } from "../../seat/seat.ts";
import { seatPaths } from "../../seat/store.ts";
import { hasVisitor } from "../../seat/visit.ts";
import { logFailure } from "../log.ts";
import { jobsHaveEnded, type Policy, whenIdle } from "./policy.ts";

/** Puts a seat to sleep once it has been idle for `sleep-after`, and its background jobs have ended. */
export function sleepWhenIdle(home: Home): Policy {
  return whenIdle(
    ({ record }) => record.settings.spec.limits["sleep-after"],
    async (seat, signal) => {
      if (await jobsHaveEnded(home, seat, signal)) await seat.send({ type: "sleep" });
    },
  );
}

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

const FORGIVE_AFTER_MS = 600_000;

/** Crashes that were followed by ten quiet minutes are no crash loop. */
export function forgiveCrashes(): Policy {
  return whenIdle(
    ({ record }) => (record.crashesInRow > 0 ? FORGIVE_AFTER_MS : 0),
    (seat) => seat.send({ type: "forgiveCrashes" }),
  );
}

// Nothing announces that a lock has died with its process.
const LOOK_MS = 300;

/** Resumes a seat that was paused for `attach --tui`, once that command is gone, however it went. */
export function resumeAfterVisit(home: Home, seat: Seat): void {
  const isPausedForIt = (): boolean => seat.status().record.wish.by === "visit";
  const follow = async (): Promise<void> => {
    while (isPausedForIt() && hasVisitor(seatPaths(home, seat.id))) await pause(LOOK_MS);
    if (isPausedForIt()) await seat.send({ type: "resume", by: "person" });
  };
  if (isPausedForIt()) follow().catch(logFailure);
}
