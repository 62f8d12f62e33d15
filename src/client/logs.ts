import type { CheckedOf } from "../api/commands.ts";
import { type JournalEvent, type LogEntry, logEntryOf } from "../api/events.ts";
import { masked } from "../base/masking.ts";
import { compareText } from "../base/text.ts";
import { projectOf } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { requireSeatId } from "../seat/store.ts";
import { JournalReader } from "../store/journal/reader.ts";
import { readTasks } from "../tasks/queries.ts";
import { noSuchTask } from "../tasks/view.ts";
import type { Context } from "./daemon-client.ts";
import { checkId } from "./tasks.ts";

export async function logs(
  { home, cwd, daemon }: Context,
  name?: string,
  { since, lines, task, onEntries }: CheckedOf<"logs"> = {},
): Promise<{ entries: LogEntry[] }> {
  const seatId = name === undefined ? undefined : requireSeatId(home, name, cwd);
  const taskId = task === undefined ? undefined : requireTaskId(home, task, cwd);
  await daemon.revive();
  const pages = pagesOf(home, { seatId, taskId, since, lines });
  if (!onEntries) return { entries: [...pages].flat() };
  for (const page of pages) if (page.length > 0) await onEntries(masked(page));
  return { entries: [] };
}

export function readLog(home: Home, seatId: string): LogEntry[] {
  return [...pagesOf(home, { seatId })].flat();
}

export function requireTaskId(home: Home, start: string, cwd: string): string {
  const task = readTasks(home, (tasks) => tasks.find(checkId(start), projectOf(cwd)));
  if (!task) throw noSuchTask(start);
  return task.id;
}

/** With `lines` or a task, it reads only as much as it must. */
function* pagesOf(
  home: Home,
  { seatId, taskId, since = 0, lines }: { seatId?: string; taskId?: string; since?: number; lines?: number },
): Generator<LogEntry[]> {
  const reader = new JournalReader(home, { after: 0, seatId, since }, false);
  try {
    if (taskId !== undefined) {
      const entries = byTime(entriesOf(reader.readTask(taskId))).filter(({ at }) => Date.parse(at) >= since);
      yield entries.slice(Math.max(entries.length - (lines ?? Infinity), 0));
    } else if (lines !== undefined) yield byTime(entriesOf(reader.readBackwards().filter(logEntryOf).take(lines)));
    else for (const page of reader.readByTime()) yield entriesOf(page);
  } finally {
    reader.close();
  }
}

function entriesOf(events: Iterable<JournalEvent>): LogEntry[] {
  return [...events].flatMap((event) => logEntryOf(event) ?? []);
}

function byTime(entries: LogEntry[]): LogEntry[] {
  return entries.sort((a, b) => compareText(a.at, b.at) || a.seq - b.seq);
}
