import { once } from "node:events";
import { pause } from "../base/time.ts";
import { Disconnected } from "../daemon/protocol.ts";
import type { Operator } from "../local/operator.ts";
import type { Hosts } from "./hosts.ts";

// A process that starts in the meantime is asked in the next round.
const ROUND_MS = 2000;

/** The same for a seat on any host of the operator's mesh. */
export async function readersAnywhere(
  hosts: Hosts,
  operator: Operator,
  messageId: string,
  signal: AbortSignal,
): Promise<string[]> {
  const found = new AbortController();
  const over = AbortSignal.any([signal, found.signal]);
  const searches = [readers(hosts, messageId, over), operator.readersElsewhere(messageId, over)];
  const names = await Promise.all(searches.map((search) => search.finally(() => found.abort())));
  return [...new Set(names.flat())];
}

/** Waits until a seat has read the message, through any restart of its supervisor. Empty if `signal` ends the wait. */
export async function readers(hosts: Hosts, messageId: string, signal: AbortSignal): Promise<string[]> {
  const over = once(signal, "abort").then((): string[] => []);
  while (!signal.aborted) {
    await hosts.revive();
    const { daemon, foreground } = await hosts.running();
    const asked = [daemon ?? [], foreground].flat().map(({ api }) => api.readers({ messageId, waitMs: ROUND_MS }));
    if (asked.length === 0) await pause(ROUND_MS, signal);
    else {
      const names = await Promise.race([...asked, over]).catch((error: unknown) =>
        error instanceof Disconnected ? [] : Promise.reject(error),
      );
      if (names.length > 0) return names;
    }
  }
  return [];
}
