import * as v from "valibot";

const Optional = v.optional(v.string());

export const MeshAddress = v.object({
  space: v.string(),
  servers: v.array(v.string()),
  tls: v.boolean(),
  /** Path of a private certificate authority, which is then the only one trusted. */
  ca: Optional,
  /** Path of one that is trusted beside the public ones. */
  extraCa: Optional,
  token: Optional,
  user: Optional,
  pass: Optional,
  /** Path of a creds file. It makes the mesh an authenticated one. */
  creds: Optional,
  /** The mesh is known to be authenticated, so there is no point in dialling without creds. */
  needsCreds: v.optional(v.boolean()),
  /** How many copies a cluster keeps of each stream and bucket that we create. It says nothing of which mesh this is. */
  replicas: v.optional(v.number()),
});
export type MeshAddress = v.InferOutput<typeof MeshAddress>;

export const MeshChoice = v.variant("kind", [
  v.object({ kind: v.literal("local"), space: v.string() }),
  v.object({ kind: v.literal("remote"), space: v.string(), address: MeshAddress, channels: v.array(v.string()) }),
]);
export type MeshChoice = v.InferOutput<typeof MeshChoice>;

/** How a person names a mesh, in flags or in a team file. */
export interface MeshFlags {
  link?: string;
  server?: string;
  space?: string;
  creds?: string;
  "tls-ca"?: string;
}

export function describeMesh(mesh: MeshChoice): string {
  if (mesh.kind === "local") return `the local mesh (space ${mesh.space})`;
  return `${mesh.address.servers.join(", ")} (space ${mesh.space})`;
}
