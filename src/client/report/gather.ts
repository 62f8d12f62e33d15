import { type Advice, adviceText, commandLine } from "../../api/command-line.ts";
import { problemOf } from "../../api/errors.ts";
import type { Item, ItemCounts, Note, Report, SeatReport } from "../../api/report.ts";
import { costed, eachAmount, NOTHING, spentBy, sum } from "../../api/spent.ts";
import { groupWarnings, type SeatStatus } from "../../api/status.ts";
import type { TaskRecord } from "../../api/task-record.ts";
import { nameOf, type Need, type Task, TaskState, type TaskTotals } from "../../api/task.ts";
import { counted } from "../../base/text.ts";
import { iso } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import { seatsIn } from "../../seat/project.ts";
import { Outline, type SeatOutline } from "../../store/journal/outline.ts";
import { JournalStore } from "../../store/journal/store.ts";
import { concernsOf } from "../../tasks/concerns.ts";
import { whyTasksWait, withWorkLeft } from "../../tasks/outlook.ts";
import { readTasks, type TaskQueries } from "../../tasks/queries.ts";
import type { Project } from "../../tasks/rows.ts";
import { countUnreadAnswers, DAY_MS, itemGroups, latestDay, totalsOf } from "../../tasks/summary.ts";
import { taskOf } from "../../tasks/view.ts";

export interface Facts {
  home: Home;
  /** The start of the period, in epoch milliseconds. */
  since: number;
  seats: (SeatReport & { refusals?: string[]; status: SeatStatus })[];
  tasks: Task[];
  /** By command, the names of the tasks for which it failed and then passed. */
  flakyChecks: Map<string, string[]>;
  unreadMail: number;
  /** The part of that mail which the report itself shows. */
  unreadAnswers: number;
  problems: string[];
}

const MAX_REFUSALS = 10;

/** To give the report another line, add its source here. The terminal, the page and the JSON all show it, in this order. */
const SOURCES: ((facts: Facts) => Note[])[] = [
  ({ problems }) => problems.map((text) => ({ seat: null, text })),
  ({ flakyChecks }) =>
    [...flakyChecks].map(([command, names]) => ({
      seat: null,
      text: `The check "${command}" is flaky: it failed and then passed for ${names.join(", ")}.`,
    })),
  ({ seats }) =>
    groupWarnings(seats.map(({ status }) => status)).map(({ first, more, text }) =>
      more > 0 ? { seat: null, text: `${first.name} and ${more} more: ${text}` } : { seat: first.name, text },
    ),
  ({ seats }) =>
    seats.flatMap(({ name, refusals = [] }) => refusals.slice(0, MAX_REFUSALS).map((text) => ({ seat: name, text }))),
  ({ seats }) =>
    seats.flatMap(({ name, crashes, lastCrash }) =>
      crashes > 0
        ? { seat: name, text: `Crashed ${crashes > 1 ? counted(crashes, "time") : "once"}. ${lastCrash}` }
        : [],
    ),
  ({ unreadMail, unreadAnswers }) => {
    const count = unreadMail - unreadAnswers;
    const what = counted(count, unreadAnswers > 0 ? "other unread message" : "unread message");
    return count > 0 ? [{ seat: null, text: `You have ${what}: ${commandLine("inbox", [], ["--unread"])}` }] : [];
  },
];

function notesOf(facts: Facts): Note[] {
  return SOURCES.flatMap((source) => source(facts));
}

/** The seats as they are now, in the order of `status`. */
export interface SeatsNow {
  seats: SeatStatus[];
  /** The report is about this part of the home. A seat outside it may still be what one of its tasks waits for. */
  project?: Project;
  /** The ids of those that should be running, and that no process runs. */
  unsupervised: ReadonlySet<string>;
  /** Makes the command of each need name its seat, whatever namesakes that has. */
  withSeats?: (needs: Need[]) => Need[];
  unreadMail: number;
  problems: string[];
}

type ItemFacts = Pick<Report, "items" | "ownCounts" | "otherCounts"> & Pick<Facts, "flakyChecks" | "unreadAnswers">;

interface TaskFacts extends TaskTotals, ItemFacts {
  since: number;
  needs: Need[];
  tasks: Task[];
  /** The seats, with the facts that come from their tasks. */
  statuses: SeatStatus[];
  waits: Advice[];
}

const TASKS_PER_STATE = 50;
const NO_HISTORY: SeatOutline = { spent: NOTHING, crashes: 0, hasRecovered: true };

