import { existsSync } from "node:fs";
import type { MeshChoice, MeshFlags } from "../api/mesh-address.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import { attempt, describe } from "../base/errors.ts";
import { formatLink } from "../config/link.ts";
import { versionWarning } from "../daemon/broker-binary.ts";
import { OperatorInbox } from "../journal/operator-inbox.ts";
import { Operator } from "../local/operator.ts";
import { asOperator, meshesOfSeats, meshForLink, meshForOperator, namesMesh } from "../local/operator-mesh.ts";
import { hearReplies, tasksHeldElsewhere } from "../local/operator-tasks.ts";
import type { Context } from "./context.ts";
import { momentOf } from "./options.ts";
import type { Client, Moment } from "./types.ts";

// Time to paste the link into another terminal.
const KEEP_BROKER_MS = 600_000;

export async function inbox(context: Context, flags: MeshFlags & { since?: Moment } = {}): ReturnType<Client["inbox"]> {
  const since = momentOf(flags.since) ?? 0;
  await context.hosts.revive();
  const warnings = new Set<string>();
  // One mesh that is out of reach must not hide the mail from the others.
  const collectFrom = (choose: () => MeshChoice): Promise<unknown> =>
    attempt(() => collect(context, choose())).catch((error: unknown) => warnings.add(describe(error)));
  if (namesMesh(flags)) await collect(context, meshForOperator(context, flags));
  else {
    await collectFrom(() => meshForOperator(context, flags));
    for (const mesh of meshesOfSeats(context, true)) await collectFrom(() => asOperator(context, mesh, flags));
  }
  return { messages: storedMail(context, since), warnings: [...warnings] };
}

export async function link(context: Context, flags: MeshFlags = {}): ReturnType<Client["link"]> {
  const { hosts } = context;
  const mesh = meshForLink(context, flags);
  await hosts.revive();
  const { address, version } =
    mesh.kind === "local" ? await hosts.localMesh(mesh.space, KEEP_BROKER_MS) : { ...mesh, version: undefined };
  const warnings = [
    version && versionWarning(version),
    (address.creds ?? address.needsCreds) && "The mesh is authenticated, so each peer also needs its own creds.",
  ].flatMap((text) => text || []);
  return { link: formatLink(address), space: address.space, servers: address.servers, warnings };
}

async function collect({ home, hosts, warn }: Context, mesh: MeshChoice): Promise<void> {
  if (mesh.kind === "local" && !existsSync(home.broker)) return;
  const operator = await Operator.join(home, () => hosts.address(mesh));
  await operator.collectMail().finally(() => operator.leave(warn));
  hearReplies(home, tasksHeldElsewhere(home));
}

function storedMail({ home }: Context, since: number): OperatorMessage[] {
  if (!existsSync(home.operator)) return [];
  const stored = new OperatorInbox(home.operator);
  try {
    return stored.since(since);
  } finally {
    stored.close();
  }
}
