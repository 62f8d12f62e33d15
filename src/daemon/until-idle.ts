import { pause, runningTime } from "../base/time.ts";
import type { Seat } from "../seat/seat.ts";
import type { Supervisor } from "../supervisor/supervisor.ts";
import { readTasks } from "../tasks/queries.ts";
import { canGoOn } from "./idleness.ts";

// Mail that one seat has just sent is not yet the next one's work, so it takes this long a quiet to be sure.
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
