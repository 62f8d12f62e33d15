import type { MeshFlags } from "../../api/seat-options.ts";
import { shellLine } from "../../base/text.ts";
import { formatLink, variablesBesideLink } from "../../config/link.ts";
import { versionWarning } from "../../daemon/broker/process.ts";
import type { Context } from "../daemon-client.ts";
import type { Client } from "../types.ts";
import { meshForLink } from "./operator-mesh.ts";

// Time to paste the link into another terminal.
const KEEP_BROKER_MS = 600_000;

export async function link(context: Context, flags: MeshFlags = {}): ReturnType<Client["link"]> {
  const { daemon } = context;
  const mesh = await meshForLink(context, flags);
  await daemon.revive();
  const { address, version } =
    mesh.kind === "local" ? await daemon.localMesh(mesh.space, KEEP_BROKER_MS) : { ...mesh, version: undefined };
  const variables = variablesBesideLink(address);
  const warnings = [
    version && versionWarning(version),
    (address.creds ?? address.needsCreds) && "The mesh is authenticated, so each peer also needs its own creds.",
    variables.length > 0 && `A link cannot say all that this mesh needs. Also set: ${shellLine(variables)}`,
  ].flatMap((text) => text || []);
  return { link: formatLink(address), space: address.space, servers: address.servers, warnings };
}
