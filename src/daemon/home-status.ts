import { adviceText } from "../api/command-line.ts";
import type { HomeStatus, SeatStatus } from "../api/status.ts";
import { isReverting, stateOf, type TaskRecord } from "../api/task-record.ts";
import { isOpen, type Need } from "../api/task.ts";
import { hasLimits, teamStatusOf } from "../api/team-limits.ts";
import { describe } from "../base/errors.ts";
import { masked } from "../base/masking.ts";
import { compareText, sortedNaturally } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { seatsIn } from "../seat/project.ts";
import { withSeats } from "../seat/store.ts";
import { restoreNotices } from "../store/backup.ts";
import { countUnreadMessages } from "../store/operator.ts";
import { readPeriod } from "../store/spending.ts";
import { whyTasksWait, withWorkLeft } from "../tasks/outlook.ts";
import { readTasks, type TaskQueries } from "../tasks/queries.ts";
import type { Project } from "../tasks/rows.ts";
import { currentOf } from "../tasks/view.ts";
import { lossNotices } from "./broker/store.ts";

const TEXT_CHARS = 200;

/** One seat, one project, or else the whole home. */
interface Wanted {
  id?: string;
  project?: Project;
}

/** The seats with all that is stored beside them, which is as true when no daemon runs. */
export function homeStatus(
  home: Home,
  all: SeatStatus[],
  troubles: string[],
  { id, project }: Wanted = {},
): Omit<HomeStatus, "supervisor"> {
  const problems = [...troubles];
  /** What cannot be read must not hide the seats. */
  const orNothing = <T>(what: string, read: () => T): T | undefined => {
    try {
      return read();
    } catch (error) {
      return void problems.push(`${what} cannot be read. ${describe(error)}`);
    }
  };
  problems.push(...(orNothing("The notes of lost data", () => [...lossNotices(home), ...restoreNotices(home)]) ?? []));
  // Namesakes stand in the order in which they were made, and the digits in their ids are no numbers.
  const sorted = sortedNaturally(
    all.toSorted((a, b) => compareText(a.id, b.id)),
    (seat) => seat.name,
  );
  const {
    seats: everywhere = sorted,
    needs = [],
    openTasks = 0,
    waitAdvice = [],
  } = orNothing("The tasks", () => readTasks(home, (tasks) => withTasks(home, sorted, tasks, id), project)) ?? {};
  const seats = seatsIn(project, everywhere);
  const seatsElsewhere = all.filter(
    (seat) => seat.state !== "retired" && project?.seatIds.has(seat.id) === false,
  ).length;
  const files = new Set(seats.flatMap(({ team, state }) => (team && state !== "retired" ? team : [])));
  const teams = [...files].flatMap((file) => {
    const period = orNothing(`The limits of ${file}`, () => readPeriod(home, file));
    return period && hasLimits(period.limits) ? teamStatusOf(period) : [];
  });
  const unreadMail = orNothing("Your inbox", () => countUnreadMessages(home)) ?? 0;
  return {
    seats,
    needs,
    openTasks,
    unreadMail,
    problems,
    ...(project && { project: { folder: project.folder, seatsElsewhere } }),
    ...(teams.length > 0 && { teams }),
    ...(waitAdvice.length > 0 && { waits: waitAdvice.map(adviceText), waitAdvice }),
  };
}

function withTasks(
  home: Home,
  shown: SeatStatus[],
  tasks: TaskQueries,
  id: string | undefined,
): Pick<HomeStatus, "seats" | "needs" | "openTasks" | "waitAdvice"> {
  const open = tasks.openSamples();
  const held = Map.groupBy([...tasks.heldBy(id).filter(isOpen), ...tasks.reverting()], ({ holder }) => holder?.seatId);
  const seats = withWorkLeft(shown, open).map((seat) => ({
    ...seat,
    task: currentTask(held.get(seat.id) ?? [], seat.inFlight),
    checks: (held.get(seat.id) ?? []).flatMap(checkOf),
  }));
  const isWanted = (need: Need): boolean =>
    id === undefined || (need.seatId ? need.seatId === id : need.seat === shown[0]?.name);
  const needs = masked(withSeats(home, tasks.needs()).filter(isWanted));
  return { seats, needs, openTasks: tasks.openCount, waitAdvice: id === undefined ? whyTasksWait(seats, open) : [] };
}

function currentTask(held: TaskRecord[], inFlight: string[]): SeatStatus["task"] {
  const task = currentOf(held, inFlight);
  if (!task) return null;
  const { id, from, text } = masked(task);
  const isChecking = checkOf(task).length > 0;
  return {
    id,
    state: stateOf(task).state,
    from: from.name,
    text: text.slice(0, TEXT_CHARS).toWellFormed(),
    isChecking,
  };
}

function checkOf(task: TaskRecord): SeatStatus["checks"] {
  if (isReverting(task)) return [{ id: task.id, phase: "reverting" }];
  const { phase } = stateOf(task);
  return phase === "checking" || phase === "landing" ? [{ id: task.id, phase }] : [];
}
