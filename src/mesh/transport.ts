import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createConnection, type Socket } from "node:net";
import { Duplex } from "node:stream";
import {
  checkServerIdentity,
  createSecureContext,
  type PeerCertificate,
  rootCertificates,
  type TLSSocket,
} from "node:tls";
import { NatsConnectionImpl, type ServerInfo, setTransportFactory } from "@nats-io/nats-core/internal";
import type { NatsConnection, NodeConnectionOptions } from "@nats-io/transport-node";
import { nodeResolveHost, NodeTransport } from "@nats-io/transport-node/lib/node_transport.js";
import type { ClientOptions, WebSocket } from "ws";
import { Failure } from "../api/errors.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { describe } from "../base/errors.ts";
import { readUserText } from "../base/files.ts";

interface TlsOptions {
  ca?: string;
  cert?: string;
  key?: string;
  handshakeFirst?: boolean;
  checkServerIdentity: typeof checkServerIdentity;
}

const MAX_PEM_BYTES = 1024 * 1024;

/**
 * A certificate must be for one of the hosts that the user named. Left alone, the NATS client checks a broker at an IP
 * address against "localhost". Nodes that a cluster advertises add no name, since that list arrives before TLS starts.
 */
export function tlsOptions({ servers, ca, extraCa, cert, key, tlsFirst }: MeshAddress): TlsOptions {
  const hosts = servers.map((server) => new URL(server).hostname.replace(/^\[|\]$/g, ""));
  return {
    ca: ca ? readAuthority(ca) : extraCa && [...rootCertificates, readAuthority(extraCa)].join("\n"),
    ...(cert && key && readClientCertificate(cert, key)),
    handshakeFirst: tlsFirst,
    checkServerIdentity: (_host: string, certificate: PeerCertificate) => {
      const mismatches = hosts.map((host) => checkServerIdentity(host, certificate));
      return mismatches.includes(undefined) ? undefined : mismatches[0];
    },
  };
}

/** Node takes a file that holds no certificate without a word, and then blames the broker's. */
function readAuthority(path: string): string {
  try {
    const pem = readUserText(path, MAX_PEM_BYTES);
    // oxlint-disable-next-line no-new -- it throws unless the text holds a certificate
    new X509Certificate(pem);
    return pem;
  } catch (cause) {
    throw new Failure(
      "bad_file",
      `Cannot use ${path} as a certificate authority (${describe(cause)}). Give --tls-ca a PEM file.`,
      {
        cause,
      },
    );
  }
}

/** The files are read at every dial, so a renewed certificate takes over at the next one. */
function readClientCertificate(certPath: string, keyPath: string): { cert: string; key: string } {
  try {
    const pair = { cert: readUserText(certPath, MAX_PEM_BYTES), key: readUserText(keyPath, MAX_PEM_BYTES) };
    if (!pair.cert || !pair.key) throw new Error("a file is empty");
    // It throws unless both can be read and belong together.
    createSecureContext(pair);
    return pair;
  } catch (cause) {
    throw new Failure(
      "bad_file",
      `Cannot use ${certPath} and ${keyPath} as a client certificate (${describe(cause)}). Give --tls-cert a PEM file, and --tls-key its key without a passphrase.`,
      { cause },
    );
  }
}

interface Options extends NodeConnectionOptions {
  /** The servers are WebSocket URLs, which are opened with these settings. */
  webSocket?: Partial<TlsOptions>;
}

interface Server {
  hostname: string;
  port: number;
  /** The address as it was given. */
  src?: string;
}

/**
 * The client's own transport leaves its socket open when a handshake times out, which keeps the process alive. This one
 * also carries WebSockets: the client has one kind of transport for a whole process, and a daemon's seats may need both.
 */
class TidyTransport extends NodeTransport {
  override async dial({ hostname, port, src = "" }: Server): Promise<Socket> {
    const { webSocket } = this.options as Options;
    if (webSocket) return this.#openWebSocket(src, webSocket);
    const socket = (this.socket = createConnection({ host: hostname, port, noDelay: true }));
    await once(socket, "connect");
    return socket;
  }

  override async tlsFirst(server: Server): Promise<TLSSocket> {
    await this.dial(server);
    return super.tlsFirst(server);
  }

  /** A WebSocket has had its TLS by now, whatever the greeting offers. */
  override async peekInfo(): Promise<ServerInfo> {
    const info = await super.peekInfo();
    return (this.options as Options).webSocket ? { ...info, tls_required: false, tls_available: false } : info;
  }

  override close(error?: Error): Promise<void> {
    if (!this.connected) this.socket?.destroy();
    return super.close(error);
  }

  async #openWebSocket(url: string, tls: Partial<TlsOptions>): Promise<Socket> {
    // Node's own WebSocket takes neither an authority nor a client certificate.
    const ws = await import("ws");
    const web = new ws.WebSocket(url, { ...tls, perMessageDeflate: false } as unknown as ClientOptions);
    this.socket = streamOf(web) as Socket;
    await once(web, "open");
    return this.socket;
  }
}

/** The stream that `ws` offers closes by way of listeners, which the NATS client removes. */
function streamOf(web: WebSocket): Duplex {
  const stream = new Duplex({
    read: () => undefined,
    // A send fails only when the socket is lost, which its closing tells.
    write: (chunk: Buffer, _encoding, done) => web.send(chunk, () => done()),
    destroy: (_error, done) => (web.terminate(), done(null)),
  });
  web.on("message", (data) => stream.push(data));
  web.on("error", (error) => stream.listenerCount("error") > 0 && stream.emit("error", error));
  // The broker's last words say why it hung up, so they are read first.
  web.on("close", () => setImmediate(() => stream.destroy()));
  return stream;
}

export function connect(options: Options): Promise<NatsConnection> {
  setTransportFactory({ factory: () => new TidyTransport(), dnsResolveFn: nodeResolveHost });
  return NatsConnectionImpl.connect(options);
}
