import { JetStreamApiError } from "@nats-io/jetstream";
import { AuthorizationError, NoRespondersError, PermissionViolationError, TimeoutError } from "@nats-io/nats-core";
import { commandLine } from "../api/command-line.ts";
import { isWebSocket, type MeshAddress } from "../api/mesh-address.ts";
import { describe } from "../base/errors.ts";
import { type Applicant, mintAdvice } from "../config/creds.ts";

const TOO_MANY_CONSUMERS = 10026;
const NO_MEMORY = 10028;

export function dialAdvice(error: unknown, address: MeshAddress, applicant: Applicant): string {
  if (error instanceof AuthorizationError) {
    if (address.creds) return "The broker refused these creds. Check that they were minted for this mesh.";
    if (address.token || address.user) return "Check the token or password.";
    return `The mesh needs a token or password in its link, or else creds. ${mintAdvice(applicant)}`;
  }
  const cause = describe(error);
  const isWeb = address.servers.some(isWebSocket);
  // Such a broker waits in silence for TLS to start, and then hangs up.
  const mayWantTlsFirst = address.tls && !address.tlsFirst && !isWeb;
  const tlsFirst = mayWantTlsFirst ? " If the broker has handshake_first, add --tls-first." : "";
  if (error instanceof TimeoutError)
    return `The broker is frozen or out of reach. See ${commandLine("doctor")}.${tlsFirst}`;
  if (/error connecting/.test(cause))
    return `The broker hung up without a greeting.${tlsFirst || " Check the port, and whether it needs TLS."}`;
  if (/alert.*(?:certificate|unknown ca)/i.test(cause))
    return address.cert
      ? "The broker refused the client certificate. Check who signed it, and that it has not expired."
      : "The broker asks for a client certificate. Give it with --tls-cert and --tls-key.";
  if (address.tlsFirst && !isWeb && /wrong version/.test(cause))
    return "The broker does not start with TLS. Leave out --tls-first.";
  if (/altnames|does not match/i.test(cause)) return "Use a host name that the broker's certificate is for.";
  if (/certificate/i.test(cause)) return "Give the authority that signed the broker's certificate with --tls-ca.";
  if (/tls|ssl/i.test(cause)) return "Check that the broker offers TLS.";
  if (address.creds && /control line|closed|reset/i.test(cause))
    return "The creds may exceed the broker's max_control_line.";
  return "Check the address, and that the broker is running.";
}

export function isDenial(error: unknown): boolean {
  return error instanceof PermissionViolationError || (error instanceof Error && isDenial(error.cause));
}

export function explainRefusal(error: unknown): string {
  if (error instanceof JetStreamApiError && error.code === TOO_MANY_CONSUMERS)
    return `${describe(error)}. Each seat needs one. From 2.15 on, nats-server allows a stream 1,000 unless its settings have: jetstream { limits { default_max_consumers: -1 } }`;
  if (error instanceof JetStreamApiError && error.code === NO_MEMORY)
    return `${describe(error)}. Presence is kept in memory, so the broker's max_memory_store must be above 0.`;
  if (isUnanswered(error))
    return `${describe(error)}. Check that the broker runs JetStream. Through a leaf node, name the hub's domain with --js-domain.`;
  if (!isDenial(error)) return describe(error);
  return `the creds do not allow it. They must be minted for this --space, --role and channels (${describe(error)}).`;
}

function isUnanswered(error: unknown): boolean {
  return error instanceof NoRespondersError || (error instanceof Error && isUnanswered(error.cause));
}
