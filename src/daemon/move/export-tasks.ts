// Chooses the tasks that go with exported seats, and gives them the form that they have in another home.
import { principalOf } from "../../api/identity.ts";
import { describeMesh } from "../../api/mesh-address.ts";
import type { SeatRecord } from "../../api/seat-record.ts";
import { openQuestion, type Stage, stateOf, type TaskRecord } from "../../api/task-record.ts";
import { isOpen, shortId } from "../../api/task.ts";
import { profileOf } from "../../config/profile.ts";
import { readBacklog } from "../../mesh/topology.ts";
import { isForRole } from "../../tasks/machine/machine.ts";
import { requestInQueue } from "../../tasks/task-mail.ts";
import { type CarriedTask, encodeTasks, type Leaving, localMeshesOf, TASKS } from "./archive.ts";

interface Movers {
  seatIds: ReadonlySet<string>;
  principals: ReadonlySet<string>;
  /** Whether the requests that wait for this `@role` on this mesh move too. */
  takesRole: (mesh: string, role: string) => boolean;
}

/** Gives the role requests and the tasks whose work in git each seat takes along, by its id. */
export async function addTasks({
  supervisor,
  records,
  staying,
  entries,
  wireOf,
  warn,
}: Leaving): Promise<{ requests: Map<string, string[]>; work: Map<string, TaskRecord[]> }> {
  const [tasks, local] = [supervisor.tasks, localMeshesOf(records)];
  // A request goes with a seat of its role if none stays. The last seats to leave a mesh take the rest, keyed by the mesh alone.
  const keysOf = ({ settings: { spec } }: SeatRecord): string[] =>
    spec.mesh.kind === "local"
      ? [`${describeMesh(spec.mesh)} @${profileOf(spec).role ?? ""}`, describeMesh(spec.mesh)]
      : [];
  const takers = new Map(records.flatMap((record) => keysOf(record).map((key) => [key, record.id])));
  for (const key of staying.flatMap(keysOf)) takers.delete(key);
  const takerOf = (mesh: string, role: string): string | undefined => takers.get(`${mesh} ${role}`) ?? takers.get(mesh);
  const movers: Movers = {
    seatIds: new Set(records.map(({ id }) => id)),
    principals: new Set(records.map(({ settings }) => principalOf(settings.identity))),
    takesRole: (mesh, role) => takerOf(mesh, role) !== undefined,
  };
  // A request from a peer outside this home is in the broker alone, until a seat begins it.
  for (const [mesh, choice] of local) {
    const wire = await wireOf(choice);
    for await (const message of wire ? readBacklog(wire) : []) {
      const request = { ...requestInQueue(message, mesh), contextId: message.contextId };
      if (request.to.id && movers.takesRole(mesh, request.to.id)) tasks.add(request);
    }
  }
  const [carried, requests]: [CarriedTask[], Map<string, string[]>] = [[], new Map(records.map(({ id }) => [id, []]))];
  const work = new Map<string, TaskRecord[]>(records.map(({ id }) => [id, []]));
  const byPrincipal = new Map(records.map(({ id, settings }) => [principalOf(settings.identity), id]));
  // Ended tasks go too, or a seat that moves back would find open what it has finished.
  for (const task of tasks.ofSeatsOrNone(movers.seatIds)) {
    const [holderMoves, senderMoves] = [isDoneBy(task, movers), movers.seatIds.has(task.from.seatId ?? "")];
    if (!holderMoves && !senderMoves) continue;
    carried.push({
      task: asCarried(task, movers, local.has(task.mesh)),
      steps: tasks.story(task).steps,
      messages: tasks.messagesOf(task),
    });
    if (holderMoves)
      work.get(task.holder?.seatId ?? byPrincipal.get(task.to.id) ?? takerOf(task.mesh, task.to.id) ?? "")?.push(task);
    if (holderMoves && stateOf(task).state === "queued" && task.stage.name !== "blocked" && isForRole(task))
      requests.get(takerOf(task.mesh, task.to.id) ?? "")?.push(task.id);
    if (isOpen(task) && task.from.seatId && holderMoves !== senderMoves && local.has(task.mesh))
      warn(
        `Task ${shortId(task.id)} is from ${task.from.name} to ${task.to.name}, and only one of the two moves. Its answer cannot cross between two local meshes.`,
      );
  }
  entries.set(TASKS, encodeTasks(carried));
  return { requests, work };
}

function isDoneBy(task: TaskRecord, { seatIds, principals, takesRole }: Movers): boolean {
  if (task.holder) return seatIds.has(task.holder.seatId);
  return isForRole(task) ? takesRole(task.mesh, task.to.id) : principals.has(task.to.id);
}

/** The task as it is seen from another home, where the seats that stay are outsiders. */
function asCarried(task: TaskRecord, movers: Movers, isLocal: boolean): TaskRecord {
  const { holder, from } = task;
  const stays = (seatId?: string): boolean => seatId !== undefined && !movers.seatIds.has(seatId);
  // The broker does not move, so a request that waits is offered from the store.
  const waits = isLocal && stateOf(task).state === "queued" && isForRole(task) && isDoneBy(task, movers);
  return {
    ...task,
    ...(stays(from.seatId) ? { from: { id: from.id, name: from.name }, origin: "elsewhere" } : {}),
    ...(holder && stays(holder.seatId)
      ? { holder: undefined, outsider: { id: holder.id, name: holder.name }, unread: [], stage: seenFromOutside(task) }
      : {}),
    ...(task.stage.name === "reserved" ? { stage: { name: "queued" }, holder: undefined, outsider: undefined } : {}),
    isDelivered: task.isDelivered || waits,
  };
}

/** Another home learns no more of a holder's stage than its messages say. */
function seenFromOutside(task: TaskRecord): Stage {
  const question = openQuestion(task);
  if ("outcome" in task.stage) return { name: "ended", outcome: task.stage.outcome };
  return question ? { name: "asking", question } : { name: "working" };
}
