import { needsSupervisor } from "../api/seat-record.ts";
import type { HomeStatus } from "../api/status.ts";
import type { Home } from "../config/home.ts";
import { unsettledImports } from "../move/scratch.ts";
import { statusOf } from "../seat/status.ts";
import { readSeats, seatIds } from "../seat/store.ts";

export { readSeat, requireSeat, requireSeatId, seatIds } from "../seat/store.ts";

/** What the records say while no daemon runs. */
export function storedStatus(home: Home, ids: string[] = seatIds(home)): Pick<HomeStatus, "seats" | "problems"> {
  const problems: string[] = [];
  const records = readSeats(home, ids, (problem) => problems.push(problem));
  return { seats: records.map((record) => statusOf(home, record)), problems };
}

/** Whether a seat has a wish that none of the running foreground processes will see to. `status` names damaged records. */
export function needsDaemon(home: Home, foregroundProcesses: number): boolean {
  if (unsettledImports(home).length > 0) return true;
  const waiting = readSeats(home, seatIds(home), () => undefined).filter(needsSupervisor);
  return waiting.some(({ foreground }) => !foreground) || waiting.length > foregroundProcesses;
}
