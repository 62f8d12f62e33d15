import type { CheckedOf } from "../api/commands.ts";
import type { JournalEvent } from "../api/events.ts";
import { belongsToTask, JournalReader } from "../store/journal/reader.ts";
import { type Caller, changes, storedSeats } from "./daemon-client.ts";

/** Takes its place in the journal now, and not when it is first read, so that nothing in between is missed. */
export function events(
  { home, cwd }: Caller,
  { seat, task, after, since, signal }: CheckedOf<"events"> = {},
  openHome: () => Promise<void> = () => Promise.resolve(),
): AsyncGenerator<JournalEvent, void> {
  const start = after ?? (since === undefined ? JournalReader.end(home) : 0);
  const stopped = new AbortController();
  const stream = (async function* (): AsyncGenerator<JournalEvent, void> {
    await openHome();
    const seatId = seat === undefined ? undefined : (await storedSeats()).requireSeatId(home, seat, cwd);
    const over = signal ? AbortSignal.any([signal, stopped.signal]) : stopped.signal;
    if (task !== undefined) {
      // Whether a seat is at work on the task may have been said long before.
      const taskId = (await import("./logs.ts")).requireTaskId(home, task, cwd);
      const [belongs, reader] = [belongsToTask(taskId), new JournalReader(home, { after: 0, seatId }, false)];
      reader.skipToTask(taskId);
      for await (const event of reader.follow(changes(home, "log", over)))
        if (belongs(event) && event.seq > start && Date.parse(event.at) >= (since ?? 0)) yield event;
      return;
    }
    const reader = new JournalReader(
      home,
      { after: start, seatId, since },
      start > 0 || (after === undefined && since === undefined),
    );
    yield* reader.follow(changes(home, "log", over));
  })();
  // A generator that is waiting for its next event would otherwise not hear that it has been closed.
  const close = stream.return.bind(stream);
  return Object.assign(stream, { return: () => (stopped.abort(), close()) });
}
