import type { SeatStatus } from "./status.ts";

/** Whether its team's `budget` or `until` has stopped it, and that needs a person. */
export function isInTeamStop({ state, reasonCode, needsPerson }: SeatStatus): boolean {
  return needsPerson && state === "stopped" && (reasonCode === "budget" || reasonCode === "deadline");
}

/** A limit that stops a whole team is worth one note, so its seats are one group. Any other seat is a group of its own. */
export function groupTeamStops(seats: readonly SeatStatus[]): { first: SeatStatus; more: number }[] {
  const groups = Map.groupBy(seats, (seat, index) =>
    isInTeamStop(seat) && seat.setAside.length === 0 ? JSON.stringify([seat.team, seat.reasonCode]) : index,
  );
  return [...groups.values()].flatMap(([first, ...others]) => (first ? { first, more: others.length } : []));
}

/** A warning that many seats share, such as one about their Pi, is worth one note. */
export function groupWarnings(seats: readonly SeatStatus[]): { first: SeatStatus; more: number; text: string }[] {
  const all = seats.flatMap((seat) => [...new Set(seat.warnings)].map((text) => ({ first: seat, text })));
  const groups = Map.groupBy(all, ({ text }) => text);
  return [...groups.values()].flatMap(([one, ...others]) => (one ? { ...one, more: others.length } : []));
}
