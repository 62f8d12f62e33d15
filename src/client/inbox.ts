import { existsSync } from "node:fs";
import { join } from "node:path";
import { Failure } from "../api/errors.ts";
import { Channel, checked } from "../api/grammar.ts";
import { describeMesh, type MeshAddress, type MeshChoice } from "../api/mesh-address.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import { rings } from "../base/bell.ts";
import { attempt, describe, UsageError } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import { type InboxFilter, OperatorInbox } from "../journal/operator-inbox.ts";
import { ChannelReader } from "../local/channel-reader.ts";
import { Operator } from "../local/operator.ts";
import { asOperator, meshesOfSeats, meshForOperator, namesMesh } from "../local/operator-mesh.ts";
import { hearReplies, tasksHeldElsewhere } from "../local/operator-tasks.ts";
import type { Context } from "./context.ts";
import { momentOf } from "./options.ts";
import type { Client, InboxOptions } from "./types.ts";

type Mail = Awaited<ReturnType<Client["inbox"]>>;

const REJOIN_MS = 1000;

export async function inbox(context: Context, options: InboxOptions = {}): Promise<Mail> {
  const since = momentOf(options.since) ?? 0;
  if (options.channel !== undefined) return readChannel(context, options, since);
  const { onMessage, signal = new AbortController().signal, unread = false } = options;
  await context.hosts.revive();
  const [meshes, warnings] = [new Map<string, MeshChoice>(), new Set<string>()];
  const collect = async (mesh: MeshChoice): Promise<void> => {
    if (meshes.has(describeMesh(mesh))) return;
    meshes.set(describeMesh(mesh), mesh);
    await visit(context, mesh, (operator) => operator.collectMail());
    hearReplies(context.home, tasksHeldElsewhere(context.home));
  };
  // One mesh that is out of reach must not hide the mail from the others.
  const collectFrom = (choose: () => MeshChoice): Promise<unknown> =>
    attempt(() => collect(choose())).catch((error: unknown) => warnings.add(describe(error)));
  if (namesMesh(options)) await collect(meshForOperator(context, options));
  else {
    await collectFrom(() => meshForOperator(context, options));
    for (const mesh of meshesOfSeats(context, true)) await collectFrom(() => asOperator(context, mesh, options));
  }
  const filter = { after: 0, since, unread };
  if (!onMessage) return { messages: takeStored(context, filter), warnings: [...warnings] };

  warnings.forEach((warning) => context.warn(warning));
  const ended = new AbortController();
  const over = AbortSignal.any([signal, ended.signal]);
  const collecting = [...meshes.values()].map((mesh) =>
    stay(context, mesh, over, (operator) => operator.followMail(over)),
  );
  const showing = async (): Promise<void> => {
    for await (const _ of rings(context.home.operator, over)) {
      const messages = takeStored(context, filter);
      if (messages.length > 0) hearReplies(context.home, tasksHeldElsewhere(context.home));
      for (const message of messages) await onMessage(message);
    }
  };
  await Promise.all([showing(), ...collecting]).finally(() => ended.abort());
  return { messages: [], warnings: [...warnings] };
}

async function readChannel(context: Context, options: InboxOptions, since: number): Promise<Mail> {
  const { onMessage, signal = new AbortController().signal } = options;
  if (options.unread) throw new UsageError("Only your own messages can be unread. For a channel, use --since.");
  const channel = checked(Channel, options.channel, "channel");
  const reader = new ChannelReader(channel, join(context.home.operator, "history.lock"));
  const isRecent = ({ at }: OperatorMessage): boolean => Date.parse(at) >= since;
  const mesh = meshForOperator(context, options);
  await context.hosts.revive();
  const messages = ((await visit(context, mesh, (operator) => operator.readPosts(reader))) ?? []).filter(isRecent);
  if (!onMessage) return { messages, warnings: [] };
  for (const message of messages) await onMessage(message);
  await stay(context, mesh, signal, async (operator) => {
    for await (const post of operator.followPosts(reader, signal)) if (isRecent(post)) await onMessage(post);
  });
  return { messages: [], warnings: [] };
}

/** A local broker that has never run holds nothing, and is not started. */
async function visit<T>(
  { home, hosts, warn }: Context,
  mesh: MeshChoice,
  work: (operator: Operator) => Promise<T>,
): Promise<T | undefined> {
  if (mesh.kind === "local" && !existsSync(home.broker)) return undefined;
  const operator = await Operator.join(home, () => hosts.address(mesh));
  return work(operator).finally(() => operator.leave(warn));
}

/** Does `work` until `signal` aborts, and joins again after an outage. It never starts the daemon, which would undo a `down`. */
async function stay(
  { home, hosts, warn }: Context,
  mesh: MeshChoice,
  signal: AbortSignal,
  work: (operator: Operator) => Promise<void>,
): Promise<void> {
  const address = async (): Promise<MeshAddress> => {
    if (mesh.kind === "remote" || (await hosts.running()).daemon) return hosts.address(mesh);
    throw new Failure("mesh_unreachable", "The daemon is not running.");
  };
  for (let hasWarned = false; !signal.aborted; await pause(REJOIN_MS, signal)) {
    try {
      const operator = await Operator.join(home, address);
      hasWarned = false;
      await work(operator).finally(() => operator.leave(warn));
    } catch (error) {
      if (!hasWarned) warn(`Waiting for ${describeMesh(mesh)}. ${describe(error)}`);
      hasWarned = true;
    }
  }
}

/** Moves the filter on, past what it returns. */
function takeStored({ home }: Context, filter: InboxFilter): OperatorMessage[] {
  if (!existsSync(home.operator)) return [];
  const stored = new OperatorInbox(home.operator);
  try {
    const { messages, last } = stored.read(filter);
    filter.after = last;
    return messages;
  } finally {
    stored.close();
  }
}
