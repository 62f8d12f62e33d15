import { describeMesh, type MeshChoice } from "../../api/mesh-address.ts";
import { UsageError } from "../../base/errors.ts";

/** Sets up the spaces of the meshes for which replicas were asked, and gives what to warn of. */
export async function prepareReplicas(meshes: MeshChoice[]): Promise<string[]> {
  const asked = meshes.filter((mesh) => mesh.kind === "remote").filter(({ address }) => address.replicas);
  if (asked.length === 0) return [];
  const { replicateSpace } = await import("./replicated-space.ts");
  const warnings: string[] = [];
  for (const [name, alike] of Map.groupBy(asked, describeMesh)) {
    const [mesh, ...others] = alike as [(typeof alike)[number], ...typeof alike];
    if (others.some(({ address }) => address.replicas !== mesh.address.replicas))
      throw new UsageError(`replicas: the seats on ${name} share their streams, so they must ask for the same number.`);
    warnings.push(...(await replicateSpace(mesh.address)));
  }
  return [...new Set(warnings)];
}
