import { AuthorizationError, PermissionViolationError, TimeoutError } from "@nats-io/nats-core";
import { commandLine } from "../api/command-line.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { describe } from "../base/errors.ts";
import { OPERATOR_NAME } from "../api/identity.ts";
import { shellLine } from "../base/shell.ts";
import type { Profile } from "../config/profile.ts";

/** Who is joining, with the rights that its creds would need. */
export type Applicant = Pick<Profile, "name"> & Partial<Pick<Profile, "role" | "allowSubscribe" | "allowPublish">>;

export const OPERATOR_RIGHTS: Applicant = { name: OPERATOR_NAME, allowSubscribe: [">"], allowPublish: [">"] };

export function mintAdvice({ name, role, allowSubscribe = [], allowPublish = [] }: Applicant): string {
  const rights = { role, "allow-subscribe": allowSubscribe.join(), "allow-publish": allowPublish.join() };
  const flags = Object.entries(rights).flatMap(([flag, value]) => (value ? [`--${flag}`, value] : []));
  return [
    `Mint creds for ${name}, then pass the file with --creds:`,
    `  ${shellLine(["cotal", "auth", "mint", name, "--provision", ...flags])}`,
    'In an older Cotal the command is "cotal mint".',
  ].join("\n");
}

export function dialAdvice(error: unknown, address: MeshAddress, applicant: Applicant): string {
  if (error instanceof AuthorizationError) {
    if (address.creds) return "The broker refused these creds. Check that they were minted for this mesh.";
    if (address.token || address.user) return "Check the token or password.";
    return `The mesh needs a token or password in its link, or else creds. ${mintAdvice(applicant)}`;
  }
  if (error instanceof TimeoutError) return `The broker is frozen or out of reach. See ${commandLine("doctor")}.`;
  const cause = describe(error);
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
  if (!isDenial(error)) return describe(error);
  return `the creds do not allow it. They must be minted for this --space, --role and channels (${describe(error)}).`;
}
