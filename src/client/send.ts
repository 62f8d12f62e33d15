import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { UsageError } from "../base/errors.ts";
import { timeLimit } from "../base/time.ts";
import { JournalReader } from "../journal/reader.ts";
import { Operator } from "../local/operator.ts";
import { meshForOperator, namesMesh } from "../local/operator-mesh.ts";
import type { Route } from "../mesh/subjects.ts";
import { findSeat } from "../seat/store.ts";
import { answerTo } from "./answer.ts";
import type { Context } from "./context.ts";
import { readMessage } from "./message-text.ts";
import { durationOf } from "./options.ts";
import { readers } from "./readers.ts";
import type { SendOptions, Sent } from "./types.ts";

const DEFAULT_TIMEOUT_MS = 600_000;

export async function send(
  context: Context,
  target: string,
  message: string | AsyncIterable<Uint8Array | string>,
  options: SendOptions = {},
): Promise<Sent> {
  const { home, hosts, warn, say } = context;
  const timeoutMs = durationOf(options.timeout ?? DEFAULT_TIMEOUT_MS, "timeout");
  const seat = namesMesh(options) ? undefined : findSeat(home, target);
  const join = async (): Promise<Operator> => {
    await hosts.revive();
    const mesh = meshForOperator(context, options, seat);
    return Operator.join(home, () => hosts.address(mesh));
  };
  const maxPayload = (): Promise<number> => join().then((peer) => peer.maxPayload().finally(() => peer.leave(warn)));
  const text = typeof message === "string" ? message : await readMessage(message, maxPayload);
  if (!text.trim()) throw new UsageError("The message is empty. Give some text.");
  const operator = await join();
  try {
    const route: Route = seat
      ? { kind: "dm", to: principalOf(seat.settings.identity) }
      : await operator.resolve(target);
    if (options.reply) await operator.listen(route);
    const after = options.reply ? JournalReader.end(home) : 0;
    const id = await operator.send({ route, text, mentions: route.kind === "channel" ? mentionsIn(text) : [] });
    if (seat && !isActive(seat))
      warn(
        `${target} is ${isRetired(seat) ? "retired" : "stopped"}. The message waits for: ${commandLine("restart", [target])}`,
      );
    if (route.kind === "anycast" && !(await operator.isRoleHeld(route.role)))
      warn(`No peer on the roster has the role ${route.role}. The request waits for one.`);

    if (options.wait || options.reply) say(`Waiting for ${target}`);
    const deadline = timeoutMs > 0 ? timeLimit(timeoutMs) : new AbortController().signal;
    const question = { id, route, seatId: seat?.id, after };
    const answer = options.reply ? await answerTo(context, operator, question, deadline) : undefined;
    const committedBy = options.wait ? await readers(hosts, id, deadline) : undefined;
    if (committedBy?.length === 0 || (options.reply && !answer)) {
      const look = `${commandLine("status")} and ${commandLine("inbox")}`;
      throw new Failure(
        "timeout",
        `Timed out waiting for ${target}. The message is stored (id ${id}), so do not send it again. See ${look}.`,
      );
    }
    return { id, to: target, committedBy, ...answer };
  } finally {
    await operator.leave(warn);
  }
}

function mentionsIn(text: string): string[] {
  return [...text.matchAll(/(?<![\w@.])@([\p{L}\p{N}_-]+)/gu)].flatMap((match) => match[1] ?? []);
}
