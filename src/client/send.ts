import { once } from "node:events";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { UsageError } from "../base/errors.ts";
import { pause, timeLimit } from "../base/time.ts";
import { Disconnected } from "../daemon/protocol.ts";
import { Operator } from "../local/operator.ts";
import { meshForOperator, namesMesh } from "../local/operator-mesh.ts";
import type { Route } from "../mesh/subjects.ts";
import { findSeat } from "../seat/store.ts";
import type { Context } from "./context.ts";
import type { Hosts } from "./hosts.ts";
import { durationOf } from "./options.ts";
import type { SendOptions, Sent } from "./types.ts";

const DEFAULT_TIMEOUT_MS = 600_000;
// A process that starts in the meantime is asked in the next round.
const ROUND_MS = 2000;

export async function send(context: Context, target: string, text: string, options: SendOptions = {}): Promise<Sent> {
  const { home, hosts, warn, say } = context;
  if (!text.trim()) throw new UsageError("The message is empty. Give some text.");
  const timeoutMs = durationOf(options.timeout ?? DEFAULT_TIMEOUT_MS, "timeout");
  const seat = namesMesh(options) ? undefined : findSeat(home, target);
  await hosts.revive();
  const mesh = meshForOperator(context, options, seat);
  const operator = await Operator.join(home, () => hosts.address(mesh));
  try {
    const route: Route = seat
      ? { kind: "dm", to: principalOf(seat.settings.identity) }
      : await operator.resolve(target);
    if (options.reply) await operator.listen(route);
    const id = await operator.send({ route, text, mentions: route.kind === "channel" ? mentionsIn(text) : [] });
    if (seat && !isActive(seat))
      warn(
        `${target} is ${isRetired(seat) ? "retired" : "stopped"}. The message waits for: ${commandLine("restart", [target])}`,
      );
    if (route.kind === "anycast" && !(await operator.isRoleHeld(route.role)))
      warn(`No peer on the roster has the role ${route.role}. The request waits for one.`);

    if (options.wait || options.reply) say(`Waiting for ${target}`);
    const deadline = timeoutMs > 0 ? timeLimit(timeoutMs) : new AbortController().signal;
    const committedBy = options.wait ? await readers(hosts, id, deadline) : undefined;
    const reply = options.reply ? await operator.replyTo(id, deadline) : undefined;
    if (committedBy?.length === 0 || (options.reply && !reply)) {
      const look = `${commandLine("status")} and ${commandLine("inbox")}`;
      throw new Failure(
        "timeout",
        `Timed out waiting for ${target}. The message is stored (id ${id}), so do not send it again. See ${look}.`,
      );
    }
    return { id, to: target, committedBy, reply };
  } finally {
    await operator.leave(warn);
  }
}

/** Waits until a seat has read the message, through any restart of its supervisor. Empty if `signal` ends the wait. */
async function readers(hosts: Hosts, messageId: string, signal: AbortSignal): Promise<string[]> {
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

function mentionsIn(text: string): string[] {
  return [...text.matchAll(/(?<![\w@.])@([\p{L}\p{N}_-]+)/gu)].flatMap((match) => match[1] ?? []);
}
