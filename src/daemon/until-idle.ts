import type { Limits } from "../api/seat-options.ts";
import type { SeatStatus } from "../api/status.ts";
import type { TaskRecord } from "../api/task.ts";
import { pause, runningTime } from "../base/time.ts";
import type { Seat } from "../seat/seat.ts";
import { outlookOf, type Worker } from "../tasks/outlook.ts";
import { readTasks } from "../tasks/queries.ts";
import type { Supervisor } from "./supervisor.ts";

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

// Mail between two seats is briefly invisible to both, so a team counts as idle only after this long.
const QUIET_MS = 1000;

/** Resolves once nothing more can happen to a supervisor's seats without a person, or `signal` aborts. */
export async function untilIdle(supervisor: Supervisor, signal: AbortSignal): Promise<void> {
  const waitingSince = new Map<Seat, number>();
  let wasQuiet = false;
  const stopListening = supervisor.listen(({ type }, seat) => {
    if (type === "mail.shown" || type === "mail.read") wasQuiet = false;
    if (type === "turn.reply" || type === "tool.started") waitingSince.delete(seat);
  });
  const look = (): boolean => {
    const seats = supervisor.seats().map((seat) => {
      const { shown, record } = seat.status();
      const { limits, mesh } = record.settings.spec;
      if (shown.state === "waiting" && !waitingSince.has(seat)) waitingSince.set(seat, runningTime());
      const forMs = runningTime() - (waitingSince.get(seat) ?? Infinity);
      return { seat: shown, forMs, limits, isOnLocalMesh: mesh.kind === "local" };
    });
    if (canGoOn(seats, [])) return false;
    const open = readTasks(supervisor.home, (store) => store.openSamples());
    return !canGoOn(seats, open ?? []);
  };
  try {
    for (; !signal.aborted; await pause(QUIET_MS, signal)) {
      const isQuiet = look();
      if (isQuiet && wasQuiet) return;
      wasQuiet = isQuiet;
    }
  } finally {
    stopListening();
  }
}
