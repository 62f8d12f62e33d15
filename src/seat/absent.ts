import { principalOf } from "../api/identity.ts";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import { isRetired } from "../api/seat-record.ts";
import type { Home } from "../config/home.ts";
import { leaseOnName } from "../hosts/leases.ts";
import type { Wire } from "../mesh/dial.ts";
import type { Sender } from "../mesh/envelope.ts";
import { hasLeftMesh } from "./exported.ts";
import { seatNamedOn } from "./seat-of-task.ts";

/** A seat that is paused, stopped or between two hosts is on no roster, and mail waits for it all the same. */
export async function absentSeat(home: Home, mesh: MeshChoice, wire: Wire, name: string): Promise<Sender | undefined> {
  const lease = await leaseOnName(wire, name);
  if (lease?.state === "held") return lease.seat;
  const seat = seatNamedOn(home, name, describeMesh(mesh));
  if (seat && hasLeftMesh(seat)) return undefined;
  // Of a seat that has moved, only its lease can tell whether it has retired since.
  if (seat && !isRetired(seat) && !(seat.exported && lease?.state === "retired"))
    return { id: principalOf(seat.settings.identity), name: seat.settings.spec.name };
  return lease?.state === "released" ? lease.seat : undefined;
}
