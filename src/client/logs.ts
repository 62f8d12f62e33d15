import type { LogEntry } from "../api/events.ts";
import { logEntryOf } from "../api/log-entry.ts";
import type { Home } from "../config/home.ts";
import { JournalReader } from "../journal/reader.ts";
import { requireSeatId } from "../local/stored-seats.ts";
import type { Context } from "./context.ts";
import { momentOf } from "./options.ts";
import type { Moment } from "./types.ts";

export async function logs(
  { home, cwd, hosts }: Context,
  name?: string,
  options: { since?: Moment } = {},
): Promise<{ entries: LogEntry[] }> {
  const seatId = name === undefined ? undefined : requireSeatId(home, name, cwd);
  const since = momentOf(options.since);
  await hosts.revive();
  return { entries: readLog(home, seatId, since) };
}

export function readLog(home: Home, seatId: string | undefined, since?: number): LogEntry[] {
  const reader = new JournalReader(home, { after: 0, seatId, since }, false);
  try {
    // Old text logs are taken in one seat at a time, so their order in the journal is not that of time.
    return [...reader.read()]
      .flatMap((event) => logEntryOf(event) ?? [])
      .sort((a, b) => Number(a.at > b.at) - Number(a.at < b.at));
  } finally {
    reader.close();
  }
}
