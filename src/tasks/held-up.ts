// Open tasks that no seat is there to work on. They look like any others in a list, and wait until a person acts.
import { commandLine } from "../api/command-line.ts";
import type { SeatStatus } from "../api/status.ts";
import type { TaskQueries } from "./queries.ts";

interface HeldUp {
  /** The stopped seats that hold an open task, or that a task waits for while no other seat could take it. */
  stopped: SeatStatus[];
  /** The roles that a task waits for, and that no seat on its mesh has. */
  roles: string[];
}

/** A team that has finished its work by its deadline needs nobody. One that has not must say so. */
export function withWorkLeft(seats: SeatStatus[], tasks: TaskQueries): SeatStatus[] {
  if (!seats.some(({ reasonCode }) => reasonCode === "deadline")) return seats;
  const { stopped } = heldUp(seats, tasks);
  const late = new Set(stopped.filter(({ reasonCode }) => reasonCode === "deadline"));
  return seats.map((seat) => (late.has(seat) ? { ...seat, needsPerson: true } : seat));
}

/** A sentence for each thing that holds tasks up, unless a seat already says that it needs a person for it. */
export function whyTasksWait(seats: SeatStatus[], tasks: TaskQueries): string[] {
  const { stopped, roles } = heldUp(seats, tasks);
  const byReason = Map.groupBy(
    stopped.filter(({ needsPerson }) => !needsPerson),
    ({ reason }) => reason ?? "Stopped.",
  );
  return [
    ...[...byReason].map(
      ([reason, [first, ...more]]) =>
        `Tasks wait for ${first?.name}${more.length > 0 ? ` and ${more.length} more` : ""}. ${reason}`,
    ),
    ...roles.map(
      (role) =>
        `Tasks wait for ${role}, and no seat of this home has that role on their mesh. Start one, or cancel them by their ids: ${commandLine("tasks", [], ["--state", "queued"])}`,
    ),
  ];
}

/** Whether only a person can get a task going. Whoever paused a seat knows of it, and peers may hold `rolesOfPeers`. */
export function isAnyStuck(seats: SeatStatus[], tasks: TaskQueries, rolesOfPeers: ReadonlySet<string>): boolean {
  const { stopped, roles } = heldUp(seats, tasks);
  return stopped.some(({ paused }) => !paused) || roles.some((role) => !rolesOfPeers.has(role));
}

function heldUp(all: readonly SeatStatus[], tasks: TaskQueries): HeldUp {
  const seats = all.filter(({ state }) => state !== "retired");
  const waitedFor = tasks.holders();
  const roles = new Set<string>();
  for (const { target, mesh } of tasks.awaited()) {
    const able = seats.filter(
      (seat) => seat.principal === target || (seat.mesh === mesh && seat.role && `@${seat.role}` === target),
    );
    if (able.length === 0 && target.startsWith("@")) roles.add(target);
    if (able.every(({ state }) => state === "stopped")) for (const { id } of able) waitedFor.add(id);
  }
  return { stopped: seats.filter(({ id, state }) => state === "stopped" && waitedFor.has(id)), roles: [...roles] };
}
