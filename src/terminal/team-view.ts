import { roundDollars } from "../api/report-words.ts";
import type { TeamStatus } from "../api/team-limits.ts";
import { fit } from "./layout.ts";
import { oneLine } from "./style.ts";

/** A team's limits in words, such as "$1.20 spent of $10, until Sun 06:00". */
export function limitsLine({ budgetUsd, spentUsd, until, maxAwake }: TeamStatus): string {
  const time = { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
  return [
    budgetUsd !== null && `$${(spentUsd ?? 0).toFixed(2)} spent of ${roundDollars(budgetUsd)}`,
    until !== null && `until ${new Date(until).toLocaleString("en", time)}`,
    maxAwake !== null && (maxAwake > 0 ? `at most ${maxAwake} awake` : "any number awake"),
  ]
    .filter(Boolean)
    .join(", ");
}

export function teamLine(team: TeamStatus, width: number): string {
  return fit(`${limitsLine(team)}: ${oneLine(team.team)}`, width);
}
