import { roundDollars } from "../api/report-words.ts";
import { GRACE_MS, type Period } from "../api/team-limits.ts";
import type { Halt } from "../seat/seat.ts";

// Sums of prices are not exact: ten times 0.1 is less than 1.
const ROUNDING_USD = 1e-9;

/** How the team's seats are to be stopped at this time, if they are. */
export function haltFor({ team, spentUsd, limits: { budget, until } }: Period, now: number): Halt | undefined {
  if (budget && spentUsd + ROUNDING_USD >= budget) {
    const fix = { lead: "Allow it more with:", command: "up", args: [team], flags: ["--budget", "USD"] };
    const reason = `The team has spent $${spentUsd.toFixed(2)}, which reaches its budget of ${roundDollars(budget)}.`;
    return { goal: "stop", when: "now", by: "seat", code: "budget", reason, fix };
  }
  if (!until?.at || now < until.at) return undefined;
  const fix = { lead: "Start another period with:", command: "up", args: [team], flags: ["--until", until.text] };
  const reason = `The team's time is up (until ${until.text}).`;
  return {
    goal: "stop",
    when: now < until.at + GRACE_MS ? "afterTurn" : "now",
    by: "team",
    code: "deadline",
    reason,
    fix,
  };
}

/** The next time at which `haltFor` changes its answer. */
export function nextChange({ limits: { until } }: Period, now: number): number | undefined {
  return until?.at ? [until.at, until.at + GRACE_MS].find((time) => time > now) : undefined;
}
