import * as v from "valibot";
import { Cost, Duration, Timeout, Tokens } from "./limits.ts";
import { amount, textual } from "./options.ts";
import { eachAmount, NOTHING, Spent, TOKEN_FIELDS } from "./spent.ts";

/** How long a turn may run on after `until`. */
export const GRACE_MS = 300_000;

const Amount = v.pipe(v.number(), v.minValue(0));

/** As it was written, and the epoch milliseconds that this meant then. */
const Until = v.object({ text: v.string(), at: Amount });

/** What a team file or the flags of `up` say. 0 switches a limit off. */
export const TeamLimits = v.partial(
  v.object({ budget: Amount, "token-budget": Amount, until: Until, "max-awake": Amount }),
);
export type TeamLimits = v.InferOutput<typeof TeamLimits>;

/** What is stored of a team. */
export const Period = v.object({
  /** The team file. */
  team: v.string(),
  startedAt: v.number(),

  spentUsd: Amount,
  ...TOKEN_FIELDS,

  limits: TeamLimits,
  /** What the file said at the last `up`, which tells a change in it from a limit that a flag has set. */
  declared: TeamLimits,
  /** Each seat's part of what was left when the team was first split between hosts. No other host spends that. */
  shares: v.optional(v.record(v.string(), Spent)),
});
export type Period = v.InferOutput<typeof Period>;

export function spentIn({ spentUsd, tokens, estimatedTokens }: Period): Spent {
  return { usd: spentUsd, tokens, estimatedTokens };
}

export function withSpent(period: Omit<Period, "spentUsd" | keyof Spent>, { usd, ...tokens }: Spent): Period {
  return { ...period, spentUsd: usd, ...tokens };
}

/** A team's limits in the JSON of `up` and `status`. Times are ISO 8601. */
export interface TeamStatus {
  team: string;
  startedAt: string;
  budgetUsd: number | null;
  spentUsd: number | null;
  tokenBudget: number | null;
  tokens: number;
  estimatedTokens: number;
  until: string | null;
  /** 0 is no bound, and null is the home's. */
  maxAwake: number | null;
}

const TIME_OF_DAY = /^([01]?\d|2[0-3]):([0-5]\d)$/;
const UNTIL_ADVICE = "must be a time of day like 06:00, a duration above 0 like 8h, or off";
const AWAKE_ADVICE = "must be a whole number from 1 to 9999, or off";

const Deadline = v.pipe(
  v.string(UNTIL_ADVICE),
  v.trim(),
  v.check((text) => TIME_OF_DAY.test(text) || v.is(Timeout, text), UNTIL_ADVICE),
  v.transform((text) => ({ text: text, at: deadlineOf(text, Date.now()) })),
);
const AwakeCount = v.pipe(
  v.string(AWAKE_ADVICE),
  v.regex(/^(?:off|[1-9]\d{0,3})$/, AWAKE_ADVICE),
  v.transform((count) => (count === "off" ? 0 : Number(count))),
);

/** Flags of `up`, and keys at the top of a team file. A flag stays in force until the file's own value changes. */
export const TEAM_LIMIT_OPTIONS = {
  budget: amount(Cost, "USD", "Start a period in which the team may spend this much, or off"),
  "token-budget": amount(Tokens, "TOKENS", "Start a period in which the team may use this many tokens, or off"),
  until: textual(Deadline, "WHEN", "Start a period that ends at a time like 06:00, after a duration like 8h, or off"),
  "max-awake": amount(AwakeCount, "COUNT", "How many seats with sleep-after may be awake at once, or off"),
};

/** A time of day is its next coming, on the local clock. */
export function deadlineOf(text: string, now: number): number {
  const [, hours, minutes] = TIME_OF_DAY.exec(text) ?? [];
  if (hours === undefined) return v.parse(Duration, text) && now + v.parse(Duration, text);
  const today = new Date(now);
  const on = (day: number): number =>
    new Date(today.getFullYear(), today.getMonth(), day, Number(hours), Number(minutes)).getTime();
  return on(today.getDate()) > now ? on(today.getDate()) : on(today.getDate() + 1);
}

/** The period after an `up`. A flag wins, then a value that has changed in the file, and then what is in force. */
export function periodAfterUp(
  last: Period | undefined,
  team: string,
  declared: TeamLimits,
  flags: TeamLimits,
  now: number,
): Period {
  const written = (limit: TeamLimits[keyof TeamLimits]): unknown => (typeof limit === "object" ? limit.text : limit);
  const isSet = (key: keyof TeamLimits): boolean =>
    flags[key] !== undefined || written(declared[key]) !== written(last?.declared[key]);
  const pick = <Key extends keyof TeamLimits>(key: Key): TeamLimits[Key] =>
    isSet(key) ? (flags[key] ?? declared[key]) : last?.limits[key];
  const limits = {
    budget: pick("budget"),
    "token-budget": pick("token-budget"),
    until: pick("until"),
    "max-awake": pick("max-awake"),
  };
  if (last && !isSet("budget") && !isSet("token-budget") && !isSet("until")) return { ...last, team, declared, limits };
  // A new budget leaves a deadline that is still ahead where it is, and does not begin with one that has passed.
  const { until } = limits;
  if (until && until.at > 0 && until.at <= now && !isSet("until"))
    limits.until = until.text === declared.until?.text ? declared.until : { ...until, at: deadlineOf(until.text, now) };
  return withSpent({ team, startedAt: now, declared, limits }, NOTHING);
}

/** The period with what is left of its budget shared out among these seats. */
export function withShares(period: Period, seatIds: readonly string[]): Period {
  const { budget = 0, "token-budget": tokens = 0 } = period.limits;
  const [caps, spent] = [{ ...NOTHING, usd: budget, tokens }, spentIn(period)];
  const share = eachAmount((name) => Math.max(caps[name] - spent[name], 0) / seatIds.length);
  return { ...period, shares: period.shares ?? Object.fromEntries(seatIds.map((id) => [id, share])) };
}

export function hasBudget(limits: TeamLimits): boolean {
  return Boolean(limits.budget || limits["token-budget"]);
}

export function hasLimits(limits: TeamLimits): boolean {
  return hasBudget(limits) || Boolean(limits.until?.at) || limits["max-awake"] !== undefined;
}

export function teamStatusOf({ team, startedAt, spentUsd, tokens, estimatedTokens, limits }: Period): TeamStatus {
  return {
    team,
    startedAt: new Date(startedAt).toISOString(),
    budgetUsd: limits.budget || null,
    spentUsd: limits.budget ? spentUsd : null,
    tokenBudget: limits["token-budget"] || null,
    tokens,
    estimatedTokens,
    until: limits.until?.at ? new Date(limits.until.at).toISOString() : null,
    maxAwake: limits["max-awake"] ?? null,
  };
}