/** Reads only what is stored. Without `from`, the period is the day that led up to the latest change to a task. */
export function gatherReport(
  home: Home,
  current: SeatsNow,
  from: number | undefined,
  now: number = Date.now(),
  limit: number = TASKS_PER_STATE,
): Report {
  const {
    since,
    counts,
    needs,
    tasks,
    statuses,
    waits,
    items,
    ownCounts,
    otherCounts,
    flakyChecks,
    unreadAnswers,
    ...totals
  } = readTasks(home, (stored) => taskFacts(stored, current.seats, from, now, limit), current.project) ?? {
    ...NO_TASKS,
    statuses: current.seats,
    since: from ?? now - DAY_MS,
  };
  const problems = [...current.problems];
  const summaries = readOutlines(
    home,
    seatsIn(current.project, current.seats),
    since,
    (outline) => outline.summary(),
    problems,
  );
  const seats = seatsIn(current.project, current.seats).flatMap((status) => {
    const summary = summaries.get(status.id) ?? NO_HISTORY;
    if (status.state === "retired" && (summary.lastEventAt ?? 0) < since) return [];
    const isSupervised = !current.unsupervised.has(status.id);
    const workEnded = summary.workEnded ?? (status.state === "working" ? now : (summary.lastEventAt ?? now));
    const work = summary.workBegan !== undefined && workEnded >= since ? [summary.workBegan, workEnded] : [];
    return { report: seatReport(status, summary, isSupervised), status, work };
  });
  const times = seats.flatMap(({ work }) => work);
  const spent = sum(seats.map(({ report }) => spentBy(report)));
  return {
    since: iso(since),
    at: iso(now),
    work: times.length > 0 ? { from: iso(Math.min(...times)), to: iso(Math.max(...times)) } : null,
    counts,
    items,
    ownCounts,
    otherCounts,
    unlanded: [],
    takeCommand: null,
    // A seat that has been purged is known only by its tasks.
    ...costed(eachAmount((name) => Math.max(spent[name], spentBy(totals)[name]))),
    isListPrice: seats.some(({ report }) => report.isListPrice),
    needs: concernsOf(seatsIn(current.project, statuses), current.unsupervised, current.withSeats?.(needs) ?? needs),
    waits: waits.map(adviceText),
    waitAdvice: waits,
    tasks,
    notes: notesOf({
      home,
      since,
      problems,
      tasks,
      flakyChecks,
      unreadMail: current.unreadMail,
      unreadAnswers,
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
  ...costed(NOTHING),
  needs: [],
  tasks: [],
  waits: [],
  items: [],
  ownCounts: {},
  otherCounts: {},
  flakyChecks: new Map(),
  unreadAnswers: 0,
};

function taskFacts(
  stored: TaskQueries,
  seats: SeatStatus[],
  from: number | undefined,
  now: number,
  limit: number,
): TaskFacts {
  const since = from ?? latestDay(stored, now);
  const tasks = TaskState.options
    .flatMap((state) => stored.list({ states: [state], since, limit: TASKS_PER_STATE }))
    .sort((a, b) => a.createdAt.localeCompare(b.createdAt));
  const open = stored.openSamples();
  const statuses = withWorkLeft(seats, open);
  return {
    ...totalsOf(stored, since),
    ...itemFacts(stored, since, limit),
    since,
    needs: stored.needs(),
    tasks,
    statuses,
    waits: whyTasksWait(statuses, open),
  };
}

function itemFacts(stored: TaskQueries, since: number, limit: number): ItemFacts {
  const groups = itemGroups(stored, since, limit);
  const countsOf = (isOwn: boolean): ItemCounts =>
    Object.fromEntries(groups.flatMap((group) => (group.isOwn === isOwn ? [[group.result, group.count]] : [])));
  const flakyChecks = new Map<string, string[]>();
  const items = groups
    .flatMap(({ result, tasks }) => tasks.map((task) => ({ result, task })))
    .sort((a, b) => a.task.createdAt - b.task.createdAt)
    .map(({ result, task }): Item => {
      const folded = stored.foldedInto(task);
      const all = [...folded, task];
      for (const command of new Set(all.flatMap((each) => flakyCheckOf(stored, each) ?? [])))
        flakyChecks.set(command, [...(flakyChecks.get(command) ?? []), nameOf(task)]);
      const blockers = task.stage.name === "blocked" ? task.stage.waitsFor : [];
      return {
        result,
        task: taskOf(task),
        folded: folded.map(taskOf),
        commits: all.flatMap((each) =>
          each.landed && (each === task || !each.isRejected) ? (each.commits ?? []) : [],
        ),
        isMerged: false,
        waitsFor: blockers.map((id) => nameOf(stored.get(id) ?? { id })),
      };
    });
  return {
    items,
    ownCounts: countsOf(true),
    otherCounts: countsOf(false),
    flakyChecks,
    unreadAnswers: countUnreadAnswers(stored, since),
  };
}

function flakyCheckOf(stored: TaskQueries, task: TaskRecord): string | undefined {
  return task.hasFlakyCheck ? stored.story(task).steps.findLast(({ kind }) => kind === "checkPassed")?.text : undefined;
}

function seatReport(
  { id, name, ref, state, worktree, isListPrice }: SeatStatus,
  summary: SeatOutline,
  isSupervised: boolean,
): SeatReport {
  const { spent, crashes, lastCrash, hasRecovered, lastSaid } = summary;
  return {
    id,
    name,
    ref,
    state: isSupervised ? state : null,
    ...costed(spent),
    isListPrice: isListPrice && spent.usd > 0,
    crashes,
    lastCrash: lastCrash?.text ?? null,
    hasRecovered,
    lastSaid: lastSaid?.text ?? null,
    lastSaidAt: lastSaid ? iso(lastSaid.at) : null,
    worktree,
  };
}
