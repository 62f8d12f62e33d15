/** The tool calls of one reply, once they have run. */
export interface Round {
  /** Equal for two rounds with the same tools, arguments and results. */
  fingerprint: string;
  tools: string[];
  tookMs: number;
}

export interface Repeats {
  fingerprint?: string;
  count: number;
}

export const NO_REPEATS: Repeats = { count: 0 };

// A call that takes this long is waiting for something, as a poll does.
const SLOW_MS = 1000;
// It takes two calls to repeat one, and a third to ignore the warning.
const LOWEST_LIMIT = 3;

/** Counts quick, identical rounds in a row. The last but one that `max` allows earns the warning. 0 allows any number. */
export function countRound(before: Repeats, round: Round, max: number): [Repeats, "go on" | "warn" | "hold"] {
  const { fingerprint } = round;
  const earlier = fingerprint === before.fingerprint ? before.count : 0;
  if (max === 0 || round.tookMs >= SLOW_MS) return [{ fingerprint, count: earlier }, "go on"];
  const count = earlier + 1;
  const left = Math.max(max, LOWEST_LIMIT) - count;
  return [{ fingerprint, count }, left > 1 ? "go on" : left === 1 ? "warn" : "hold"];
}
