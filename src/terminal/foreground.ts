import { logEntryOf } from "../api/events.ts";
import { describe, type Warn } from "../base/errors.ts";
import type { Client, EventOptions, LogEntry } from "../client/index.ts";

// Time for the last lines to reach a pipe.
const EXIT_DELAY_MS = 100;
// One signal often comes twice: npm passes on what its group has had already, and a library raises it again.
const ECHO_MS = 1000;

/** Gives a signal for the first time that this process is told to stop, and another for the second. */
export function stopSignals(): { signal: AbortSignal; forceSignal: AbortSignal; stop: () => void } {
  const [told, toldAgain] = [new AbortController(), new AbortController()];
  let firstAt = Infinity;
  const stop = (): void => {
    (performance.now() - firstAt > ECHO_MS ? toldAgain : told).abort();
    firstAt = Math.min(firstAt, performance.now());
  };
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"] as const) process.on(signal, stop);
  // Once the terminal has closed every write fails, and oclif's listener would end the process before Pi's tools.
  for (const screen of [process.stdout, process.stderr])
    screen.removeAllListeners("error").on("error", () => told.abort());
  return { signal: told.signal, forceSignal: toldAgain.signal, stop };
}

/** Shows log entries as they come. The returned function shows the rest, and stops. */
export function followLog(
  client: Client,
  from: Omit<EventOptions, "signal">,
  show: (entry: LogEntry) => void,
  warn: Warn,
): () => Promise<void> {
  const ended = new AbortController();
  const events = client.events({ ...from, signal: ended.signal });
  const showAll = async (): Promise<void> => {
    for await (const event of events) {
      const entry = logEntryOf(event);
      if (entry) show(entry);
    }
  };
  const showing = showAll().catch((error: unknown) => warn(`The log cannot be shown: ${describe(error)}`));
  return () => (ended.abort(), showing);
}

/** A dial or a send that waits on a dead broker must not hold the process past its launcher's patience. */
export function exitSoon(): void {
  setTimeout(() => process.exit(), EXIT_DELAY_MS).unref();
}
