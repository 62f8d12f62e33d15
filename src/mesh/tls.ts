import { X509Certificate } from "node:crypto";
import { checkServerIdentity, type PeerCertificate, rootCertificates } from "node:tls";
import { Failure } from "../api/errors.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { describe } from "../base/errors.ts";
import { readUserText } from "../base/files.ts";

interface TlsOptions {
  ca?: string;
  checkServerIdentity: typeof checkServerIdentity;
}

const MAX_CA_BYTES = 1024 * 1024;

/**
 * A certificate must be for one of the hosts that the user named. Left alone, the NATS client checks a broker at an IP
 * address against "localhost". Nodes that a cluster advertises add no name, since that list arrives before TLS starts.
 */
export function tlsOptions({ servers, ca, extraCa }: MeshAddress): TlsOptions {
  const hosts = servers.map((server) => new URL(server).hostname.replace(/^\[|\]$/g, ""));
  return {
    ca: ca ? readAuthority(ca) : extraCa && [...rootCertificates, readAuthority(extraCa)].join("\n"),
    checkServerIdentity: (_host: string, certificate: PeerCertificate) => {
      const mismatches = hosts.map((host) => checkServerIdentity(host, certificate));
      return mismatches.includes(undefined) ? undefined : mismatches[0];
    },
  };
}

/** Node takes a file that holds no certificate without a word, and then blames the broker's. */
function readAuthority(path: string): string {
  try {
    const pem = readUserText(path, MAX_CA_BYTES);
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
