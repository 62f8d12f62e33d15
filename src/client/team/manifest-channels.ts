import { randomUUID } from "node:crypto";
import type { MeshAddress } from "../../api/mesh-address.ts";
import type { ManifestExtras } from "../../config/manifest.ts";
import { dial } from "../../mesh/dial.ts";
import { writeRegistry } from "../../mesh/registry.ts";

/** An agent's creds may not write the registry, so on such a mesh that stays the job of `cotal up -f`. */
export async function declareChannels(address: MeshAddress, { channels, defaults }: ManifestExtras): Promise<void> {
  if (address.creds) return;
  const wire = await dial(address, { name: "manifest", actor: randomUUID().replaceAll("-", "") });
  await writeRegistry(wire, channels, defaults).finally(() => wire.nc.close());
}
