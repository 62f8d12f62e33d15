import { unescape } from "node:querystring";
import { MASK, MIN_SECRET_CHARS } from "../base/masking.ts";

const SECRET =
  /(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?:_|\d|$)|(?:^|_)(?:PASS|PAT|AUTH|COOKIE|DSN|SEED|JWT)(?:_|$)|_PWD$/i;
const ABOUT_A_SECRET = /_(?:FILE|PATH|DIR|SOCK|URL|HOST|NAME|USER|TYPE|MODE)$/i;
const ASSIGNMENT = new RegExp(`^((?:export |declare -x )?([A-Z]\\w*)=).{${MIN_SECRET_CHARS},}`, "gm");

export function isNamedLikeSecret(variable: string): boolean {
  return SECRET.test(variable) && !ABOUT_A_SECRET.test(variable);
}

/** The password or the token in a value that is an address. */
export function secretsInAddress(value: string): string[] {
  const [, password] = /^[\w+]+:\/\/[^/@:]*:([^/]+)@/.exec(value) ?? /^(?:cotals?|nats):\/\/([^/]+)@/.exec(value) ?? [];
  // No person's name is this long.
  const [, token] = /^[\w+]+:\/\/([\w-]{20,})(?::[^/]*)?@/.exec(value) ?? [];
  return [...new Set([password, token])].flatMap((part) => (part ? unescape(part) : []));
}

/** For text that is older than our knowledge of its secrets: what `env` prints gives them away by their names. */
export function maskAssignments(text: string): string {
  return text.replace(ASSIGNMENT, (line, start: string, name: string) =>
    isNamedLikeSecret(name) ? start + MASK : line,
  );
}
