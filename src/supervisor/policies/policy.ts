import type { SeatEvent } from "../../api/events.ts";
import type { Seat } from "../../seat/seat.ts";

/** Hears every event of every seat as it happens, and acts only by sending commands. */
export type Policy = (event: SeatEvent, seat: Seat) => void;

/** For a command that nobody waits for. */
export function logFailure(error: unknown): void {
  console.error(new Date().toISOString(), "A policy's command failed:", error);
}
