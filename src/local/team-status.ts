import { hasLimits, type TeamStatus, teamStatusOf } from "../api/team-limits.ts";
import { describe } from "../base/errors.ts";
import type { Home } from "../config/home.ts";
import { Periods } from "../supervisor/periods.ts";

/** The limits of those of the teams that have any, as they are stored. */
export function storedTeams(home: Home, files: Iterable<string>): { teams: TeamStatus[]; problems: string[] } {
  const periods = new Periods(home);
  const problems: string[] = [];
  const teams = [...files].flatMap((file) => {
    try {
      const period = periods.of(file);
      return period && hasLimits(period.limits) ? teamStatusOf(period) : [];
    } catch (error) {
      problems.push(describe(error));
      return [];
    }
  });
  return { teams, problems };
}
