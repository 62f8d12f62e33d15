// Whether a task can still finish, or needs a person. Every command that asks this asks `outlookOf`.
import type { Advice } from "../api/command-line.ts";
import type { SeatStatus } from "../api/status.ts";
import { isAtGate, isReverting, isReview, type TaskRecord } from "../api/task-record.ts";
import type { Need } from "../api/task.ts";

/** As much of a seat's status as tells whether it can do a task. */
export type Worker = Pick<SeatStatus, "id" | "principal" | "role" | "mesh" | "state">;

export type Outlook<Seat = Worker> =
  | { kind: "over" }
  | { kind: "needsPerson"; need: Exclude<Need["kind"], "dialog"> }
  /** One of these seats has the next move: it has to begin the task, or to run its check. */
  | { kind: "due"; seats: Seat[] }
  /** Its holder is in a turn, or waits for an answer or for other tasks. */
  | { kind: "underWay" }
  /** Only these seats could go on with it, and all of them are stopped. */
  | { kind: "seatsStopped"; seats: Seat[] }
  /** No seat of this home can do it. A peer may. */
  | { kind: "noSeat" };

/** Without `seats`, it goes by the task alone, which is enough to tell whether it is over or needs a person. */
export function outlookOf<Seat extends Worker>(task: TaskRecord, seats: readonly Seat[] = []): Outlook<Seat> {
  const { stage } = task;
  if ("outcome" in stage) {
    const { outcome } = stage;
    // What came of a review is told of the task that it reviewed.
    if (isReview(task)) return { kind: "over" };
    if (task.revert) return isReverting(task) ? { kind: "underWay" } : { kind: "needsPerson", need: "notReverted" };
    if (task.blocks) return { kind: "needsPerson", need: "blocking" };
    const isNeed = outcome === "parked" || (outcome === "unanswered" && task.origin === "operator");
    return isNeed && !task.isDismissed && !task.retriedAs ? { kind: "needsPerson", need: outcome } : { kind: "over" };
  }
  // Whatever holds it up is said of the task that it waits for.
  if (stage.name === "blocked") return { kind: "underWay" };
  if (stage.name === "stranded") return { kind: "needsPerson", need: "stranded" };
  if (stage.name === "asking" && stage.question.isForPerson) return { kind: "needsPerson", need: "question" };
  const able = task.outsider ? [] : seats.filter((seat) => seat.state !== "retired" && canDo(seat, task));
  const running = able.filter(({ state }) => state !== "stopped");
  if (able.length > 0 && running.length === 0) return { kind: "seatsStopped", seats: able };
  if (able.length === 0 && !task.holder && stage.name !== "asking") return { kind: "noSeat" };
  return stage.name === "queued" || stage.name === "checking" || isAtGate(task)
    ? { kind: "due", seats: running }
    : { kind: "underWay" };
}

export function canDo({ id, principal, role, mesh }: Worker, { holder, to, mesh: taskMesh }: TaskRecord): boolean {
  if (holder) return holder.seatId === id;
  return principal === to.id || (mesh === taskMesh && role !== null && `@${role}` === to.id);
}

/** The open tasks, or at least one for each seat and role that they wait for. */
type OpenTasks = readonly TaskRecord[];

/** A team that has finished its work by its deadline needs nobody. One that has not must say so. */
export function withWorkLeft(seats: SeatStatus[], open: OpenTasks): SeatStatus[] {
  if (!seats.some(({ reasonCode }) => reasonCode === "deadline")) return seats;
  const late = new Set(heldUp(seats, open).stopped.filter(({ reasonCode }) => reasonCode === "deadline"));
  return seats.map((seat) => (late.has(seat) ? { ...seat, needsPerson: true } : seat));
}

/** A sentence for each thing that holds tasks up, unless a seat already says that it needs a person for it. */
export function whyTasksWait(seats: SeatStatus[], open: OpenTasks): Advice[] {
  const { stopped, roles } = heldUp(seats, open);
  const byReason = Map.groupBy(
    stopped.filter(({ needsPerson }) => !needsPerson),
    ({ reason }) => reason ?? "Stopped.",
  );
  return [
    ...[...byReason.values()].map(([first, ...more]) => ({
      message: `Tasks wait for ${first?.name}${more.length > 0 ? ` and ${more.length} more` : ""}. ${first?.advice?.message ?? "Stopped."}`,
      fix: first?.advice?.fix,
    })),
    ...roles.map((role) => ({
      message: `Tasks wait for ${role}, and no seat of this home has that role on their mesh.`,
      fix: { lead: "Start one, or cancel them by their ids:", command: "tasks", flags: ["--state", "queued"] },
    })),
  ];
}

/** Whether only a person can get a task going. Peers may hold `rolesOfPeers`. Whoever paused a seat knows of it. */
export function isAnyStuck(
  seats: SeatStatus[],
  open: OpenTasks,
  rolesOfPeers: ReadonlySet<string>,
  { withPaused = false } = {},
): boolean {
  const { stopped, roles } = heldUp(seats, open);
  return stopped.some(({ paused }) => withPaused || !paused) || roles.some((role) => !rolesOfPeers.has(role));
}

/** The stopped seats that tasks wait for, and the roles that tasks wait for and no seat has. */
function heldUp(seats: readonly SeatStatus[], open: OpenTasks): { stopped: SeatStatus[]; roles: string[] } {
  const [stopped, roles] = [new Set<SeatStatus>(), new Set<string>()];
  for (const task of open) {
    const outlook = outlookOf(task, seats);
    if (outlook.kind === "seatsStopped") for (const seat of outlook.seats) stopped.add(seat);
    if (outlook.kind === "noSeat" && !task.outsider && task.to.id.startsWith("@")) roles.add(task.to.id);
  }
  return { stopped: seats.filter((seat) => stopped.has(seat)), roles: [...roles] };
}
