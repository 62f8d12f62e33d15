import type { WaitingRequest } from "../api/calls.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure, problemOf } from "../api/errors.ts";
import type { JournalEvent } from "../api/events.ts";
import { isReview, type TaskRecord } from "../api/task-record.ts";
import { FINER_STATES, type FinerState, isOpen, type Task, TaskState, type TaskStep } from "../api/task.ts";
import { UsageError } from "../base/errors.ts";
import { masked } from "../base/masking.ts";
import { projectOf } from "../config/checkout.ts";
import { projectHere } from "../seat/project.ts";
import { JournalReader } from "../store/journal/reader.ts";
import { created } from "../tasks/machine/machine.ts";
import { type Listed, readTasks, type TaskFilter, type TaskQueries } from "../tasks/queries.ts";
import { type Project, STILL_OPEN } from "../tasks/rows.ts";
import { timeSpent } from "../tasks/time-spent.ts";
import { noSuchTask, taskOf } from "../tasks/view.ts";
import { type Context, throughRestarts } from "./daemon-client.ts";
import type { TaskList } from "./types.ts";

const PAGE = 50;

/** A place in the list, for a task that is still to be read or for one that only the broker has. */
type Line = Listed | { createdAt: number; task: Task };

export async function tasks(context: Context, id?: string, options: CheckedOf<"tasks"> = {}): Promise<TaskList> {
  await context.daemon.catchUp();
  if (id !== undefined) return story(context, id, options.diff);
  if (options.diff) throw new UsageError("--diff shows the change of one task, so give its key or id too.");
  const { states, finer } = options.state ? statesOf(options.state) : {};
  const filter = { states, finer, since: options.since, limit: options.limit, skipReviews: options.skipReviews };
  const project = projectHere(context, options.everywhere);
  const wantsQueued = !states || (states.includes("queued") && !finer?.includes("blocked"));
  const waiting = wantsQueued ? await unstoredBacklog(context, project) : [];
  const read = <T>(ask: (store: TaskQueries) => T): T | undefined => readTasks(context.home, ask, project);
  const { stored = [], count = 0 } =
    read((store) => ({ stored: store.choose(filter), count: store.count(filter) })) ?? {};
  const shown = withWaiting(stored, waiting, filter.limit);
  const tasksOf = (page: Line[]): Task[] => {
    const storedAs = (store: TaskQueries, seq: number): Task[] => store.numbered([seq]).map(taskOf);
    const found = read((store) => page.flatMap((line) => ("seq" in line ? storedAs(store, line.seq) : line.task)));
    // A task may have moved on while a slow reader took the pages before it.
    return (found ?? []).filter(({ state }) => states?.includes(state) ?? true);
  };
  const more = count + waiting.length - shown.length;
  if (!options.onTasks) return { tasks: tasksOf(shown), more };
  for (let at = 0; at < shown.length; at += PAGE) await options.onTasks(masked(tasksOf(shown.slice(at, at + PAGE))));
  return { tasks: [], more };
}

/** Oldest first. The limit keeps the open tasks, and among those the requests that only the broker has. */
function withWaiting(stored: Listed[], waiting: WaitingRequest[], limit = Infinity): Line[] {
  const unstored = waiting.map((request) => ({
    until: STILL_OPEN,
    createdAt: request.sentAt,
    task: taskOfWaiting(request),
  }));
  const all = [...stored, ...unstored];
  const openLast = all.toSorted((a, b) => Number(a.until === STILL_OPEN) - Number(b.until === STILL_OPEN));
  const dropped = new Set(openLast.slice(0, -limit));
  return all.filter((line) => !dropped.has(line)).sort((a, b) => a.createdAt - b.createdAt);
}

/** The role requests that only the broker knows of. It is asked only where a daemon runs anyway. */
export async function unstoredBacklog({ daemon, warn }: Context, project?: Project): Promise<WaitingRequest[]> {
  const { waiting = [], warnings = [] } =
    (await throughRestarts(async () => (await daemon.running())?.api.backlog())) ?? {};
  for (const warning of warnings) warn(warning);
  return waiting.filter(({ mesh }) => project?.meshes.includes(mesh) ?? true);
}

export async function findWaiting(context: Context, start: string): Promise<WaitingRequest> {
  const [found, ...others] = (await unstoredBacklog(context)).filter(({ id }) => id.startsWith(start));
  if (others.length > 0)
    throw new Failure("ambiguous_name", `Several tasks start with "${start}". Give more of the id.`);
  if (!found) throw noSuchTask(start);
  return found;
}

export function checkId(id: string): string {
  if (!id.trim()) throw new UsageError("The id is empty. Give a task's id, or the start of one.");
  return id.trim();
}

async function story(context: Context, given: string, wantsDiff = false): Promise<TaskList> {
  const start = checkId(given);
  const stored = readTasks(context.home, (store) => {
    const task = store.find(start, projectOf(context.cwd));
    return task && { ...store.story(task), family: wantsDiff ? [...store.foldedInto(task), task] : [] };
  });
  const { task, steps, children, family } = stored ?? {
    task: taskOfWaiting(await findWaiting(context, start)),
    steps: [],
    children: [],
    family: [],
  };
  const end = task.endedAt ? Date.parse(task.endedAt) : Date.now();
  const told = { tasks: [task], more: 0, steps, children, time: timeSpent(steps, eventsOf(context, steps, end), end) };
  if (!wantsDiff) return told;
  const { diffOf } = await import("../git/results.ts");
  const diffs: string[] = [];
  // What an earlier try left on its branch is in the later one, or was given up.
  const counts = (each: TaskRecord): boolean =>
    !isReview(each) && !each.isRejected && (!!each.landed || !each.retriedAs);
  for (const each of family) if (each.id === task.id || counts(each)) diffs.push(await diffOf(each, context.env));
  return { ...told, diff: diffs.filter(Boolean).join("\n\n") };
}

/** What the holders of a task did while it was open. A journal that cannot be read is worth only a warning. */
function* eventsOf({ home, warn }: Context, steps: TaskStep[], end: number): Generator<JournalEvent> {
  for (const [seatId, [first]] of Map.groupBy(steps, (step) => step.seatId)) {
    if (!seatId || !first) continue;
    let reader: JournalReader | undefined;
    try {
      reader = new JournalReader(home, { after: 0, seatId, since: Date.parse(first.at) }, false);
      for (const event of reader.read()) {
        if (Date.parse(event.at) > end) break;
        yield event;
      }
    } catch (error) {
      const { code, message } = problemOf(error);
      if (code === "internal") throw error;
      warn(`The time of the model and its tools is not known. ${message}`);
    } finally {
      reader?.close();
    }
  }
}

function taskOfWaiting({ sentAt, ...task }: WaitingRequest): Task {
  return taskOf(created(task, sentAt).task);
}

function statesOf(words: string[]): Pick<TaskFilter, "states" | "finer"> {
  const whole = TaskState.options.filter(
    (state) => words.includes(state) || words.includes(isOpen({ state }) ? "open" : "ended"),
  );
  const finer = words
    .filter((word): word is FinerState => word in FINER_STATES)
    .filter((word) => !whole.includes(FINER_STATES[word]));
  return { states: [...new Set([...whole, ...finer.map((word) => FINER_STATES[word])])], finer };
}
