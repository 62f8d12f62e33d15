// A command's only way out of its own network: an HTTP proxy on a socket that lives as long as the command.
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, rmSync } from "node:fs";
import { createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import { unescape } from "node:querystring";
import { describeRefusal, type Refusal } from "../../api/sandbox.ts";

export interface Proxy {
  /** Holds its socket. */
  folder: string;
  refusals: Refusal[];
  close: () => void;
}

export const SOCKET_NAME = "proxy";
export const LOOPBACK = /^(?:localhost|127\.[\d.]+|\[::1\])$/;
const MAX_REFUSALS = 100;

function isAllowed(rules: readonly string[], host: string, port: number): boolean {
  return rules.some((rule) => {
    const [, name = "", only] = /^(.+?)(?::(\d+))?$/.exec(rule) ?? [];
    const matches = name.startsWith("*.") ? host.endsWith(name.slice(1)) : host === name;
    return matches && (only === undefined || Number(only) === port);
  });
}

export function hostRefusal(host: string, port: number): Refusal {
  return { kind: "reach", target: `${host}:${port}`, allow: port === 80 || port === 443 ? host : `${host}:${port}` };
}

/** `env` may name a proxy of the user's own, through which allowed traffic then goes on. */
export async function openProxy(parent: string, rules: readonly string[], env: NodeJS.ProcessEnv): Promise<Proxy> {
  const refusals: Refusal[] = [];
  const sockets = new Set<Socket>();
  const keep = (socket: Socket): Socket => (sockets.add(socket), socket.on("close", () => sockets.delete(socket)));
  const objection = (url: URL | null): string | undefined => {
    if (url?.protocol !== "http:") return "That is no HTTP address.\n";
    if (isAllowed(rules, url.hostname, portOf(url))) return undefined;
    const refusal = hostRefusal(url.hostname, portOf(url));
    if (refusals.length < MAX_REFUSALS) refusals.push(refusal);
    return `${describeRefusal(refusal)}\n`;
  };

  const forward = (asked: IncomingMessage, answer: ServerResponse): void => {
    const url = URL.parse(asked.url ?? "");
    const why = objection(url);
    if (why || !url) return void answer.writeHead(403).end(why);
    const next = nextProxy(url, env.http_proxy ?? env.HTTP_PROXY, env);
    const headers = { ...asked.headers, host: url.host, ...loginFor(next) };
    const path = next ? url.href : url.pathname + url.search;
    const onward = request({ ...addressOf(next ?? url), path, method: asked.method, headers, agent: false }, (reply) =>
      reply
        .on("error", () => answer.destroy())
        .pipe(answer.writeHead(Math.max(reply.statusCode ?? 502, 200), reply.headers)),
    );
    onward.on("socket", keep);
    onward.on("error", ({ message }) => (answer.headersSent ? answer.destroy() : answer.writeHead(502).end(message)));
    asked.pipe(onward);
  };

  const tunnel = (asked: IncomingMessage, client: Socket, head: Buffer): void => {
    client.on("error", () => client.destroy());
    const url = URL.parse(`http://${asked.url}`);
    const why = objection(url);
    if (why || !url) return void client.end(`HTTP/1.1 403 Forbidden\r\n\r\n${why}`);
    const next = nextProxy(url, env.https_proxy ?? env.HTTPS_PROXY, env);
    const target = `${url.hostname}:${portOf(url)}`;
    const onward = keep(connect({ ...addressOf(next ?? url), allowHalfOpen: true }));
    onward.on("error", () =>
      onward.bytesRead > 0 ? client.destroy() : client.end("HTTP/1.1 502 Bad Gateway\r\n\r\n"),
    );
    onward.on("connect", () => {
      const lines = Object.entries({ host: target, ...loginFor(next) }).map(([name, value]) => `${name}: ${value}\r\n`);
      if (next) onward.write(`CONNECT ${target} HTTP/1.1\r\n${lines.join("")}\r\n`);
      else client.write("HTTP/1.1 200 OK\r\n\r\n");
      onward.write(head);
      client.pipe(onward).pipe(client);
    });
    client.on("close", () => onward.destroy());
  };

  const folder = mkdtempSync(join(parent, "run-"));
  // A socket's path may have only 108 bytes, and this way to it is short wherever the home is.
  const handle = openSync(folder, "r");
  const server = createServer({ requestTimeout: 0 }, forward).on("connect", tunnel).on("connection", keep);
  await once(server.listen(`/proc/self/fd/${handle}/${SOCKET_NAME}`), "listening");
  const close = (): void => {
    server.close();
    for (const socket of sockets) socket.destroy();
    closeSync(handle);
    rmSync(folder, { recursive: true, force: true });
  };
  return { folder, refusals, close };
}

function nextProxy({ hostname }: URL, proxy: string | undefined, env: NodeJS.ProcessEnv): URL | undefined {
  const direct = (env.no_proxy ?? env.NO_PROXY ?? "").split(/[\s,]+/).map((name) => name.replace(/^\*?\./, ""));
  if (!proxy || LOOPBACK.test(hostname) || direct.some((name) => name === "*" || `.${hostname}`.endsWith(`.${name}`)))
    return undefined;
  return URL.parse(proxy.includes("://") ? proxy : `http://${proxy}`) ?? undefined;
}

function loginFor(proxy: URL | undefined): Record<string, string> {
  const login = proxy?.username && Buffer.from(unescape(`${proxy.username}:${proxy.password}`)).toString("base64");
  return login ? { "proxy-authorization": `Basic ${login}` } : {};
}

function addressOf(url: URL): { host: string; port: number } {
  return { host: url.hostname.replace(/^\[|\]$/g, ""), port: portOf(url) };
}

function portOf({ port }: URL): number {
  return Number(port || 80);
}
