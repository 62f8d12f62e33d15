import { fixLine, withSeatRef } from "../api/command-line.ts";
import { describeMesh } from "../api/mesh-address.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import type { Need } from "../api/task.ts";
import type { Home } from "../config/home.ts";
import { idsNamed, readSeats, refOf } from "./store.ts";

/** The seat that has a name on the mesh that a task has stored. Its namesakes belong to other projects. */
export function seatNamedOn(home: Home, name: string, mesh: string | undefined): SeatRecord | undefined {
  const namesakes = readSeats(home, idsNamed(home, name), () => undefined);
  const there = namesakes.filter(({ settings }) => describeMesh(settings.spec.mesh) === mesh);
  return there.findLast((record) => !isRetired(record)) ?? there.at(-1);
}

/** Ties each need to its seat, and has its command name that seat whatever namesakes it has. */
export function withSeats(home: Home, needs: readonly Need[]): Need[] {
  return needs.map((need) => {
    const { seat: name, seatId, mesh } = need;
    if (!name) return need;
    const [seat = seatNamedOn(home, name, mesh)] = readSeats(home, seatId ? [seatId] : [], () => undefined);
    if (!seat) return need;
    const { fix } = withSeatRef(need, () => refOf(home, seat));
    return { ...need, seatId: seat.id, fix, command: fixLine(fix) };
  });
}
