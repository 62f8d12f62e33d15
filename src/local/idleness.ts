import type { Limits } from "../api/limits.ts";
import type { SeatStatus } from "../api/status.ts";
import type { TaskRecord } from "../api/task.ts";

export interface Observed {
  seat: Pick<SeatStatus, "id" | "principal" | "role" | "state" | "needsPerson" | "connected" | "dialog">;
  /** For how long it has been in that state. */
  forMs: number;
  limits: Pick<Limits, "retry-delay">;
  isOnLocalMesh: boolean;
}

type Open = Pick<TaskRecord, "state" | "to" | "holder" | "awaitsCheck">;

// A network that is away for a moment looks the same as one that needs a person. By default this is a minute.
const RETRY_DELAYS_OF_PATIENCE = 30;

export function patienceOf(limits: Observed["limits"]): number {
  return limits["retry-delay"] * RETRY_DELAYS_OF_PATIENCE;
}

/** Whether anything can still happen without a person, as far as one look can tell. */
export function canGoOn(seats: readonly Observed[], open: readonly Open[]): boolean {
  const ready = seats.map(({ seat }) => seat).filter(({ state }) => state === "idle" || state === "asleep");
  const isFor = ({ to }: Open, { principal, role }: Observed["seat"]): boolean =>
    to.id === principal || to.id === `@${role}`;
  const moves = (task: Open): boolean => {
    if (task.holder) return task.awaitsCheck && ready.some(({ id }) => id === task.holder?.seatId);
    if (task.state === "asking") return false;
    if (ready.some((seat) => isFor(task, seat))) return true;
    // On a shared mesh, somebody else's peer may do it.
    return seats.some(({ isOnLocalMesh }) => !isOnLocalMesh) && !seats.some(({ seat }) => isFor(task, seat));
  };
  return seats.some(isBusy) || open.some(moves);
}

function isBusy({ seat, forMs, limits }: Observed): boolean {
  switch (seat.state) {
    case "starting":
    case "working":
    case "backoff":
      return true;
    case "waiting":
      return seat.dialog ? seat.dialog.expiresAt !== null : !seat.needsPerson || forMs < patienceOf(limits);
    case "idle":
    case "asleep":
      return !seat.connected;
    case "stopped":
    case "retired":
      return false;
  }
}
