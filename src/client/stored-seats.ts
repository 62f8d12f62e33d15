import { describeMesh } from "../api/mesh-address.ts";
import { needsDaemon } from "../api/seat-record.ts";
import type { HomeStatus } from "../api/status.ts";
import { listFolder } from "../base/files.ts";
import type { Home } from "../config/home.ts";
import { homeStatus } from "../daemon/home-status.ts";
import { projectAt } from "../seat/project.ts";
import { statusOf } from "../seat/status.ts";
import { readSeats, seatIds } from "../seat/store.ts";
import { isDamaged } from "../store/backup.ts";
import { operatorMeshes } from "../store/operator.ts";
import { isOperatorOwing } from "../store/outbox.ts";
import { readTasks } from "../tasks/queries.ts";

export { isDamaged };
export { readSeat, requireSeat, requireSeatId, seatIds } from "../seat/store.ts";

/** What the records say while no daemon runs. */
export function storedStatus(
  home: Home,
  { id, folder }: { id?: string; folder?: string } = {},
): Omit<HomeStatus, "supervisor"> {
  const problems: string[] = [];
  const records = readSeats(home, id === undefined ? seatIds(home) : [id], (problem) => problems.push(problem));
  return homeStatus(
    home,
    records.map((record) => statusOf(home, record)),
    problems,
    { id, project: folder === undefined ? undefined : projectAt(folder, records) },
  );
}

/** Whether there is work that only a daemon can do. `status` names damaged records. */
export function hasWorkForDaemon(home: Home): boolean {
  if (isDamaged(home) || listFolder(home.moves).length > 0 || isOperatorOwing(home)) return true;
  if (readTasks(home, (tasks) => tasks.isAnyReverting)) return true;
  return readSeats(home, seatIds(home), () => undefined).some(needsDaemon);
}

/** Whether answers to the operator's tasks may have come to a remote mesh, where only a daemon can fetch them. */
export function mayHaveAnswers(home: Home): boolean {
  const remote = operatorMeshes(home).filter(({ mesh }) => mesh.kind === "remote");
  if (remote.length === 0) return false;
  const awaited = readTasks(home, (tasks) => tasks.meshesAwaitedByOperator()) ?? [];
  return remote.some(({ mesh }) => awaited.includes(describeMesh(mesh)));
}
