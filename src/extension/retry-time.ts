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
export function statedRetryTime(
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
