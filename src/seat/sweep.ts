import type { SeatEvent } from "../api/events.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import { listFolder } from "../base/files.ts";
import type { Home } from "../config/home.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { markFor, reap, reapEach, type Sweep, TOOL_GRACE_MS } from "../process/tree.ts";
import { seatIds, type SeatPaths, seatPaths } from "./store.ts";

/** Logs the processes that a sweep has ended, for a seat that has no runner to emit events. */
export type SweepLog = (record: SeatRecord, event: SeatEvent) => void;

/** Ends whatever these seats have left running, in one scan. */
export async function sweepSeats(home: Home, records: readonly SeatRecord[], log: SweepLog): Promise<void> {
  const byMark = new Map(records.map((record) => [markFor(seatPaths(home, record.id).folder), record]));
  const sweeps = await reapEach(SEAT_MARKER, byMark.keys(), TOOL_GRACE_MS);
  for (const [mark, record] of byMark) for (const event of sweepEvents(sweeps.get(mark))) log(record, event);
}

/** Ends the Pis of the seats that a fall-back to the database's copy has lost, which nobody would supervise. */
export async function sweepLostSeats(home: Home): Promise<void> {
  const stored = new Set(seatIds(home));
  const lost = listFolder(home.seats).flatMap((id) => (stored.has(id) ? [] : seatPaths(home, id)));
  await Promise.all(lost.map(sweepRemoved));
}

/** A seat that is being removed has no log left, so this writes to the daemon's log. */
export async function sweepRemoved({ folder }: SeatPaths): Promise<void> {
  const { ended } = await reap(SEAT_MARKER, new Set([markFor(folder)]), TOOL_GRACE_MS);
  for (const { pid, command } of ended) console.error(`Ended process ${pid} of ${folder}: ${command}`);
}

/** One event for each process. */
export function sweepEvents({ ended, more }: Sweep = { ended: [], more: 0 }): SeatEvent[] {
  const events = ended.map((data): SeatEvent => ({ type: "process.ended", data }));
  return more > 0 ? [...events, { type: "warning", data: { text: `${more} more processes were ended.` } }] : events;
}
