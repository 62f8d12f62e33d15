import { within } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { operatorIdentity } from "../config/operator-identity.ts";
import type { Wire } from "../mesh/dial.ts";
import { countUnread } from "../mesh/topology.ts";

const PATIENCE_MS = 300;

/** The operator's mail that no command has collected yet. A broker that does not answer has a report of its own. */
export async function countOperatorMail(home: Home, wires: readonly Wire[]): Promise<number> {
  const count = async (wire: Wire): Promise<number> => countUnread(wire, await operatorIdentity(home));
  const counts = (await within(PATIENCE_MS, Promise.allSettled(wires.map(count)))) ?? [];
  return counts.reduce((sum, each) => sum + (each.status === "fulfilled" ? each.value : 0), 0);
}
