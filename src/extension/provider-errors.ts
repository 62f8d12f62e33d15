import type { ConditionCode } from "../mesh/presence.ts";

// Pi passes on only the provider's words. Earlier rows win: "too many tokens per minute" is a rate limit.
const SIGNS: [ConditionCode, RegExp][] = [
  ["billing", /\b402\b|billing|insufficient.quota|credit balance/i],
  ["rate_limit", /\b429\b|rate.?limit|too many requests|throttl/i],
  [
    "context",
    /context.?(length|window|size)|(prompt|input) (is )?too long|request_too_large|too many tokens|token (count|limit).*exceed|maximum prompt length/i,
  ],
  ["auth", /\b40[13]\b|unauthori[sz]ed|api.?key|authenticat/i],
  ["overloaded", /\b529\b|overloaded/i],
  ["server", /\b5\d\d\b|server.?error|unavailable/i],
  ["model", /model.*not.?(found|exist)/i],
  ["request", /\b4\d\d\b/],
];

export function conditionOf(providerError: string): ConditionCode {
  return SIGNS.find(([, sign]) => sign.test(providerError))?.[0] ?? "failed";
}

export function isStorageError(message: string): boolean {
  return /\b(ENOSPC|EDQUOT|EFBIG|EROFS)\b/.test(message);
}
