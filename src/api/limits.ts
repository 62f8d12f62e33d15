import parseDuration from "parse-duration";
import * as v from "valibot";

export const DEFAULT_MAX_REPEATS = 20;
// It takes two to repeat a thing, and a third to ignore the warning.
const FEWEST_REPEATS = 3;

// Node's timers fire at once when asked for more than about 24.8 days.
const MAX_DURATION_MS = 24 * 86_400_000;
const DURATION_ADVICE = "must be a duration with its unit, like 500ms, 30s, 10m or 2h";

export const Duration = v.pipe(
  v.string(DURATION_ADVICE),
  v.trim(),
  v.regex(
    /^(?:0|off|(?:\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) ?)+)$/i,
    DURATION_ADVICE,
  ),
  v.transform((text) => parseDuration(text) ?? 0),
  v.maxValue(MAX_DURATION_MS, "must be at most 24 days"),
);

const ZERO_ADVICE = "must be above 0. For no limit, give off";

/** It becomes 0 only for `off`. Whoever gives a zero may well mean "at once", and must not get "never". */
export const Timeout = v.pipe(
  v.string(DURATION_ADVICE),
  v.check((text) => !isZero(text), ZERO_ADVICE),
  Duration,
);

function isZero(text: string): boolean {
  return /\d/.test(text) && v.safeParse(Duration, text).output === 0;
}

/** A moment, given as how long ago it was or as a time. It becomes epoch milliseconds. */
export const Since = v.union(
  [
    v.pipe(
      Duration,
      v.transform((ms) => Date.now() - ms),
    ),
    v.pipe(
      v.string(),
      v.regex(/^(?:[01]?\d|2[0-3])(?::[0-5]\d){1,2}$/),
      v.transform((text) => lastTimeOfDay(text, Date.now())),
    ),
    v.pipe(v.string(), v.regex(/^\d{4}-\d\d-\d\d/), v.transform(Date.parse), v.number()),
  ],
  "must be a duration like 2h, or a time like 22:00 or 2026-01-31T09:00",
);

/** A program may also give a date, or epoch milliseconds. */
export const Moment: v.GenericSchema<string | number | Date, number> = v.lazy((given) =>
  typeof given === "string"
    ? Since
    : v.pipe(v.union([v.number(), v.date()], "must be a time"), v.transform<number | Date, number>(Number)),
);

/** When the local clock last showed that time: today, or else yesterday. */
export function lastTimeOfDay(text: string, now: number): number {
  const [hours = 0, minutes = 0, seconds = 0] = text.split(":").map(Number);
  const today = new Date(now);
  const daysAgo = (days: number): number =>
    new Date(today.getFullYear(), today.getMonth(), today.getDate() - days, hours, minutes, seconds).getTime();
  return daysAgo(0) <= now ? daysAgo(0) : daysAgo(1);
}

export function wholeNumber(min: number, max: number): v.GenericSchema<string, number> {
  const advice = `must be a whole number from ${min} to ${max}`;
  return v.pipe(
    v.string(advice),
    v.regex(/^\d+$/, advice),
    v.transform(Number),
    v.minValue(min, advice),
    v.maxValue(max, advice),
  );
}

export const LineCount = wholeNumber(0, 1_000_000_000);

const COST_ADVICE = "must be an amount in US dollars above 0, like 5 or 0.50, or off";
export const Cost = v.pipe(
  v.string(COST_ADVICE),
  v.regex(/^(?:off|\$?(?=.*[1-9])\d*\.?\d+)$/, COST_ADVICE),
  v.transform((text) => (text === "off" ? 0 : Number(text.replace("$", "")))),
);

const TOKENS_ADVICE = "must be a number of tokens above 0, like 500k or 20M, or off";
const TOKEN_UNITS: Record<string, number> = { k: 1e3, m: 1e6, b: 1e9 };
export const Tokens = v.pipe(
  v.string(TOKENS_ADVICE),
  v.regex(/^(?:off|(?=.*[1-9])(?:\d{1,15}|\d{1,6}(?:\.\d{1,3})?[kKmMbB]))$/, TOKENS_ADVICE),
  v.transform((text) =>
    text === "off" ? 0 : Math.round(Number.parseFloat(text) * (TOKEN_UNITS[text.slice(-1).toLowerCase()] ?? 1)),
  ),
);

const REPEATS_ADVICE = `must be a whole number from ${FEWEST_REPEATS} to 999999, or off`;
export const Repeats = v.pipe(
  v.string(REPEATS_ADVICE),
  v.check((text) => text === "off" || (/^\d{1,6}$/.test(text) && Number(text) >= FEWEST_REPEATS), REPEATS_ADVICE),
  v.transform((text) => (text === "off" ? 0 : Number(text))),
);
