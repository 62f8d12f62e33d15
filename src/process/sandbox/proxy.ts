// A command's only way out of its own network: an HTTP proxy on a socket that lives as long as the command.
import { lookup as resolveName } from "node:dns";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, rmSync } from "node:fs";
import { BlockList, isIP, type LookupFunction } from "node:net";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import type { PrepareRequestFunction } from "proxy-chain";
import { describeRefusal, type Refusal } from "../../api/sandbox.ts";
import { describe } from "../../base/errors.ts";

export interface Proxy {
  /** Holds its socket. */
  folder: string;
  refusals: Refusal[];
  close: () => void;
}

export const SOCKET_NAME = "proxy";
export const LOOPBACK = /^(?:localhost|127\.[\d.]+|\[::1\])$/;
const MAX_REFUSALS = 100;
// Loopback, the unspecified address and the link, on which clouds serve a machine's credentials.
const NEAR = [
  ["0.0.0.0", 8],
  ["127.0.0.0", 8],
  ["169.254.0.0", 16],
  ["::", 127],
  ["fe80::", 10],
] as const;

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

/** A name that is allowed may lead to this machine or its own link only if that address is allowed too. */
export function mayLeadTo(
  rules: readonly string[],
  host: string,
  port: number,
  address: string,
  own: readonly string[],
): boolean {
  const near = new BlockList();
  for (const [network, prefix] of NEAR) near.addSubnet(network, prefix, familyOf(network));
  for (const each of own) near.addAddress(each, familyOf(each));
  return LOOPBACK.test(host) || !near.check(address, familyOf(address)) || isAllowed(rules, asHost(address), port);
}

/** `env` may name a proxy of the user's own, through which allowed traffic then goes on. */
export async function openProxy(parent: string, rules: readonly string[], env: NodeJS.ProcessEnv): Promise<Proxy> {
  const { RequestError, Server } = await import("proxy-chain");
  const refusals: Refusal[] = [];
  const refuse = (host: string, port: number): never => {
    const refusal = hostRefusal(host, port);
    if (refusals.length < MAX_REFUSALS) refusals.push(refusal);
    throw new RequestError(`${describeRefusal(refusal)}\n`, 403);
  };
  const prepareRequestFunction: PrepareRequestFunction = async ({ hostname, port: given, isHttp }) => {
    const [host, port] = [hostname.toLowerCase(), Number(given || 80)];
    if (!isAllowed(rules, host, port)) refuse(host, port);
    const next = nextProxy(
      host,
      isHttp ? (env.http_proxy ?? env.HTTP_PROXY) : (env.https_proxy ?? env.HTTPS_PROXY),
      env,
    );
    if (next) return { upstreamProxyUrl: next };
    const found = await promisify(resolveName)(host.replace(/^\[|\]$/g, ""), { all: true }).catch((error: unknown) => {
      throw new RequestError(describe(error), 502);
    });
    const own = Object.values(networkInterfaces()).flatMap((each = []) => each.map(({ address }) => address));
    const usable = found.filter(({ address }) => mayLeadTo(rules, host, port, address, own));
    const [first = refuse(asHost(found[0]?.address ?? host), port)] = usable;
    // It connects to what was checked, since a second lookup could give another address.
    const dnsLookup: LookupFunction = (_, { all }, done) =>
      all ? done(null, usable) : done(null, first.address, first.family);
    return { dnsLookup: dnsLookup as typeof resolveName };
  };

  const folder = mkdtempSync(join(parent, "run-"));
  // A socket's path may have only 108 bytes, and this way to it is short wherever the home is.
  const handle = openSync(folder, "r");
  const proxy = new Server({ prepareRequestFunction });
  const { server } = proxy;
  server.requestTimeout = 0;
  // The library drops a connection that has no address, as one on a unix socket has not.
  server.prependListener("connection", (socket) =>
    Object.defineProperty(socket, "remoteAddress", { value: "sandbox" }),
  );
  await once(server.listen(`/proc/self/fd/${handle}/${SOCKET_NAME}`), "listening");
  const close = (): void => {
    server.close();
    proxy.closeConnections();
    closeSync(handle);
    rmSync(folder, { recursive: true, force: true });
  };
  return { folder, refusals, close };
}

function nextProxy(host: string, proxy: string | undefined, env: NodeJS.ProcessEnv): string | undefined {
  const direct = (env.no_proxy ?? env.NO_PROXY ?? "").split(/[\s,]+/).map((name) => name.replace(/^\*?\./, ""));
  if (!proxy || LOOPBACK.test(host) || direct.some((name) => name === "*" || `.${host}`.endsWith(`.${name}`)))
    return undefined;
  return proxy.includes("://") ? proxy : `http://${proxy}`;
}

function familyOf(address: string): "ipv4" | "ipv6" {
  return isIP(address) === 6 ? "ipv6" : "ipv4";
}

function asHost(address: string): string {
  return isIP(address) === 6 ? `[${address}]` : address;
}
