import { problemOf } from "../../api/errors.ts";
import { hasOpenWish, isActive, needsSupervisor } from "../../api/seat-record.ts";
import type { Halt, Seat } from "../../seat/seat.ts";
import { haltFor, nextChange } from "../period-end.ts";
import type { Periods } from "../periods.ts";
import { logFailure, type Policy } from "./policy.ts";

// A timer stands still while the machine is suspended, and a time of day does not.
const LOOK_AT_CLOCK_MS = 2000;

/** Stops a team's seats when its `budget` is spent or its `until` has come, before any can make another request. */
export function keepTeamLimits(periods: Periods, seats: () => Seat[]): Policy {
  let timer: NodeJS.Timeout | undefined;

  const enforceAll = (): void => {
    clearTimeout(timer);
    timer = undefined;
    for (const seat of seats()) enforce(seat);
  };

  /** Returns whether the seat has to stop. */
  const enforce = (seat: Seat, spent?: { usd: number; totalUsd: number }): boolean => {
    const { record } = seat.status();
    const { team } = record.settings.spec;
    if (!team || (!spent && !needsSupervisor(record))) return false;
    const now = Date.now();
    let halt: Halt | undefined;
    try {
      if (spent) periods.spend(team, seat.id, spent);
      const period = periods.of(team);
      const change = period && nextChange(period, now);
      if (change) timer ??= setTimeout(enforceAll, Math.min(change - now, LOOK_AT_CLOCK_MS)).unref();
      halt = period && haltFor(period, now);
      saveOrWait(periods, team, seat);
    } catch (error) {
      const { code, message } = problemOf(error);
      halt = { goal: "stop", when: "now", by: "seat", code, reason: `Its team's limits cannot be read. ${message}` };
    }
    const wanted = seat.status().record;
    const isSooner = halt?.when === "now" && wanted.wish.when !== "now" && hasOpenWish(wanted);
    if (halt && (isActive(wanted) || isSooner)) seat.send({ type: "halt", ...halt }).catch(logFailure);
    return halt !== undefined;
  };

  periods.onSet(enforceAll);
  return ({ type, data }, seat) => {
    if (type === "seat.state" || type === "seat.wish") enforce(seat);
    if (type === "cost.spent" && enforce(seat, data)) enforceAll();
  };
}

/** Spending that a crash would forget is no basis for another request. */
function saveOrWait(periods: Periods, team: string, seat: Seat): void {
  try {
    periods.save(team);
  } catch (error) {
    const { code, message } = problemOf(error);
    const problem = { code, message: `Waiting until the team's spending can be saved. ${message}` };
    seat.send({ type: "waitOut", problem }).catch(logFailure);
  }
}

/** A budget cannot count what has no price. */
export function warnOfNoPrice(periods: Periods): Policy {
  return ({ type }, seat) => {
    if (type !== "mail.read" && type !== "tool.ended" && type !== "cost.spent") return;
    const { costUsd, model, settings } = seat.status().record;
    const { team } = settings.spec;
    if (!team) return;
    const isUncounted = costUsd === 0 && Boolean(periods.limitsOf(team).budget);
    const text = isUncounted
      ? `Pi reports no cost for ${model}, so the team's budget does not limit this seat.`
      : undefined;
    seat.send({ type: "warn", subject: "budget", text }).catch(logFailure);
  };
}
