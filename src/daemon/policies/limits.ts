import { problemOf } from "../../api/errors.ts";
import { roundDollars } from "../../api/report.ts";
import { hasOpenWish, isActive, needsSupervisor, type SeatRecord } from "../../api/seat-record.ts";
import { GRACE_MS, type Period } from "../../api/team-limits.ts";
import type { Halt, Seat } from "../../seat/seat.ts";
import type { Spending } from "../../store/spending.ts";
import type { Store } from "../../store/store.ts";
import { logFailure, type Policy } from "./policy.ts";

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
function nextChange({ limits: { until } }: Period, now: number): number | undefined {
  return until?.at ? [until.at, until.at + GRACE_MS].find((time) => time > now) : undefined;
}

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

/** The seat also stops if spending cannot be stored, since a crash would then lose count of it. */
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

/** Stops a seat that has spent its `max-cost`, before Pi can make another request. */
export const costCap: Policy = ({ type }, seat) => {
  if (type !== "cost.spent" && type !== "seat.state" && type !== "seat.settings") return;
  const { record } = seat.status();
  const halt = haltAtCap(record);
  const isHalting = record.wish.goal !== "run" && record.wish.when === "now";
  if (halt && !isHalting && !seat.status().isAtRest) seat.send({ type: "halt", ...halt }).catch(logFailure);
};

function haltAtCap({ settings: { spec }, costUsd }: SeatRecord): Halt | undefined {
  const cap = spec.limits["max-cost"];
  if (cap === 0 || costUsd < cap) return undefined;
  const fix = { lead: "Raise it with:", command: "restart", seat: spec.name, flags: ["--max-cost", "USD"] };
  const reason = `Spent $${costUsd.toFixed(2)}, which reaches its cost cap of $${cap}.`;
  return { goal: "stop", when: "now", by: "seat", code: "cost_cap", reason, fix };
}
