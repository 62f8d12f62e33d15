import { grantsShelves, shelfName } from "../hosts/shelf.ts";
import type { Wire } from "../mesh/dial.ts";
import { type Keeping, readKeeping } from "../mesh/replicas.ts";

/** Leases and claims count too: with their node gone no seat starts, however many replicas the mail has. */
export function keepingOf(wire: Wire): Promise<Keeping[]> {
  const { space, mayPublish } = wire;
  const ours = grantsShelves(mayPublish, space) ? [shelfName(space, "hosts"), shelfName(space, "tasks")] : [];
  return readKeeping(wire, ours);
}
