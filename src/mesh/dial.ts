import { type JetStreamClient, type JetStreamManager, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { AuthorizationError, connect, jwtAuthenticator, type NatsConnection, nkeys } from "@nats-io/transport-node";
import { readCreds } from "../config/creds.ts";
import { describe } from "../config/errors.ts";
import type { MeshAddress } from "../config/link.ts";
import { mintAdvice } from "../config/mesh-choice.ts";
import { type Space, spaceNamed } from "./subjects.ts";

export interface Client {
  name: string;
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
}

export async function dial(address: MeshAddress, client: Client): Promise<Wire> {
  const inboxPrefix = `_INBOX_${client.actor}`;
  const authenticator = address.creds ? authenticate(address.creds, client) : undefined;
  let nc: NatsConnection;
  try {
    nc = await connect({
      servers: address.servers,
      name: `cotal:${client.name}`,
      inboxPrefix,
      ...(authenticator ? { authenticator } : { token: address.token, user: address.user, pass: address.pass }),
      ...(address.tls ? { tls: address.ca ? { caFile: address.ca } : {} } : {}),
      reconnect: false,
      timeout: 5000,
      pingInterval: 10_000,
      maxPingOut: 2,
      noAsyncTraces: true,
    });
  } catch (cause) {
    throw new Error(
      `Cannot join ${address.servers.join(", ")}: ${describe(cause)}. ${advice(cause, address, client)}`,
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
    authenticated: Boolean(authenticator),
  };
}

/** The file is read at every dial. The broker drops a connection when its JWT expires, so renewed creds take over then. */
function authenticate(path: string, client: Client): ReturnType<typeof jwtAuthenticator> {
  const { jwt, seed, actor, expiresAt } = readCreds(path);
  const key = Buffer.from(seed);
  if (actor !== client.actor || nkeys.fromSeed(key).getPublicKey() !== actor) {
    throw new Error(`The creds in ${path} are for another key than ${client.actor}. Put this agent's own creds there.`);
  }
  if (expiresAt && expiresAt <= Date.now())
    throw new Error(`The creds in ${path} have expired. Renew that file with cotal.`);
  return jwtAuthenticator(jwt, key);
}

function advice(error: unknown, address: MeshAddress, client: Client): string {
  if (error instanceof AuthorizationError) {
    if (address.creds) return "The broker refused these creds. Check that they were minted for this mesh.";
    if (address.token || address.user) return "Check the token or password.";
    return `The mesh needs a token or password in its link, or else creds. ${mintAdvice(client.name)}`;
  }
  if (/certificate|tls|ssl/i.test(describe(error)))
    return "Check that the broker offers TLS, and give a private CA with --tls-ca.";
  if (address.creds && /control line|closed|reset/i.test(describe(error)))
    return "The creds may exceed the broker's max_control_line.";
  return "Check the address, and that the broker is running.";
}
