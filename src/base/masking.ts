// The secrets that this process knows of, and their removal from text. None is forgotten, since an old key can still be printed.
import { readFileSync, statSync } from "node:fs";
import { unescape } from "node:querystring";
import { ifReadableNow } from "./files.ts";

const MASK = "[secret]";
/** Anything shorter turns up in ordinary text. */
const MIN_SECRET_CHARS = 8;
const MIN_LINE_CHARS = 32;
// The last line of a key can be short.
const BASE64_LINE = /^[\w+/=]{8,}$/;
// Programs go by these fields, and a password may be a word that one of them holds.
const STRUCTURE =
  /^(?:ids?|\w+Ids?|at|\w+At|type|kind|state|step|code|goal|when|by|outcome|decision|origin|name|seat|role|from|to|of|mesh|space|model|parent|replyTo|retryOf|retriedAs|unread|\w+InSession|cwd|path|file|\w+File)$/;

const files = new Map<string, { stamp: string; secretsIn: (text: string) => string[] }>();
const known = new Set<string>();
let longestFirst: string[] = [];

export function learnSecrets(values: readonly (string | undefined)[]): void {
  const fresh = values.flatMap((value) => spellings(value?.trim() ?? "")).filter((each) => !known.has(each));
  for (const each of fresh) known.add(each);
  if (fresh.length > 0) longestFirst = [...known].sort((a, b) => b.length - a.length);
}

/** For a file whose secrets change, as a login does. It is read whenever it has changed and something is to be masked. */
export function learnSecretsFrom(path: string, secretsIn: (text: string) => string[]): void {
  if (!files.has(path)) files.set(path, { stamp: "", secretsIn });
}

/** A text, or a copy of plain data, without the secrets. Call it before clipping. */
export function masked<T>(value: T): T {
  readChangedFiles();
  return longestFirst.length === 0 ? value : (maskData(value) as T);
}

/** The known secrets that stand whole in plain data. */
export function secretsAmong(data: unknown): string[] {
  readChangedFiles();
  const json = longestFirst.length === 0 ? "" : JSON.stringify(data);
  return longestFirst.filter((secret) => json.includes(JSON.stringify(secret).slice(1, -1)));
}

function readChangedFiles(): void {
  for (const [path, file] of files) {
    const stamp = ifReadableNow(() => statSync(path, { throwIfNoEntry: false })?.ctimeMs.toString());
    if (stamp === undefined || stamp === file.stamp) continue;
    const text = ifReadableNow(() => readFileSync(path, "utf8"));
    if (text === undefined) continue;
    file.stamp = stamp;
    learnSecrets(file.secretsIn(text));
  }
}

function maskData(value: unknown): unknown {
  if (typeof value === "string") return value.length < MIN_SECRET_CHARS ? value : longestFirst.reduce(without, value);
  if (Array.isArray(value)) return value.map(maskData);
  if (typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype) return value;
  if (Symbol.asyncIterator in value) return value;
  const copy: Record<string, unknown> = { ...value };
  for (const key in copy) if (!STRUCTURE.test(key)) copy[key] = maskData(copy[key]);
  return copy;
}

/** A text that was clipped before it came here may begin or end in the middle of a secret. */
function without(whole: string, secret: string): string {
  const [head, tail] = [secret.slice(0, MIN_SECRET_CHARS), secret.slice(-MIN_SECRET_CHARS)];
  if (!whole.includes(head) && !whole.includes(tail)) return whole;
  let text = whole.replaceAll(secret, MASK);
  const end = text.endsWith("…") ? text.length - 1 : text.length;
  for (let at = text.indexOf(head, end - secret.length); at !== -1; at = text.indexOf(head, at + 1))
    if (secret.startsWith(text.slice(at, end))) text = text.slice(0, at) + MASK + text.slice(end);
  const last = text.lastIndexOf(tail, secret.length - tail.length);
  return last !== -1 && secret.endsWith(text.slice(0, last + tail.length))
    ? MASK + text.slice(last + tail.length)
    : text;
}

/** As it is, inside JSON, inside a URL, as a shell or a program quotes it, and line by line. */
function spellings(secret: string): string[] {
  if (secret.length < MIN_SECRET_CHARS) return [];
  const lines = secret.split(/\r?\n/).filter((line) => line.length >= MIN_LINE_CHARS || BASE64_LINE.test(line));
  const quoted = [/["$\\`]/g, /['\\]/g, /\\/g].map((special) => secret.replace(special, "\\$&"));
  quoted.push(secret.replaceAll("'", "'\\''"));
  return [secret, JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret.toWellFormed()), ...quoted, ...lines];
}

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

/** Leaves out the user and the password of each web address in a text. */
export function withoutAddressLogins(text: string): string {
  return text.replace(/(?<=https?:\/\/)[^\s/"]*@/gi, "");
}
