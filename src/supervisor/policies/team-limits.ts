import { problemOf } from "../../api/errors.ts";
import { hasOpenWish, isActive, needsSupervisor } from "../../api/seat-record.ts";
import type { Halt, Seat } from "../../seat/seat.ts";
import { Spending } from "../../store/spending.ts";
import { Store } from "../../store/store.ts";
import { haltFor, nextChange } from "../period-end.ts";
import { logFailure, type Policy } from "./policy.ts";

// A timer stands still while the machine is suspended, and a time of day does not.
const LOOK_AT_CLOCK_MS = 2000;

/** Stops a team's seats when its `budget` is spent or its `until` has come, before any can make another request. */
export function keepTeamLimits(store: Store, spending: Spending, seats: () => Seat[]): Policy {
  let timer: NodeJS.Timeout | undefined;

  const enforceAll = (): void => {
    clearTimeout(timer);
    timer = undefined;
    for (const seat of seats()) enforce(seat);
  };

  /** Returns whether the seat has to stop. */
  const enforce = (seat: Seat, hasSpent = false): boolean => {
    const { record } = seat.status();
    const { team } = record.settings.spec;
    if (!team || (!hasSpent && !needsSupervisor(record))) return false;
    const now = Date.now();
    let halt: Halt | undefined;
    try {
      const period = spending.periodOf(team);
      const change = period && nextChange(period, now);
      if (change) timer ??= setTimeout(enforceAll, Math.min(change - now, LOOK_AT_CLOCK_MS)).unref();
      halt = period && haltFor(period, now);
      if (period?.limits.budget) saveOrWait(store, seat, hasSpent);
    } catch (error) {
      const { code, message } = problemOf(error);
      halt = { goal: "stop", when: "now", by: "seat", code, reason: `Its team's limits cannot be read. ${message}` };
    }
    const wanted = seat.status().record;
    const isSooner = halt?.when === "now" && wanted.wish.when !== "now" && hasOpenWish(wanted);
    if (halt && (isActive(wanted) || isSooner)) seat.send({ type: "halt", ...halt }).catch(logFailure);
    return halt !== undefined;
  };

  spending.onPeriod(enforceAll);
  return ({ type }, seat) => {
    if (type === "seat.state" || type === "seat.wish") enforce(seat);
    if (type === "cost.spent" && enforce(seat, true)) enforceAll();
  };
}

/** Spending that a crash would forget is no basis for another request. */
function saveOrWait(store: Store, seat: Seat, hasSpent: boolean): void {
  if (hasSpent) store.flush();
  if (!store.problem) return;
  const { code, message } = store.problem;
  const problem = { code, message: `Waiting until the team's spending can be saved. ${message}` };
  seat.send({ type: "waitOut", problem }).catch(logFailure);
}

/** A budget cannot count what has no price. */
export function warnOfNoPrice(spending: Spending): Policy {
  return ({ type }, seat) => {
    if (type !== "mail.read" && type !== "tool.ended" && type !== "cost.spent") return;
    const { costUsd, model, settings } = seat.status().record;
    const { team } = settings.spec;
    if (!team) return;
    const isUncounted = costUsd === 0 && Boolean(spending.limitsOf(team).budget);
    const text = isUncounted
      ? `Pi reports no cost for ${model}, so the team's budget does not limit this seat.`
      : undefined;
    seat.send({ type: "warn", subject: "budget", text }).catch(logFailure);
  };
}
