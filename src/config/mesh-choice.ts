import { resolve } from "node:path";
import { Failure } from "../api/errors.ts";
import { checked } from "../api/grammar.ts";
import { Domain, isWebSocket, type MeshAddress, type MeshChoice } from "../api/mesh-address.ts";
import { OptionError } from "../api/options.ts";
import type { MeshFlags } from "../api/seat-options.ts";
import { UsageError } from "../base/errors.ts";
import { USER_AUTH_REFUSAL } from "./launch-material.ts";
import { parseLink, parseServers } from "./link.ts";
import { findRecordedMesh } from "./recorded-mesh.ts";

// Cotal's CLI and its variables have different defaults, and we meet both.
const CLI_SPACE = "main";
const VARIABLE_SPACE = "demo";
const VARIABLE_SERVER = "nats://127.0.0.1:4222";
const REMOTE_ONLY = ["tls-cert", "tls-key", "tls-first", "js-domain"] as const;

export interface MeshOptions extends MeshFlags {
  replicas?: number;
}

/** Flags, then variables, then the mesh that `cotal up` recorded, then the local one. */
export function chooseMesh(flags: MeshOptions, env: NodeJS.ProcessEnv, cwd: string): MeshChoice {
  if (env.COTAL_BEARER_CMD) throw new Failure("unsupported", USER_AUTH_REFUSAL);
  if (flags.link && flags.server)
    throw new OptionError("link", (spell) => `${spell("link")} and ${spell("server")} both name a mesh. Give one.`);
  const file = (path: string | undefined): string | undefined => (path ? resolve(cwd, path) : undefined);
  const creds = file(flags.creds ?? env.COTAL_CREDS);
  const { replicas } = flags;
  const remote = (address: MeshAddress, channels: string[] = []): MeshChoice => {
    if (creds && (address.token || address.user))
      throw new OptionError("creds", () => "Creds cannot be combined with a token or a password. Give one.");
    const space = flags.space ?? address.space;
    const domain = flags["js-domain"] ?? (env.COTAL_JS_DOMAIN || undefined);
    const storage = { replicas, domain: domain === undefined ? undefined : checked(Domain, domain, "js-domain") };
    const tls = chooseTls(address, flags, env, file);
    return { kind: "remote", space, channels, address: { ...address, space, creds, ...tls, ...storage } };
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
    if (creds)
      throw new OptionError(
        "creds",
        (spell) =>
          `Creds need a mesh to be used on. Add ${spell("server")} and ${spell("space")}, or ${spell("link")}.`,
      );
    if (replicas !== undefined && replicas > 1)
      throw new OptionError(
        "replicas",
        (spell) =>
          `The local mesh is a single broker. For replicas, name a cluster with ${spell("server")} or ${spell("link")}.`,
      );
    const stray = REMOTE_ONLY.find((name) => flags[name]);
    if (stray)
      throw new OptionError(
        stray,
        (spell) =>
          `The local mesh has no use for ${spell(stray)}. Name a mesh with ${spell("server")} or ${spell("link")}.`,
      );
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

/** Every setting of TLS turns it on, so that none is ignored while secrets travel in the clear. */
function chooseTls(
  { servers, tls: isAsked }: MeshAddress,
  flags: MeshFlags,
  env: NodeJS.ProcessEnv,
  file: (path: string | undefined) => string | undefined,
): Pick<MeshAddress, "tls" | "ca" | "extraCa" | "cert" | "key" | "tlsFirst"> {
  const ca = file(flags["tls-ca"] ?? env.COTAL_TLS_CA);
  const [cert, key] = [file(flags["tls-cert"] ?? env.COTAL_TLS_CERT), file(flags["tls-key"] ?? env.COTAL_TLS_KEY)];
  if (!cert !== !key)
    throw new OptionError(
      ["tls-cert", "tls-key"],
      (spell) => `A client certificate needs both ${spell("tls-cert")} and ${spell("tls-key")}. Give both.`,
    );
  const tlsFirst = (flags["tls-first"] ?? isOn(env, "COTAL_TLS_FIRST")) || undefined;
  const tls = isAsked || Boolean(ca ?? cert ?? tlsFirst) || isOn(env, "COTAL_TLS");
  if (tls && servers.some((server) => isWebSocket(server) && !server.startsWith("wss:")))
    throw new UsageError("TLS is asked for, and a ws:// address has none. Write it as wss://.");
  // The daemon dials for every seat, so the authority that this shell trusts has to travel with the address.
  return { tls, ca, extraCa: tls ? file(env.NODE_EXTRA_CA_CERTS) : undefined, cert, key, tlsFirst };
}

function isOn(env: NodeJS.ProcessEnv, name: string): boolean {
  const value = env[name]?.trim() ?? "";
  if (/^(1|true|yes|on)$/i.test(value)) return true;
  if (/^(0|false|no|off|)$/i.test(value)) return false;
  throw new UsageError(`${name} must be true or false.`);
}
