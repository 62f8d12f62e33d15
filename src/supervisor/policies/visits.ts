import { pause } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import type { Seat } from "../../seat/seat.ts";
import { seatPaths } from "../../seat/store.ts";
import { hasVisitor } from "../../seat/visit.ts";
import { logFailure } from "./policy.ts";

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
