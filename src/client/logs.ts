import type { CheckedOf } from "../api/commands.ts";
import { type JournalEvent, type LogEntry, logEntryOf } from "../api/events.ts";
import { projectOf } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { requireSeatId } from "../seat/store.ts";
import { belongsToTask, JournalReader } from "../store/journal/reader.ts";
import { readTasks } from "../tasks/queries.ts";
import { noSuchTask } from "../tasks/view.ts";
import type { Context } from "./daemon-client.ts";
import { checkId } from "./tasks.ts";

export async function logs(
  { home, cwd, daemon }: Context,
  name?: string,
  { since, lines, task }: CheckedOf<"logs"> = {},
): Promise<{ entries: LogEntry[] }> {
  const seatId = name === undefined ? undefined : requireSeatId(home, name, cwd);
  const taskId = task === undefined ? undefined : requireTaskId(home, task, cwd);
  await daemon.revive();
  if (taskId !== undefined) {
    const entries = entriesOf(new JournalReader(home, { after: 0, seatId }, false), (reader) =>
      reader.read().filter(belongsToTask(taskId)),
    ).filter(({ at }) => Date.parse(at) >= (since ?? 0));
    return { entries: entries.slice(Math.max(entries.length - (lines ?? Infinity), 0)) };
  }
  return { entries: readLog(home, seatId, since, lines) };
}

/** With `lines`, it reads only as far back as it must. */
export function readLog(home: Home, seatId: string | undefined, since?: number, lines?: number): LogEntry[] {
  return entriesOf(new JournalReader(home, { after: 0, seatId, since }, false), (reader) =>
    lines === undefined ? reader.read() : reader.readBackwards().filter(logEntryOf).take(lines),
  );
}

export function requireTaskId(home: Home, start: string, cwd: string): string {
  const task = readTasks(home, (tasks) => tasks.find(checkId(start), projectOf(cwd)));
  if (!task) throw noSuchTask(start);
  return task.id;
}

function entriesOf(reader: JournalReader, choose: (reader: JournalReader) => Iterable<JournalEvent>): LogEntry[] {
  try {
    // Old text logs are taken in one seat at a time, so their order in the journal is not that of time.
    return [...choose(reader)]
      .flatMap((event) => logEntryOf(event) ?? [])
      .sort((a, b) => Number(a.at > b.at) - Number(a.at < b.at) || a.seq - b.seq);
  } finally {
    reader.close();
  }
}
