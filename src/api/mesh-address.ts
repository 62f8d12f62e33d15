import * as v from "valibot";
import { wholeNumber } from "./limits.ts";

const Optional = v.optional(v.string());

// JetStream allows no more.
export const Replicas = wholeNumber(1, 5);

const DOMAIN_ADVICE = "must be one word of letters, digits, - and _";
export const Domain = v.pipe(v.string(DOMAIN_ADVICE), v.regex(/^[\w-]{1,255}$/, DOMAIN_ADVICE));

export const MeshAddress = v.object({
  space: v.string(),
  /** Each is `nats://host:port`, also with TLS, or else all are WebSocket URLs. */
  servers: v.array(v.string()),
  tls: v.boolean(),
  /** Path of a private certificate authority, which is then the only one trusted. */
  ca: Optional,
  /** Path of one that is trusted beside the public ones. */
  extraCa: Optional,
  /** Paths of a client certificate and its key. */
  cert: Optional,
  key: Optional,
  /** TLS starts before the broker's greeting, as its `handshake_first` demands. */
  tlsFirst: v.optional(v.boolean()),
  /** The JetStream domain that stores the space, if it is not that of the server which we dial. */
  domain: Optional,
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

export function isWebSocket(server: string): boolean {
  return /^wss?:/.test(server);
}

/** The servers as a person would give them. */
export function shownServers({ servers, tls }: Pick<MeshAddress, "servers" | "tls">): string[] {
  return tls ? servers.map((server) => server.replace(/^nats:/, "tls:")) : servers;
}

/** The files that would let whoever reads them join the mesh. */
export function secretFiles(mesh: MeshChoice): string[] {
  return mesh.kind === "local" ? [] : [mesh.address.creds, mesh.address.key].flatMap((path) => path || []);
}

/** A new token, one more server or another number of replicas makes no other mesh. */
export function isSameMesh(a: MeshChoice, b: MeshChoice): boolean {
  if (a.space !== b.space) return false;
  if (a.kind === "local" || b.kind === "local") return a.kind === b.kind;
  return a.address.domain === b.address.domain && a.address.servers.some((each) => b.address.servers.includes(each));
}

const LOCAL_MESH = "the local mesh";

export function describeMesh(mesh: MeshChoice): string {
  if (mesh.kind === "local") return `${LOCAL_MESH} (space ${mesh.space})`;
  const { domain } = mesh.address;
  return `${shownServers(mesh.address).join(", ")} (space ${mesh.space}${domain ? `, domain ${domain}` : ""})`;
}

/** Takes a mesh as `describeMesh` names it. */
export function isLocalMesh(described: string): boolean {
  return described.startsWith(LOCAL_MESH);
}
