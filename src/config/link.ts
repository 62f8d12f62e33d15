import { isWebSocket, type MeshAddress } from "../api/mesh-address.ts";
import { OptionError } from "../api/options.ts";
import { splitList } from "../api/grammar.ts";

export interface Link {
  address: MeshAddress;
  channels: string[];
}

const DEFAULT_PORT = "4222";

// Errors never repeat the text, because it may hold a secret.
export function parseLink(text: string): Link {
  const url = URL.parse(text.trim());
  const space = url?.pathname.split("/")[1];
  // A bare /, ? or # in a secret ends the host early, and the rest of the secret would be shown as the space.
  if (/^[^/]*\/\/[^/?#@]*[/?#].*@/.test(text))
    throw badLink("The link's secret has a /, ? or #. Write them as %2F, %3F and %23, and an @ as %40.");
  if (!url?.hostname || !space || !["cotal:", "cotals:"].includes(url.protocol)) {
    throw badLink("That is not a Cotal link. It looks like cotal://[token@]host[:port]/space, or cotals:// for TLS.");
  }
  const [user, pass] = [decode(url.username), decode(url.password)];
  const secret = pass ? { user, pass } : user ? { token: user } : {};
  return {
    address: { space: decode(space), servers: [serverOf(url)], tls: url.protocol === "cotals:", ...secret },
    channels: splitList(url.searchParams.get("channels") ?? url.searchParams.get("channel") ?? ""),
  };
}

export function formatLink({ space, servers, tls, token, user, pass }: MeshAddress): string {
  const secret = (token ? [token] : [user, pass]).flatMap((part) => (part ? [encodeURIComponent(part)] : [])).join(":");
  const host = URL.parse(servers[0] ?? "")?.host;
  return `${tls ? "cotals" : "cotal"}://${secret && `${secret}@`}${host}/${encodeURIComponent(space)}`;
}

/** The variables that a peer needs beside the link, which has no place for these things. */
export function variablesBesideLink({ servers, cert, key, tlsFirst, domain }: MeshAddress): string[] {
  return [
    servers.some(isWebSocket) && `COTAL_SERVERS=${servers.join()}`,
    cert && `COTAL_TLS_CERT=${cert}`,
    key && `COTAL_TLS_KEY=${key}`,
    tlsFirst && "COTAL_TLS_FIRST=true",
    domain && `COTAL_JS_DOMAIN=${domain}`,
  ].flatMap((variable) => variable || []);
}

export function parseServers(list: string): Pick<MeshAddress, "servers" | "tls"> {
  const urls = splitList(list).map((server) => {
    const url = URL.parse(server.includes("://") ? server : `nats://${server}`);
    if (!url?.hostname || !["nats:", "tls:", "ws:", "wss:"].includes(url.protocol)) {
      throw badServer(
        "A server address looks like nats://host:4222, tls://host:4222 or wss://host/path. Separate several with commas.",
      );
    }
    if (url.username || url.password || (isWebSocket(url.protocol) && url.search))
      throw badServer("A server address cannot hold a secret. Use a link or COTAL_TOKEN.");
    return url;
  });
  if (urls.length === 0) throw badServer("The server list is empty. Give an address like nats://host:4222.");
  if (new Set(urls.map(({ protocol }) => (isWebSocket(protocol) ? protocol : "nats:"))).size > 1)
    throw badServer("If one server address is wss:// or ws://, all must be the same. Give one kind.");
  return { servers: urls.map(serverOf), tls: urls.some(({ protocol }) => ["tls:", "wss:"].includes(protocol)) };
}

function serverOf(url: URL): string {
  if (isWebSocket(url.protocol)) return url.origin + url.pathname.replace(/^\/$/, "");
  return `nats://${url.hostname}:${url.port || DEFAULT_PORT}`;
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw badLink("The link has a stray %. Write it as %25.");
  }
}

function badLink(message: string): OptionError {
  return new OptionError("link", () => message);
}

function badServer(message: string): OptionError {
  return new OptionError(["server", "link"], () => message);
}
