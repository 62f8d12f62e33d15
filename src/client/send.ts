import { randomUUID } from "node:crypto";
import { adviceText, commandLine, fixLine, withSeatRef } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { Channel, checked, Role } from "../api/grammar.ts";
import type { MeshChoice } from "../api/mesh-address.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { hasCode, UsageError } from "../base/errors.ts";
import { timeLimit } from "../base/time.ts";
import { projectOf } from "../config/checkout.ts";
import { exportedAdvice, refuseMailIfLeft } from "../seat/exported.ts";
import { findSeat, refOf } from "../seat/store.ts";
import { JournalReader } from "../store/journal/reader.ts";
import { readTasks } from "../tasks/queries.ts";
import { noSuchTask } from "../tasks/view.ts";
import type { Context } from "./daemon-client.ts";
import { meshForOperator, namesMesh } from "./mesh/operator-mesh.ts";
import { checkId } from "./tasks.ts";
import type { Sent } from "./types.ts";

// Shorter input is simply read, and the send itself refuses what the broker would.
const ASK_ABOVE_BYTES = 256 * 1024;

/** Reads a message from a stream, and gives up as soon as it is longer than the broker takes. */
async function readMessage(
  stream: AsyncIterable<Uint8Array | string>,
  maxPayload: () => Promise<number>,
): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  let limit: number | undefined;
  for await (const chunk of stream) {
    size += Buffer.byteLength(chunk);
    if (size > ASK_ABOVE_BYTES && size > (limit ??= await maxPayload()))
      throw new Failure(
        "message_too_large",
        `The message is longer than the ${limit} bytes that the broker's max_payload allows. Shorten it, or send a file's path.`,
      );
    chunks.push(Buffer.from(chunk));
  }
  return new TextDecoder().decode(Buffer.concat(chunks));
}

const DEFAULT_TIMEOUT_MS = 600_000;

export async function send(
  context: Context,
  target: string,
  message: string | AsyncIterable<Uint8Array | string>,
  options: CheckedOf<"send"> = {},
): Promise<Sent> {
  const { home, daemon, warn, say } = context;
  if (options.timeout !== undefined && !options.wait && !options.reply && !options.result)
    throw new UsageError(
      "--timeout limits how long --wait, --reply or --result waits, and you gave none of them. To limit the work on a task, give its seat --task-timeout.",
    );
  const timeoutMs = options.timeout ?? (options.result ? 0 : DEFAULT_TIMEOUT_MS);
  const seat = namesMesh(options) ? undefined : findSeat(home, target, context.cwd);
  refuseMailIfLeft(seat);
  const { key } = options;
  const isTask = Boolean(options.task || options.result || key || options.after?.length);
  const blockers = options.after?.flatMap((start) => blockerNamed(context, checkId(start)));
  if (isTask && target.startsWith("#"))
    throw new UsageError("A task has one holder, so it cannot go to a channel. Send it to a seat or an @role.");
  const address = seat ? target : checkedTarget(target);
  const mesh = await meshForOperator(context, options, seat);
  const where = daemon.on(mesh);
  const maxPayload = async (): Promise<number> => (await daemon.call((api) => api.maxPayload(where))) ?? Infinity;
  const text = typeof message === "string" ? message : await readMessage(message, maxPayload);
  if (!text.trim()) throw new UsageError("The message is empty. Give some text.");
  const isForRole = address.startsWith("@");
  if (options.reply || options.result) await listen(context, mesh, address);
  const [newId, after] = [randomUUID(), options.reply ? JournalReader.end(home) : 0];
  const request = {
    id: newId,
    key,
    project: projectOf(context.cwd),
    after: blockers,
    target: address,
    seatId: seat?.id,
    text,
    isTask: isTask || isForRole,
    asksOtherHosts: options.wait === true,
  };
  const { earlier, isShared, hasMoved, warnings } = await daemon.call((api) => api.send({ ...where, ...request }));
  const id = earlier ?? newId;
  // This throws if the earlier task has been deleted, and so cannot be waited for.
  if (key && earlier && options.result) readTasks(home, (tasks) => tasks.find(key, request.project));
  if (seat?.exported && !hasMoved)
    warn(`The message waits until ${target} runs again. ${adviceText(exportedAdvice(refOf(home, seat)))}`);
  else if (seat && !isActive(seat) && !hasMoved) {
    const [state, verb] = seat.wish.paused
      ? ["paused", "resume"]
      : [isRetired(seat) ? "retired" : "stopped", "restart"];
    // A restart does not help a seat that a limit has stopped, and leaves the rest of a stopped team down.
    const { code, by, paused } = seat.wish;
    const { fix } = withSeatRef(seat.wish, () => refOf(home, seat));
    const cure = fix && (code || (by === "down" && !paused)) ? fixLine(fix) : undefined;
    warn(`${target} is ${state}. The message waits for: ${cure ?? commandLine(verb, [refOf(home, seat)])}`);
  }
  for (const warning of warnings) warn(warning);
  options.onSent?.(id);

  const sent = { id, to: target, isRepeat: earlier === undefined ? undefined : true };
  if (!options.wait && !options.reply && !options.result) return sent;
  say(`Waiting for ${target}`);
  const { answerTo, readers } = await import("./replies.ts");
  const { resultOf } = await import("./task-result.ts");
  const deadline = timeoutMs > 0 ? timeLimit(timeoutMs) : new AbortController().signal;
  const question = { id, mesh, isForRole, seatId: hasMoved ? undefined : seat?.id, after };
  const answer = options.reply ? await answerTo(context, question, deadline) : undefined;
  const task = options.result ? await resultOf(context, id, deadline, hasMoved) : undefined;
  const committedBy = options.wait ? await readers(context, id, deadline, isShared ? mesh : undefined) : undefined;
  if (committedBy?.length === 0 || (options.reply && !answer) || (options.result && !task)) {
    const look = `${commandLine("status")} and ${commandLine(options.result ? "tasks" : "inbox")}`;
    throw new Failure(
      "timeout",
      `Timed out waiting for ${target}. The message is stored (id ${id}), so do not send it again. See ${look}.`,
    );
  }
  return { ...sent, committedBy, task, ...answer };
}

/** A task that is done and deleted need not be waited for. */
function blockerNamed({ home, cwd }: Context, start: string): string[] {
  const project = projectOf(cwd);
  const ids = readTasks(home, (tasks) => {
    const keyed = tasks.keyed(project, start);
    if (keyed?.state === "done" && !tasks.get(keyed.id)) return [];
    const task = tasks.find(start, project);
    return task && [task.id];
  });
  if (!ids) throw noSuchTask(start);
  return ids;
}

export function checkedTarget(target: string): string {
  if (target.startsWith("#")) return `#${checked(Channel, target, "channel")}`;
  return target.startsWith("@") ? `@${checked(Role, target.slice(1), "role")}` : target;
}

/** To be done before sending, or the answer could come first. */
async function listen({ daemon }: Context, mesh: MeshChoice, address: string): Promise<void> {
  const channel = address.startsWith("#") ? address.slice(1) : undefined;
  await daemon.listen(mesh, channel).catch((cause: unknown) => {
    if (channel === undefined || !hasCode(cause, "mesh_denied")) throw cause;
    throw new Failure(
      "mesh_denied",
      `Nothing was sent: the operator may not read #${channel}, and so would miss the answer. Leave out --reply.`,
      { cause },
    );
  });
}
