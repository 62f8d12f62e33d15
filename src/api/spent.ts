// What is spent has two measures, dollars and tokens. Both are counted, stored and capped in the same way.
import * as v from "valibot";

const Count = v.optional(v.number(), 0);

/** What goes with each amount of dollars. `estimatedTokens` is the part of `tokens` that no provider reported. */
export const TOKEN_FIELDS = { tokens: Count, estimatedTokens: Count };
export const Spent = v.object({ usd: v.number(), ...TOKEN_FIELDS });
export type Spent = v.InferOutput<typeof Spent>;

export const NOTHING: Spent = { usd: 0, tokens: 0, estimatedTokens: 0 };
export const AMOUNTS = ["usd", "tokens", "estimatedTokens"] as const;

/** The same, as seats, tasks and reports have it. */
export interface Costed extends Omit<Spent, "usd"> {
  costUsd: number;
}

export function spentBy({ costUsd, tokens, estimatedTokens }: Costed): Spent {
  return { usd: costUsd, tokens, estimatedTokens };
}

export function costed({ usd, tokens, estimatedTokens }: Spent): Costed {
  return { costUsd: usd, tokens, estimatedTokens };
}

export function eachAmount(amount: (name: keyof Spent) => number): Spent {
  return { usd: amount("usd"), tokens: amount("tokens"), estimatedTokens: amount("estimatedTokens") };
}

export function sum(all: readonly Spent[]): Spent {
  return eachAmount((name) => all.reduce((total, spent) => total + spent[name], 0));
}

export function minus(spent: Spent, part: Spent): Spent {
  return eachAmount((name) => spent[name] - part[name]);
}

const MEASURES = ["usd", "tokens"] as const;
export type Measure = (typeof MEASURES)[number];
/** 0 is no cap. */
export type Caps = Partial<Record<Measure, number>>;

/** The options that cap a seat, a task and a team. */
export const CAP_NAMES = {
  seat: { usd: "max-cost", tokens: "max-tokens" },
  task: { usd: "max-task-cost", tokens: "max-task-tokens" },
  team: { usd: "budget", tokens: "token-budget" },
} as const;

export function capsIn<Name extends string>(
  limits: NoInfer<Partial<Record<Name, number>>>,
  names: Record<Measure, Name>,
): Caps {
  return { usd: limits[names.usd], tokens: limits[names.tokens] };
}

// Sums of prices are not exact: ten times 0.1 is less than 1.
const ROUNDING = 1e-9;

export function reachedCap(spent: Spent, caps: Caps): { measure: Measure; cap: number } | undefined {
  return MEASURES.map((measure) => ({ measure, cap: caps[measure] ?? 0 })).find(
    ({ measure, cap }) => cap > 0 && spent[measure] + ROUNDING >= cap,
  );
}

/** Such as "950 tokens", "12.5k tokens" and "20M tokens". */
export function tokenCount(tokens: number): string {
  const short = tokens.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
  return `${short.replace("K", "k")} ${short === "1" ? "token" : "tokens"}`;
}

/** Marks a figure of which some part is an estimate. */
export function about({ estimatedTokens }: Pick<Spent, "estimatedTokens">, figure: string): string {
  return estimatedTokens > 0 ? `~${figure}` : figure;
}

export function spentText(spent: Spent, measure: Measure): string {
  return about(spent, measure === "usd" ? `$${spent.usd.toFixed(2)}` : tokenCount(spent.tokens));
}
