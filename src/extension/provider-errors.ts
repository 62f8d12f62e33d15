import type { ProviderErrorClass } from "../api/pi-link.ts";
import type { ConditionCode } from "../mesh/presence.ts";

const UNIT_MS: Record<string, number> = { ms: 1, mil: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const AMOUNT =
  /(\d+(?:\.\d+)?) ?(ms|milliseconds?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?)(?![a-z])/gi;
const SPAN = `((?:${AMOUNT.source}[, ]*(?:and )?)+)`;
const STATED_SPAN = new RegExp(`(?:(?:try again|retry|resets?) (?:in|after) ~?|retryDelay\\W+|requested )${SPAN}`, "i");
// No allowance runs for longer than a month, so a later time is a mistake.
const MAX_WAIT_MS = 32 * 86_400_000;

/**
 * The latest of the times that an error answer names for the next try. Providers also send the reset times of
 * allowances that are not used up, and with any answer, so those count only if the error `isLimit`.
 */
function statedRetryTime(
  headers: Record<string, string>,
  text: string,
  isLimit: boolean,
  now: number,
): number | undefined {
  const stated = [
    headers["retry-after"],
    headers["retry-after-ms"] && `${headers["retry-after-ms"]}ms`,
    STATED_SPAN.exec(text)?.[1],
    ...(isLimit ? [...resetsOfSpentLimits(headers), ...resetsIn(text)] : []),
  ];
  const times = stated.map((value) => timeOf(value?.trim() ?? "", now));
  const believable = times.filter((time) => time > now && time <= now + MAX_WAIT_MS);
  return believable.length > 0 ? Math.ceil(Math.max(...believable)) : undefined;
}

function resetsOfSpentLimits(headers: Record<string, string>): (string | undefined)[] {
  return Object.entries(headers).map(([name, value]) => {
    if (/ratelimit.*remaining/.test(name) && value === "0") return headers[name.replace("remaining", "reset")];
    const isSpent = name.endsWith("-used-percent") && Number(value) >= 100;
    return isSpent ? headers[name.replace("used-percent", "reset-after-seconds")] : undefined;
  });
}

function resetsIn(text: string): (string | undefined)[] {
  const date = /regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC/.exec(text);
  return [
    /resets_in_seconds\W+(\d+)/.exec(text)?.[1] ?? /(?:resets_at|x-ratelimit-reset)\W+(\d+)/i.exec(text)?.[1],
    date ? `${date[1]}T${date[2]}Z` : undefined,
  ];
}

/** A number is seconds from now, or by its size a Unix time in seconds or milliseconds. Else it is a span or a date. */
function timeOf(value: string, now: number): number {
  if (/^\d+(\.\d+)?$/.test(value)) {
    const number = Number(value);
    return number > 1e12 ? number : number * 1000 + (number > 1e9 ? 0 : now);
  }
  if (value.includes(":")) return Date.parse(value);
  return value.matchAll(AMOUNT).reduce((time, [, amount, unit = ""]) => time + Number(amount) * unitMs(unit), now);
}

function unitMs(unit: string): number {
  const name = unit.toLowerCase();
  return UNIT_MS[name.slice(0, 3)] ?? UNIT_MS[name.charAt(0)] ?? 0;
}

/** What is known of a failed request. Some transports report neither status nor headers. */
interface ErrorAnswer {
  status?: number;
  /** With lower-case names. */
  headers?: Record<string, string>;
  /** The error as Pi words it: the provider's message or body, often after its status. */
  text: string;
}

export interface ProviderError {
  class: ProviderErrorClass;
  code: ConditionCode;
  /** The earliest time at which the provider allows another request, if it names one. */
  retryAt?: number;
}

const CLASSES = {
  rate_limit: { class: "passing", code: "rate_limit" },
  overloaded: { class: "passing", code: "overloaded" },
  server: { class: "passing", code: "server" },
  unknown: { class: "passing", code: "failed" },
  quota: { class: "quota", code: "rate_limit" },
  login: { class: "login", code: "auth" },
  credit: { class: "credit", code: "billing" },
  model: { class: "model", code: "model" },
  overflow: { class: "overflow", code: "context" },
  content: { class: "refused", code: "request" },
  invalid: { class: "refused", code: "request" },
} satisfies Record<string, ProviderError>;
type Kind = keyof typeof CLASSES;

const anyOf = (...signs: RegExp[]): RegExp => new RegExp(signs.map(({ source }) => source).join("|"), "i");

const SIGNS = {
  credit: anyOf(
    /insufficient.(quota|credits?|balance|funds)|credit balance|more credits|billing.(error|hard.limit)/,
    /extra usage|credits? (are |is )?(depleted|exhausted)|out of credits?|key limit exceeded/,
    // Gemini words a limit per minute in the same way, and then links to its own pages.
    /check your plan and billing details(?![^]*(google|resource_exhausted))/,
  ),
  quota: /usage.limit|per.?(day|week|month)|\b[rt]pd\b|(daily|weekly|monthly).{0,20}(limit|quota|allowance)/i,
  // One request that is larger than a whole minute's allowance never passes by waiting.
  oversized: /request too large for/i,
  rate_limit: /rate.?limit|too many requests|throttl|resource.{0,10}exhausted|tokens per min|wait before trying/i,
  overflow: anyOf(
    /context.?(length|window|size|limit)|max(imum)?.(model|prompt).(len|tokens)|request_too_large/,
    /(prompt|input)[^.]{0,40}too (long|large)|too many (input )?tokens|token (count|limit)[^.]{0,40}exceed/,
    /exceeded model token limit|range of input length|input length[^.]{0,40}exceed|max_tokens must be at least 1, got -/,
  ),
  content: anyOf(
    /content.?(filter|policy|management)|usage polic|invalid.prompt|moderation|flagged|guardrail/,
    /\brefusal\b|refused to complete|prohibited.content|(reason|stopped with):? (safety|sensitive|recitation)/,
  ),
  login: anyOf(
    /unauthori[sz]ed|authentication|(invalid|incorrect|no|missing).(x-)?api.?key|api.?key.(is.)?(not.valid|invalid|expired)/,
    /token.{0,40}expired|expired.?token|refresh token|invalid_grant|(sign|log)(g?ing)? ?in again|access.?denied|credentials/,
    /(organi[sz]ation|account|api.?key) (has been|is|was) (disabled|deactivated|suspended|revoked)/,
  ),
  model: anyOf(
    /model.{0,80}(not.found|does not exist|decommissioned)|on-demand throughput/,
    // Not "this model", which is said of a part of the request.
    /(?<!this )model is not supported|not a valid model|model identifier is invalid/,
  ),
  overloaded: /overloaded|at capacity|high demand/i,
  server: /server.?error|internal.error|unavailable/i,
  invalid: /invalid.(request|argument)|validation.?(error|exception)|bad.?request/i,
};

// Gateways answer 400 or 500 for nearly anything, so for those statuses the error text decides.
const BY_WORDS = ["credit", "quota", "rate_limit", "overflow", "content", "login", "model"] as const;
const MAX_TEXT = 8000;
// Limits by the minute lift sooner than this.
const QUOTA_WAIT_MS = 900_000;

/** The status sets which classes are possible, and the text chooses among them. */
export function classify({ status, headers = {}, text: whole }: ErrorAnswer, now: number): ProviderError {
  const text = whole.slice(0, MAX_TEXT);
  const kind = kindOf(status && status >= 400 ? status : statusIn(text), text);
  const isLimit = kind === "rate_limit" || kind === "quota";
  const retryAt = statedRetryTime(headers, text, isLimit, now);
  if (!retryAt) return CLASSES[kind];
  return { ...CLASSES[isLimit && retryAt - now > QUOTA_WAIT_MS ? "quota" : kind], retryAt };
}

/** Pi decides by words alone whether to compact. This gives it words that it reads rightly, if it needs them. */
export function wordedForPi(text: string, { code }: ProviderError): string {
  if (code === "context" && !text.includes("context_length_exceeded"))
    return `context_length_exceeded: ${text.replace(/rate limit/gi, "rate-limit")}`;
  const mayPassForOverflow = code === "rate_limit" && /token|limit of/i.test(text) && !/rate limit/i.test(text);
  return mayPassForOverflow ? `Rate limit: ${text}` : text;
}

function kindOf(status: number | undefined, text: string): Kind {
  const among = (...kinds: (Kind & keyof typeof SIGNS)[]): Kind | undefined =>
    kinds.find((kind) => SIGNS[kind].test(text));
  if (status === 401) return "login";
  if (status === 402) return "credit";
  if (status === 403) return among("credit", "quota", "content") ?? "login";
  if (status === 404) return "model";
  if (status === 413 || SIGNS.oversized.test(text)) return "overflow";
  if (status === 429) return among("credit", "quota", "overloaded") ?? "rate_limit";
  if (status === 529) return "overloaded";
  if (status === undefined) return among(...BY_WORDS, "overloaded", "server", "invalid") ?? "unknown";
  if (status >= 500 || [408, 409, 424, 425, 499].includes(status))
    return among("overflow", "rate_limit", "overloaded") ?? "server";
  return among(...BY_WORDS) ?? "invalid";
}

/** Only where Pi's adapters and the providers' bodies put a status, since any count of tokens can look like one. */
function statusIn(text: string): number | undefined {
  const match =
    /^(?:[a-z -]{1,60}: ){0,3}([45]\d\d)(?=[ :]|$)|API error \(([45]\d\d)\)/i.exec(text) ??
    /"(?:code|status|status_code)\\?": ?([45]\d\d)\b/.exec(text);
  return match ? Number(match[1] ?? match[2]) : undefined;
}

export type ResponseHead = Omit<ErrorAnswer, "text">;
