import { Advice, adviceText } from "../api/command-line.ts";
import { problemOf } from "../api/errors.ts";
import type { Report, SeatReport } from "../api/report.ts";
import type { SeatStatus } from "../api/status.ts";
import { type Need, type Task, TaskState, type TaskTotals } from "../api/task.ts";
import type { Home } from "../config/home.ts";
import { Outline, type SeatSummary } from "../journal/outline.ts";
import { JournalStore } from "../journal/store.ts";
import { whyTasksWait, withWorkLeft } from "../tasks/outlook.ts";
import { readTasks, type TaskQueries } from "../tasks/queries.ts";
import { iso } from "../tasks/view.ts";
import { concernsOf } from "./concerns.ts";
import { notesOf } from "./notes.ts";

/** The seats as they are now, in the order of `status`. */
export interface Roll {
  seats: SeatStatus[];
  /** The ids of those that should be running, and that no process runs. */
  unsupervised: ReadonlySet<string>;
  /** Makes the command of each need name its seat, whatever namesakes that has. */
  withSeats?: (needs: Need[]) => Need[];
  unreadMail: number;
  problems: string[];
}

interface TaskFacts extends TaskTotals {
  since: number;
  needs: Need[];
  tasks: Task[];
  /** The seats, with what only the tasks can tell of them. */
  statuses: SeatStatus[];
  waits: Advice[];
}

const TASKS_PER_STATE = 50;
const DAY_MS = 86_400_000;
const NO_HISTORY: SeatSummary = { spentUsd: 0, crashes: 0, hasRecovered: true };

/** Reads only what is stored. Without `from`, the period is the day that led up to the latest change to a task. */
export function gatherReport(home: Home, roll: Roll, from: number | undefined, now: number = Date.now()): Report {
  const { since, counts, needs, tasks, statuses, waits, ...totals } = readTasks(home, (stored) =>
    taskFacts(stored, roll.seats, from, now),
  ) ?? {
    ...NO_TASKS,
    statuses: roll.seats,
    since: from ?? now - DAY_MS,
  };
  const problems = [...roll.problems];
  const summaries = readOutlines(home, roll.seats, since, (outline) => outline.summary(), problems);
  const seats = roll.seats.flatMap((status) => {
    const summary = summaries.get(status.id) ?? NO_HISTORY;
    if (status.state === "retired" && (summary.lastEventAt ?? 0) < since) return [];
    const isSupervised = !roll.unsupervised.has(status.id);
    const workEnded = summary.workEnded ?? (status.state === "working" ? now : (summary.lastEventAt ?? now));
    const work = summary.workBegan !== undefined && workEnded >= since ? [summary.workBegan, workEnded] : [];
    return { report: seatReport(status, summary, isSupervised), status, work };
  });
  const times = seats.flatMap(({ work }) => work);
  const spent = seats.reduce((sum, { report }) => sum + report.costUsd, 0);
  return {
    since: iso(since),
    at: iso(now),
    work: times.length > 0 ? { from: iso(Math.min(...times)), to: iso(Math.max(...times)) } : null,
    counts,
    // A seat that has been purged is known only by its tasks.
    costUsd: Math.max(spent, totals.costUsd),
    needs: concernsOf(statuses, roll.unsupervised, roll.withSeats?.(needs) ?? needs),
    waits: waits.map(adviceText),
    waitAdvice: waits,
    tasks,
    notes: notesOf({
      home,
      since,
      problems,
      tasks,
      unreadMail: roll.unreadMail,
      seats: seats.map(({ report, status }) => ({ ...report, refusals: summaries.get(status.id)?.refusals, status })),
    }),
    seats: seats.map(({ report }) => report),
  };
}

/** By seat id. A journal that cannot be read adds to `problems`, since the tasks are worth a report without it. */
export function readOutlines<T>(
  home: Home,
  seats: readonly { id: string }[],
  since: number,
  read: (outline: Outline) => T,
  problems: string[],
): Map<string, T> {
  let store: JournalStore | undefined;
  try {
    store = JournalStore.forReading(home);
    if (!store) return new Map();
    const { database } = store;
    database.exec("BEGIN");
    return new Map(seats.map(({ id }) => [id, read(new Outline(database, id, since))]));
  } catch (error) {
    const { code, message } = problemOf(error);
    if (code === "internal") throw error;
    problems.push(`The seats' history is left out. ${message}`);
    return new Map();
  } finally {
    store?.close();
  }
}

const NO_TASKS: Omit<TaskFacts, "since" | "statuses"> = {
  counts: Object.fromEntries(TaskState.options.map((state) => [state, 0])) as TaskTotals["counts"],
  costUsd: 0,
  needs: [],
  tasks: [],
  waits: [],
};

function taskFacts(stored: TaskQueries, seats: SeatStatus[], from: number | undefined, now: number): TaskFacts {
  const [latest] = stored.stepsAfter(stored.lastStep - 1, 1);
  const since = from ?? (latest ? Date.parse(latest.at) : now) - DAY_MS;
  const tasks = TaskState.options
    .flatMap((state) => stored.list({ states: [state], since, limit: TASKS_PER_STATE }))
    .sort((a, b) => a.createdAt.localeCompare(b.createdAt));
  const open = stored.openSamples();
  const statuses = withWorkLeft(seats, open);
  return {
    ...stored.totals(since),
    since,
    needs: stored.needs(),
    tasks,
    statuses,
    waits: whyTasksWait(statuses, open),
  };
}

function seatReport(
  { id, name, ref, state, worktree }: SeatStatus,
  summary: SeatSummary,
  isSupervised: boolean,
): SeatReport {
  const { spentUsd, crashes, lastCrash, hasRecovered, lastSaid } = summary;
  return {
    id,
    name,
    ref,
    state: isSupervised ? state : null,
    costUsd: spentUsd,
    crashes,
    lastCrash: lastCrash?.text ?? null,
    hasRecovered,
    lastSaid: lastSaid?.text ?? null,
    lastSaidAt: lastSaid ? iso(lastSaid.at) : null,
    worktree,
  };
}
