import { once } from "node:events";
import { createConnection, type Socket } from "node:net";
import { Duplex } from "node:stream";
import type { TLSSocket } from "node:tls";
import { NatsConnectionImpl, type ServerInfo, setTransportFactory } from "@nats-io/nats-core/internal";
import type { NatsConnection, NodeConnectionOptions } from "@nats-io/transport-node";
import { nodeResolveHost, NodeTransport } from "@nats-io/transport-node/lib/node_transport.js";
import type { ClientOptions, WebSocket } from "ws";
import type { TlsOptions } from "./tls.ts";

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
