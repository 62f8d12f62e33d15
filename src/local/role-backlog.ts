import { describeMesh, type MeshAddress } from "../api/mesh-address.ts";
import { isActive } from "../api/seat-record.ts";
import { describe } from "../base/errors.ts";
import { within } from "../base/time.ts";
import { operatorIdentity } from "../config/operator-identity.ts";
import { OPERATOR_RIGHTS } from "../mesh/advice.ts";
import { readBacklog } from "../mesh/backlog.ts";
import { Connection } from "../mesh/connection.ts";
import type { MeshChoice } from "../api/mesh-address.ts";
import { readSeats, seatIds } from "../seat/store.ts";
import type { NewTask } from "../tasks/machine.ts";
import type { Caller } from "./caller.ts";

export type Waiting = NewTask & { sentAt: number };

const PATIENCE_MS = 3000;
const MOST_READ = 1000;

/** The role requests that wait on the meshes of the active seats. An authenticated mesh lets no agent read them. */
export async function roleBacklog(
  { home, warn }: Caller,
  addressOf: (mesh: MeshChoice) => Promise<MeshAddress>,
): Promise<Waiting[]> {
  const meshes = readSeats(home, seatIds(home), warn)
    .filter(isActive)
    .map(({ settings }) => settings.spec.mesh)
    .filter((mesh) => mesh.kind === "local" || !mesh.address.creds);
  const waiting: Waiting[] = [];
  for (const [name, mesh] of new Map(meshes.map((each) => [describeMesh(each), each]))) {
    const { actor } = await operatorIdentity(home);
    const connection = new Connection(() => addressOf(mesh), { ...OPERATOR_RIGHTS, actor });
    const read = async (): Promise<string> => {
      let count = 0;
      for await (const { id, ts, from, route, text, task } of readBacklog(await connection.ready())) {
        if (++count > MOST_READ) return `It has more than ${MOST_READ}.`;
        const role = route.kind === "anycast" ? `@${route.role}` : "";
        const [to, origin] = [{ id: role, name: role }, task ? "elsewhere" : "foreign"] as const;
        waiting.push({
          id,
          mesh: name,
          from: { id: from.id, name: from.name },
          origin,
          to,
          text,
          sentAt: new Date(ts).getTime() || 0,
        });
      }
      return "";
    };
    const trouble = (await within(PATIENCE_MS, read().catch(describe))) ?? "The broker is slow to answer.";
    if (trouble) warn(`Some role requests that wait on ${name} may be missing here. ${trouble}`);
    await connection.close();
  }
  return waiting;
}
