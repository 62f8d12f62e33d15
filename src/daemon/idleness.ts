import type { Limits } from "../api/seat-options.ts";
import type { SeatStatus } from "../api/status.ts";
import type { TaskRecord } from "../api/task.ts";
import { outlookOf, type Worker } from "../tasks/outlook.ts";

export interface Observed {
  seat: Worker & Pick<SeatStatus, "needsPerson" | "connected" | "dialog">;
  /** For how long it has been in that state. */
  forMs: number;
  limits: Pick<Limits, "retry-delay">;
  isOnLocalMesh: boolean;
}

// A network that is away for a moment looks the same as one that needs a person. By default this is a minute.
const RETRY_DELAYS_OF_PATIENCE = 30;

export function patienceOf(limits: Observed["limits"]): number {
  return limits["retry-delay"] * RETRY_DELAYS_OF_PATIENCE;
}

/** Whether anything can still happen without a person, as far as one look can tell. */
export function canGoOn(seats: readonly Observed[], open: readonly TaskRecord[]): boolean {
  const workers = seats.map(({ seat }) => seat);
  const moves = (task: TaskRecord): boolean => {
    const outlook = outlookOf(task, workers);
    if (outlook.kind === "due") return outlook.seats.some(({ state }) => state === "idle" || state === "asleep");
    // On a shared mesh, somebody else's peer may do it.
    return outlook.kind === "noSeat" && seats.some(({ isOnLocalMesh }) => !isOnLocalMesh);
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
