import type { JournalEvent } from "../api/events.ts";
import { JournalReader } from "../journal/reader.ts";
import type { Caller } from "../local/caller.ts";
import { storedSeats } from "./hosts.ts";
import { momentOf } from "./options.ts";
import type { EventOptions } from "./types.ts";

/** Takes its place in the journal now, and not when it is first read, so that nothing in between is missed. */
export function events(
  { home, cwd }: Caller,
  { seat, after, since, signal }: EventOptions = {},
): AsyncGenerator<JournalEvent, void> {
  const start = after ?? (since === undefined ? JournalReader.end(home) : 0);
  const from = momentOf(since);
  const stopped = new AbortController();
  const stream = (async function* (): AsyncGenerator<JournalEvent, void> {
    const seatId = seat === undefined ? undefined : (await storedSeats()).requireSeatId(home, seat, cwd);
    const reader = new JournalReader(
      home,
      { after: start, seatId, since: from },
      start > 0 || (after === undefined && since === undefined),
    );
    yield* reader.follow(signal ? AbortSignal.any([signal, stopped.signal]) : stopped.signal);
  })();
  // A generator that is waiting for its next event would otherwise not hear that it has been closed.
  const close = stream.return.bind(stream);
  return Object.assign(stream, { return: () => (stopped.abort(), close()) });
}
