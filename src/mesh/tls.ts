import { X509Certificate } from "node:crypto";
import { checkServerIdentity, createSecureContext, type PeerCertificate, rootCertificates } from "node:tls";
import { Failure } from "../api/errors.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { describe } from "../base/errors.ts";
import { readUserText } from "../base/files.ts";

export interface TlsOptions {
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
