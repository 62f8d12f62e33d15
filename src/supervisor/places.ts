import { totalmem } from "node:os";

// Half of the memory is left to the machine, and a Pi with its tools is taken to need this much.
const BYTES_PER_SEAT = 128 * 1024 * 1024;
const FEWEST_PLACES = 2;

/** How many seats with `sleep-after` may be awake, of all those whose team does not say. */
export function placesOfHome(bytes: number = Math.min(totalmem(), process.constrainedMemory() || Infinity)): number {
  return Math.max(Math.floor(bytes / 2 / BYTES_PER_SEAT), FEWEST_PLACES);
}

/** What a seat that has a Pi is doing with its place. A `pinned` one is idle, and has a background job. */
export type Use = "busy" | "idle" | "leaving" | "pinned";

export interface Moves<Seat> {
  admit: Seat[];
  /** Idle seats that are to go to sleep. */
  dismiss: Seat[];
  /** Seats wait, and no place will come free unless a job ends or mail comes. */
  isStuck: boolean;
}

/** `waiting` is in the order in which the seats are to have their turns. */
export function movesFor<Seat>(places: number, awake: ReadonlyMap<Seat, Use>, waiting: readonly Seat[]): Moves<Seat> {
  const using = (use: Use): Seat[] => [...awake].flatMap(([seat, its]) => (its === use ? [seat] : []));
  const admit = waiting.slice(0, Math.max(places - awake.size, 0));
  const lacking = awake.size + waiting.length - places - using("leaving").length;
  return {
    admit,
    dismiss: using("idle").slice(0, Math.max(lacking, 0)),
    isStuck: waiting.length > 0 && admit.length === 0 && using("pinned").length === awake.size,
  };
}
