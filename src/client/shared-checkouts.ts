import { isActive, wantedSettings } from "../api/seat-record.ts";
import type { SeatOutcome } from "../api/status.ts";
import type { Home } from "../config/home.ts";
import { readSeats, seatIds } from "../seat/store.ts";
import { sharingWarnings } from "../worktree/sharing.ts";

/** What `up` warns of. A seat outside the team can share a checkout with it too. `status` names damaged records. */
export function sharedCheckouts(home: Home, outcomes: readonly SeatOutcome[]): string[] {
  const active = readSeats(home, seatIds(home), () => undefined).filter(isActive);
  return sharingWarnings(
    active.map((record) => wantedSettings(record).spec),
    new Set(outcomes.map(({ name }) => name)),
  );
}
