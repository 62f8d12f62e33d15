import { type JetStreamClient, type JetStreamManager, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { AuthorizationError } from "@nats-io/nats-core";
import { jwtAuthenticator, type NatsConnection, nkeys } from "@nats-io/transport-node";
import { Failure } from "../api/errors.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { type Creds, readCreds } from "../config/creds.ts";
import { describe } from "../base/errors.ts";
import { type Applicant, dialAdvice, mintAdvice } from "./advice.ts";
import { type Space, spaceNamed } from "./subjects.ts";
import { tlsOptions } from "./tls.ts";
import { connect } from "./transport.ts";

export interface Client extends Applicant {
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
  /** On an authenticated mesh we may only bind to what was provisioned. */
  authenticated: boolean;
  /** Creds from an older Cotal do not grant it. */
  mayDirectGet: boolean;
  mayPublish: Creds["mayPublish"];
  /** For each stream and bucket that is created over this wire. Without it there is one. */
  replicas?: number;
}

/** `otherNodes` are those that a cluster advertised on an earlier wire. */
export async function dial(address: MeshAddress, client: Client, otherNodes: string[] = []): Promise<Wire> {
  if (address.needsCreds && !address.creds)
    throw new Failure("mesh_denied", `Mesh "${address.space}" is authenticated. ${mintAdvice(client)}`);
  const inboxPrefix = `_INBOX_${client.actor}`;
  const creds = address.creds ? currentCreds(address.creds, client) : undefined;
  const tls = address.tls ? { tls: tlsOptions(address) } : {};
  let nc: NatsConnection;
  try {
    nc = await connect({
      servers: [...new Set([...address.servers, ...otherNodes])],
      name: `cotal:${client.name}`,
      inboxPrefix,
      ...(creds
        ? { authenticator: jwtAuthenticator(creds.jwt, Buffer.from(creds.seed)) }
        : { token: address.token, user: address.user, pass: address.pass }),
      ...tls,
      reconnect: false,
      timeout: 5000,
      pingInterval: 10_000,
      maxPingOut: 2,
      noAsyncTraces: true,
    });
  } catch (cause) {
    throw new Failure(
      cause instanceof AuthorizationError ? "mesh_denied" : "mesh_unreachable",
      `Cannot join ${address.servers.join(", ")}: ${describe(cause)}. ${dialAdvice(cause, address, client)}`,
      { cause },
    );
  }
  const jsm = await jetstreamManager(nc, { checkAPI: false });
  return {
    nc,
    js: jetstream(nc),
    jsm,
    space: spaceNamed(address.space),
    inboxPrefix,
    authenticated: creds !== undefined,
    mayDirectGet: creds?.mayDirectGet ?? true,
    mayPublish: creds?.mayPublish ?? (() => true),
    replicas: address.replicas,
  };
}

/** The file is read at every dial. The broker drops a connection when its JWT expires, so renewed creds take over then. */
function currentCreds(path: string, client: Client): Creds {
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
