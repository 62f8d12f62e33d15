import { MASK, MIN_SECRET_CHARS } from "../base/masking.ts";

const SECRET =
  /(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?(?:_|\d|$)|(?:^|_)(?:PASS|PAT|AUTH|COOKIE|DSN|SEED|JWT)(?:_|$)|_PWD$/i;
const ABOUT_A_SECRET = /_(?:FILE|PATH|DIR|SOCK|URL|HOST|NAME|USER|TYPE|MODE)$/i;
const ASSIGNMENT = new RegExp(`^((?:export |declare -x )?([A-Z]\\w*)=).{${MIN_SECRET_CHARS},}`, "gm");

export function isNamedLikeSecret(variable: string): boolean {
  return SECRET.test(variable) && !ABOUT_A_SECRET.test(variable);
}

/** For text that is older than our knowledge of its secrets: what `env` prints gives them away by their names. */
export function maskAssignments(text: string): string {
  return text.replace(ASSIGNMENT, (line, start: string, name: string) =>
    isNamedLikeSecret(name) ? start + MASK : line,
  );
}
