import type { SeatStatus } from "../api/status.ts";
import { groupTeamStops } from "../api/team-stop.ts";

/** One seat stands for all that its team's limit has stopped. The others are left only with their warnings. */
export function namedOnce(seats: readonly SeatStatus[]): SeatStatus[] {
  const groups = groupTeamStops(seats);
  const shown = new Set(groups.map(({ first }) => first));
  const warned = seats.filter((seat) => !shown.has(seat) && seat.warnings.length > 0);
  return [
    ...groups.map(({ first, more }) => (more > 0 ? { ...first, name: `${first.name} and ${more} more` } : first)),
    ...warned.map((seat) => ({ ...seat, needsPerson: false })),
  ];
}
