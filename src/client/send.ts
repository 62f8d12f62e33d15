import { adviceText, commandLine, fixLine, withSeatRef } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import { isActive, isRetired } from "../api/seat-record.ts";
import { UsageError } from "../base/errors.ts";
import { didYouMean } from "../base/near-words.ts";
import { timeLimit } from "../base/time.ts";
import { isLocalMeshShared } from "../hosts/sites.ts";
import { JournalReader } from "../journal/reader.ts";
import { Operator } from "../local/operator.ts";
import { meshForOperator, namesMesh } from "../local/operator-mesh.ts";
import { sendTask } from "../local/operator-tasks.ts";
import type { Route } from "../mesh/subjects.ts";
import { exportedAdvice, refuseMailIfLeft } from "../seat/exported.ts";
import { findSeat, refOf } from "../seat/store.ts";
import { answerTo } from "./answer.ts";
import type { Context } from "./context.ts";
import { readMessage } from "./message-text.ts";
import { durationOf } from "./options.ts";
import { readers, readersAnywhere } from "./readers.ts";
import { resultOf } from "./task-result.ts";
import type { SendOptions, Sent } from "./types.ts";

const DEFAULT_TIMEOUT_MS = 600_000;

export async function send(
  context: Context,
  target: string,
  message: string | AsyncIterable<Uint8Array | string>,
  options: SendOptions = {},
): Promise<Sent> {
  const { home, hosts, warn, say } = context;
  const timeoutMs = durationOf(options.timeout ?? (options.result ? 0 : DEFAULT_TIMEOUT_MS), "timeout");
  const seat = namesMesh(options) ? undefined : findSeat(home, target, context.cwd);
  refuseMailIfLeft(seat);
  const isTask = options.task === true || options.result === true;
  if (isTask && target.startsWith("#"))
    throw new UsageError("A task has one holder, so it cannot go to a channel. Send it to a seat or an @role.");
  if (options.result && options.reply) throw new UsageError("Give --result or --reply, not both.");
  const mesh = (): MeshChoice => meshForOperator(context, options, seat);
  const join = async (): Promise<Operator> => {
    await hosts.revive();
    const chosen = mesh();
    return Operator.join(home, () => hosts.address(chosen));
  };
  const maxPayload = (): Promise<number> => join().then((peer) => peer.maxPayload().finally(() => peer.leave(warn)));
  const text = typeof message === "string" ? message : await readMessage(message, maxPayload);
  if (!text.trim()) throw new UsageError("The message is empty. Give some text.");
  const operator = await join();
  try {
    const route: Route = seat
      ? { kind: "dm", to: principalOf(seat.settings.identity) }
      : await operator.resolve(target);
    const chosen = mesh();
    const isShared = chosen.kind === "remote" || isLocalMeshShared(home, chosen.space);
    const hasMoved = seat && isShared && !isActive(seat) && (await operator.runsElsewhere(seat.settings));
    if (options.wait && !seat && isShared && !(await operator.mayAskOtherHosts()))
      warn("This mesh's rights forbid asking other hosts, so --wait sees only the seats of this home.");
    if (options.reply || options.result) await operator.listen(route);
    const after = options.reply ? JournalReader.end(home) : 0;
    const to = route.kind === "anycast" ? `@${route.role}` : isTask && route.kind === "dm" ? route.to : undefined;
    const name = route.kind === "anycast" ? to : seat?.settings.spec.name;
    const id = to
      ? await sendTask(home, operator, { mesh: describeMesh(chosen), to: { id: to, name: name ?? target }, text })
      : await operator.send({ route, text, mentions: route.kind === "channel" ? mentionsIn(text) : [] });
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
    if (route.kind === "anycast" && !(await operator.isRoleHeld(route.role)))
      warn(
        `No peer on the roster has the role ${route.role}. The request waits for one.${didYouMean(target, await operator.addresses())}`,
      );
    if (route.kind === "channel" && !(await operator.mayBeHeard(route.channel)))
      warn(
        `No peer on the roster has joined #${route.channel}, so nobody hears the post now. Check the channel's name.`,
      );

    if (options.wait || options.reply || options.result) say(`Waiting for ${target}`);
    const deadline = timeoutMs > 0 ? timeLimit(timeoutMs) : new AbortController().signal;
    const question = { id, route, seatId: hasMoved ? undefined : seat?.id, after };
    const answer = options.reply ? await answerTo(context, operator, question, deadline) : undefined;
    if (answer && "reply" in answer) operator.markRead(answer.reply.id);
    const task = options.result ? await resultOf(context, operator, id, deadline, hasMoved) : undefined;
    const committedBy = options.wait
      ? await (isShared ? readersAnywhere(hosts, operator, id, deadline) : readers(hosts, id, deadline))
      : undefined;
    if (committedBy?.length === 0 || (options.reply && !answer) || (options.result && !task)) {
      const look = `${commandLine("status")} and ${commandLine(options.result ? "tasks" : "inbox")}`;
      throw new Failure(
        "timeout",
        `Timed out waiting for ${target}. The message is stored (id ${id}), so do not send it again. See ${look}.`,
      );
    }
    return { id, to: target, committedBy, task, ...answer };
  } finally {
    await operator.leave(warn);
  }
}

function mentionsIn(text: string): string[] {
  return [...text.matchAll(/(?<![\w@.])@([\p{L}\p{N}_-]+)/gu)].flatMap((match) => match[1] ?? []);
}
