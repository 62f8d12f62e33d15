import { jetstream, type JetStreamClient, type JetStreamManager, jetstreamManager } from "@nats-io/jetstream";
import { AuthorizationError } from "@nats-io/nats-core";
import { jwtAuthenticator, type NatsConnection, nkeys } from "@nats-io/transport-node";
import { Failure } from "../api/errors.ts";
import { isWebSocket, type MeshAddress, shownServers } from "../api/mesh-address.ts";
import { describe } from "../base/errors.ts";
import { type Applicant, type Creds, mintAdvice, readCreds } from "../config/creds.ts";
import { dialAdvice } from "./advice.ts";
import { type Space, spaceNamed } from "./subjects.ts";
import { connect, tlsOptions } from "./transport.ts";

export interface DialOptions extends Applicant {
  /** Names the reply inbox, which an authenticated mesh grants to one actor only. */
  actor: string;
}

/** One connection to a broker, from its handshake to its loss. It never reconnects by itself. */
export interface Wire {
  nc: NatsConnection;
  js: JetStreamClient;
  jsm: JetStreamManager;
  space: Space;
  inboxPrefix: string;
  /** Where the subjects of JetStream's API, and of writes to a bucket, start. A domain changes both. */
  apiPrefix: string;
  kvPrefix: string;
  /** On an authenticated mesh we may only bind to what was provisioned. */
  authenticated: boolean;
  /** Creds from an older Cotal do not grant it. */
  mayDirectGet: boolean;
  mayPublish: Creds["mayPublish"];
  /** For each stream and bucket that is created over this wire. Without it there is one. */
  replicas?: number;
}

/** `otherNodes` are those that a cluster advertised on an earlier wire. */
export async function dial(address: MeshAddress, client: DialOptions, otherNodes: string[] = []): Promise<Wire> {
  if (address.needsCreds && !address.creds)
    throw new Failure("mesh_denied", `Mesh "${address.space}" is authenticated. ${mintAdvice(client)}`);
  const inboxPrefix = `_INBOX_${client.actor}`;
  const creds = address.creds ? currentCreds(address.creds, client) : undefined;
  const tls = address.tls ? tlsOptions(address) : undefined;
  // A WebSocket's way leads through a proxy more often than not, so only the given URLs are used.
  const route = address.servers.some(isWebSocket)
    ? { servers: [...address.servers], resolve: false, ignoreClusterUpdates: true, webSocket: { ...tls } }
    : { servers: [...new Set([...address.servers, ...otherNodes])], ...(tls && { tls }) };
  let nc: NatsConnection;
  try {
    nc = await connect({
      ...route,
      name: `cotal:${client.name}`,
      inboxPrefix,
      ...(creds
        ? { authenticator: jwtAuthenticator(creds.jwt, Buffer.from(creds.seed)) }
        : { token: address.token, user: address.user, pass: address.pass }),
      reconnect: false,
      timeout: 5000,
      pingInterval: 10_000,
      maxPingOut: 2,
      noAsyncTraces: true,
    });
  } catch (cause) {
    throw new Failure(
      cause instanceof AuthorizationError ? "mesh_denied" : "mesh_unreachable",
      `Cannot join ${shownServers(address).join(", ")}: ${describe(cause).trim()}. ${dialAdvice(cause, address, client)}`,
      { cause },
    );
  }
  const apiPrefix = address.domain ? `$JS.${address.domain}.API` : "$JS.API";
  const jsm = await jetstreamManager(nc, { apiPrefix, checkAPI: false });
  return {
    nc,
    js: jetstream(nc, { apiPrefix }),
    jsm,
    space: spaceNamed(address.space),
    inboxPrefix,
    apiPrefix,
    kvPrefix: address.domain ? `${apiPrefix}.$KV` : "$KV",
    authenticated: creds !== undefined,
    mayDirectGet: creds?.mayDirectGet ?? true,
    mayPublish: creds?.mayPublish ?? (() => true),
    replicas: address.replicas,
  };
}

/** The file is read at every dial. The broker drops a connection when its JWT expires, so renewed creds take over then. */
function currentCreds(path: string, client: DialOptions): Creds {
  const creds = readCreds(path);
  if (creds.actor !== client.actor)
    throw new Failure(
      "bad_creds",
      `The creds in ${path} are for another key than ${client.actor}. Put this agent's own creds there.`,
    );
  if (!seedFits(creds))
    throw new Failure("bad_creds", `The seed in ${path} is not that of its JWT. Mint a new file with cotal.`);
  if (creds.expiresAt && creds.expiresAt <= Date.now())
    throw new Failure("bad_creds", `The creds in ${path} have expired. Renew that file with cotal.`);
  return creds;
}

function seedFits({ seed, actor }: Creds): boolean {
  try {
    return nkeys.fromSeed(Buffer.from(seed)).getPublicKey() === actor;
  } catch {
    // Its checksum is wrong.
    return false;
  }
}
