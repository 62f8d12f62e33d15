import { resolve } from "node:path";
import { Failure } from "../api/errors.ts";
import type { MeshAddress, MeshChoice, MeshFlags } from "../api/mesh-address.ts";
import { UsageError } from "../base/errors.ts";
import { USER_AUTH_REFUSAL } from "./launch-material.ts";
import { parseLink, parseServers } from "./link.ts";
import { findRecordedMesh } from "./recorded-mesh.ts";

// Cotal's CLI and its variables have different defaults, and we meet both.
const CLI_SPACE = "main";
const VARIABLE_SPACE = "demo";
const VARIABLE_SERVER = "nats://127.0.0.1:4222";

/** Flags, then variables, then the mesh that `cotal up` recorded, then the local one. */
export function chooseMesh(flags: MeshFlags, env: NodeJS.ProcessEnv, cwd: string): MeshChoice {
  if (env.COTAL_BEARER_CMD) throw new Failure("unsupported", USER_AUTH_REFUSAL);
  if (flags.link && flags.server) throw new UsageError("--link and --server both name a mesh. Give one.");
  const file = (path: string | undefined): string | undefined => (path ? resolve(cwd, path) : undefined);
  const creds = file(flags.creds ?? env.COTAL_CREDS);
  const ca = file(flags["tls-ca"] ?? env.COTAL_TLS_CA);
  const remote = (address: MeshAddress, channels: string[] = []): MeshChoice => {
    if (creds && (address.token || address.user))
      throw new UsageError("Creds cannot be combined with a token or a password. Give one.");
    const space = flags.space ?? address.space;
    const tls = address.tls || ca !== undefined || isOn(env.COTAL_TLS);
    // The daemon dials for every seat, so the authority that this shell trusts has to travel with the address.
    const extraCa = tls ? file(env.NODE_EXTRA_CA_CERTS) : undefined;
    return { kind: "remote", space, channels, address: { ...address, space, tls, creds, ca, extraCa } };
  };
  const token = env.COTAL_TOKEN ? { token: env.COTAL_TOKEN, user: undefined, pass: undefined } : {};
  const space = flags.space ?? (env.COTAL_SPACE || undefined);

  if (flags.link) {
    const { address, channels } = parseLink(flags.link);
    return remote({ ...(address.token || address.user ? {} : token), ...address }, channels);
  }
  if (flags.server) return remote({ space: space ?? CLI_SPACE, ...parseServers(flags.server), ...token });
  if (env.COTAL_LINK?.trim()) {
    const { address, channels } = parseLink(env.COTAL_LINK);
    const { servers, tls } = env.COTAL_SERVERS ? parseServers(env.COTAL_SERVERS) : address;
    return remote({ ...address, space: space ?? address.space, servers, tls: tls || address.tls, ...token }, channels);
  }
  if (env.COTAL_SERVERS)
    return remote({ space: space ?? VARIABLE_SPACE, ...parseServers(env.COTAL_SERVERS), ...token });

  const recorded = findRecordedMesh(env, cwd, space);
  if (!recorded) {
    if (creds) throw new UsageError("Creds need a mesh to be used on. Add --server and --space, or --link.");
    return { kind: "local", space: space ?? CLI_SPACE };
  }
  if (recorded.mode === "user") throw new Failure("unsupported", `Mesh "${recorded.space}": ${USER_AUTH_REFUSAL}`);
  const { servers, tls } = parseServers(recorded.server);
  return remote({
    space: recorded.space,
    servers,
    tls: tls || recorded.tlsRequired,
    needsCreds: recorded.mode === "auth",
    ...token,
  });
}

/** An unmanaged Pi has no daemon to give it a local mesh, so it falls back to Cotal's default server. */
export function meshFromVariables(env: NodeJS.ProcessEnv, cwd: string): Extract<MeshChoice, { kind: "remote" }> {
  const servers = env.COTAL_SERVERS || (env.COTAL_LINK?.trim() ? undefined : VARIABLE_SERVER);
  const choice = chooseMesh({}, { ...env, COTAL_SERVERS: servers }, cwd);
  if (choice.kind === "local") throw new Failure("bad_mesh", "Set COTAL_LINK or COTAL_SERVERS.");
  return choice;
}

function isOn(value = ""): boolean {
  if (/^(1|true|yes|on)$/i.test(value.trim())) return true;
  if (/^(0|false|no|off|)$/i.test(value.trim())) return false;
  throw new UsageError("COTAL_TLS must be true or false.");
}
