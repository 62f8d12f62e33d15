import { existsSync } from "node:fs";
import type { DaemonApi } from "../api/calls.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { Channel, checked } from "../api/grammar.ts";
import { describeMesh, type MeshChoice } from "../api/mesh-address.ts";
import type { OperatorMessage } from "../api/operator.ts";
import { attempt, CodedError, describe, UsageError } from "../base/errors.ts";
import type { Home } from "../config/home.ts";
import { Disconnected } from "../daemon/protocol.ts";
import { changes, type Context } from "./daemon-client.ts";
import { asOperator, meshesOfSeats, meshForOperator, namesMesh } from "./mesh/operator-mesh.ts";
import type { Client } from "./types.ts";

type Mail = Awaited<ReturnType<Client["inbox"]>>;

export async function inbox(context: Context, options: CheckedOf<"inbox"> = {}): Promise<Mail> {
  const { home, daemon } = context;
  const since = options.since ?? 0;
  if (options.channel !== undefined) return readChannel(context, options, since);
  const { onMessage, signal = new AbortController().signal, unread = false } = options;
  const [meshes, warnings] = [new Map<string, MeshChoice>(), new Set<string>()];
  const collect = async (mesh: MeshChoice): Promise<void> => {
    if (meshes.has(describeMesh(mesh))) return;
    meshes.set(describeMesh(mesh), mesh);
    if (mayHoldMail(home, mesh)) await daemon.call((api) => api.collectMail(daemon.on(mesh)));
  };
  // One mesh that is out of reach must not hide the mail from the others.
  const collectFrom = (choose: () => MeshChoice | Promise<MeshChoice>): Promise<unknown> =>
    attempt(async () => collect(await choose())).catch((error: unknown) => warnings.add(describe(error)));
  if (namesMesh(options)) await collect(await meshForOperator(context, options));
  else {
    await collectFrom(() => meshForOperator(context, options));
    for (const mesh of meshesOfSeats(context, true)) await collectFrom(() => asOperator(context, mesh, options));
  }
  const filter = { after: 0, since, unread };
  const take = async (api: DaemonApi): Promise<OperatorMessage[]> => {
    const { messages, last } = await api.takeMail(filter);
    filter.after = last;
    return messages;
  };
  const messages = existsSync(home.state) ? await daemon.call(take) : [];
  if (!onMessage) return { messages, warnings: [...warnings] };
  warnings.forEach((warning) => context.warn(warning));
  for (const message of messages) await onMessage(message);
  await follow(context, [...meshes.values()], undefined, signal, async (api) => {
    for (const message of await take(api)) await onMessage(message);
  });
  return { messages: [], warnings: [...warnings] };
}

async function readChannel(context: Context, options: CheckedOf<"inbox">, since: number): Promise<Mail> {
  const { home, daemon } = context;
  const { onMessage, signal = new AbortController().signal } = options;
  if (options.unread) throw new UsageError("Only your own messages can be unread. For a channel, use --since.");
  const channel = checked(Channel, options.channel, "channel");
  const mesh = await meshForOperator(context, options);
  let cursor: Parameters<DaemonApi["readChannel"]>[0]["cursor"];
  const read = async (api: DaemonApi): Promise<OperatorMessage[]> => {
    const page = await api.readChannel({ ...daemon.on(mesh), channel, cursor });
    cursor = page.cursor;
    return page.posts.filter(({ at }) => Date.parse(at) >= since);
  };
  const messages = mayHoldMail(home, mesh) ? await daemon.call(read) : [];
  if (!onMessage) return { messages, warnings: [] };
  for (const message of messages) await onMessage(message);
  await follow(context, [mesh], channel, signal, async (api) => {
    for (const post of await read(api)) await onMessage(post);
  });
  return { messages: [], warnings: [] };
}

/** A local broker that has never run holds nothing, and is not started. */
function mayHoldMail(home: Home, mesh: MeshChoice): boolean {
  return mesh.kind === "remote" || existsSync(home.broker);
}

/** Calls `show` at each change, through any outage. Only a remote mesh is worth starting a daemon for, after a `down`. */
async function follow(
  { home, daemon, warn }: Context,
  meshes: MeshChoice[],
  channel: string | undefined,
  signal: AbortSignal,
  show: (api: DaemonApi) => Promise<void>,
): Promise<void> {
  const listening = new Map<MeshChoice, DaemonApi>();
  const troubled = new Set<MeshChoice | undefined>();
  const warningOnce = async (mesh: MeshChoice | undefined, work: () => Promise<unknown>): Promise<void> => {
    try {
      await work();
      troubled.delete(mesh);
    } catch (error) {
      if (!(error instanceof CodedError)) throw error;
      if (error instanceof Disconnected || troubled.has(mesh)) return;
      warn(`Waiting for ${mesh ? describeMesh(mesh) : "the mesh"}. ${describe(error)}`);
      troubled.add(mesh);
    }
  };
  for await (const _ of changes(home, "tasks", signal)) {
    const api = meshes.some(({ kind }) => kind === "remote") ? await daemon.api() : (await daemon.running())?.api;
    if (!api) {
      await warningOnce(undefined, () => Promise.reject(new Failure("mesh_unreachable", "The daemon is not running.")));
      continue;
    }
    for (const mesh of meshes.filter((each) => listening.get(each) !== api))
      await warningOnce(mesh, () => api.listen({ ...daemon.on(mesh), channel }).then(() => listening.set(mesh, api)));
    await warningOnce(undefined, () => show(api));
  }
}
