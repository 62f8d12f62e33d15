import parseDuration from "parse-duration";
import * as v from "valibot";

export const DEFAULT_MAX_REPEATS = 20;
// It takes two to repeat a thing, and a third to ignore the warning.
const FEWEST_REPEATS = 3;

const DEFAULT_VERIFY_TIMEOUT_MS = 1_800_000;

const Amount = v.pipe(v.number(), v.minValue(0));

/** Durations are in milliseconds, and 0 switches a timeout or a cap off. */
export const Limits = v.object({
  "max-restarts": Amount,
  "restart-delay": Amount,
  "retry-delay": Amount,
  "dispatch-timeout": Amount,
  "stall-timeout": Amount,
  "tool-timeout": Amount,
  "dialog-timeout": Amount,
  "sleep-after": Amount,
  "max-cost": Amount,
  "max-task-cost": v.optional(Amount, 0),
  "verify-timeout": v.optional(Amount, DEFAULT_VERIFY_TIMEOUT_MS),
  "max-repeats": v.optional(Amount, DEFAULT_MAX_REPEATS),
});
export type Limits = v.InferOutput<typeof Limits>;

export const DEFAULT_LIMITS: Limits = {
  "max-restarts": 5,
  "restart-delay": 1000,
  "retry-delay": 2000,
  "dispatch-timeout": 30_000,
  "stall-timeout": 600_000,
  "tool-timeout": 0,
  "dialog-timeout": 600_000,
  "sleep-after": 0,
  "max-cost": 0,
  "max-task-cost": 0,
  "verify-timeout": DEFAULT_VERIFY_TIMEOUT_MS,
  "max-repeats": DEFAULT_MAX_REPEATS,
};

// Node's timers fire at once when asked for more than about 24.8 days.
export const MAX_DURATION_MS = 24 * 86_400_000;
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
const Cost = v.pipe(
  v.string(COST_ADVICE),
  v.regex(/^(?:off|\$?(?=.*[1-9])\d*\.?\d+)$/, COST_ADVICE),
  v.transform((text) => (text === "off" ? 0 : Number(text.replace("$", "")))),
);

const REPEATS_ADVICE = `must be a whole number from ${FEWEST_REPEATS} to 999999, or off`;
const Repeats = v.pipe(
  v.string(REPEATS_ADVICE),
  v.check((text) => text === "off" || (/^\d{1,6}$/.test(text) && Number(text) >= FEWEST_REPEATS), REPEATS_ADVICE),
  v.transform((text) => (text === "off" ? 0 : Number(text))),
);

export const LIMIT_SCHEMAS: Record<keyof Limits, v.GenericSchema<string, number>> = {
  "max-restarts": wholeNumber(0, 1_000_000),
  "restart-delay": Duration,
  "retry-delay": v.pipe(Duration, v.minValue(1, "must be above 0")),
  "dispatch-timeout": Duration,
  "stall-timeout": Duration,
  "tool-timeout": Duration,
  "dialog-timeout": Duration,
  "sleep-after": Duration,
  "max-cost": Cost,
  "max-task-cost": Cost,
  "verify-timeout": Duration,
  "max-repeats": Repeats,
};

export function pickLimits(options: Partial<Limits>): Partial<Limits> {
  return Object.fromEntries(
    Object.entries(options).filter(([key, value]) => key in DEFAULT_LIMITS && value !== undefined),
  );
}
