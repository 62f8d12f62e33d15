import type { WaitingRequest } from "../api/calls.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure, problemOf } from "../api/errors.ts";
import type { JournalEvent } from "../api/events.ts";
import { isOpen, isReview, type Task, type TaskRecord, TaskState, type TaskStep } from "../api/task.ts";
import { UsageError } from "../base/errors.ts";
import { projectOf } from "../config/checkout.ts";
import { projectHere } from "../seat/project.ts";
import { JournalReader } from "../store/journal/reader.ts";
import { created } from "../tasks/machine/machine.ts";
import { type Project, readTasks } from "../tasks/queries.ts";
import { timeSpent } from "../tasks/time-spent.ts";
import { noSuchTask, taskOf } from "../tasks/view.ts";
import { type Context, throughRestarts } from "./daemon-client.ts";
import type { TaskList } from "./types.ts";

export async function tasks(context: Context, id?: string, options: CheckedOf<"tasks"> = {}): Promise<TaskList> {
  await context.daemon.catchUp();
  if (id !== undefined) return story(context, id, options.diff);
  if (options.diff) throw new UsageError("--diff shows the change of one task, so give its key or id too.");
  const states = options.state && statesOf(options.state);
  const filter = { states, since: options.since, limit: options.limit };
  const project = projectHere(context, options.everywhere);
  const waiting = !states || states.includes("queued") ? await unstoredBacklog(context, project) : [];
  const { stored = [], count = 0 } =
    readTasks(
      context.home,
      (store) => {
        const { counts } = store.totals(filter.since);
        return {
          stored: store.list(filter),
          count: (states ?? TaskState.options).reduce((sum, state) => sum + counts[state], 0),
        };
      },
      project,
    ) ?? {};
  const all = [...stored, ...waiting.map(taskOfWaiting)];
  const kept = new Set(
    all.toSorted((a, b) => Number(a.endedAt === null) - Number(b.endedAt === null)).slice(-(filter.limit ?? Infinity)),
  );
  const shown = all.filter((task) => kept.has(task)).sort((a, b) => a.createdAt.localeCompare(b.createdAt));
  return { tasks: shown, more: count + waiting.length - shown.length };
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

function statesOf(words: string[]): TaskState[] {
  return TaskState.options.filter(
    (state) => words.includes(state) || words.includes(isOpen({ state }) ? "open" : "ended"),
  );
}
