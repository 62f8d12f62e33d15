import { problemOf } from "../../api/errors.ts";
import { roundDollars } from "../../api/report-text.ts";
import { hasOpenWish, isActive, needsDaemon, type SeatRecord } from "../../api/seat-record.ts";
import { CAP_NAMES, capsIn, reachedCap, spentBy, spentText, sum, tokenCount } from "../../api/spent.ts";
import { GRACE_MS, hasBudget, type Period, spentIn } from "../../api/team-limits.ts";
import { hasTokenCap } from "../../seat/pricing.ts";
import type { Halt, Seat } from "../../seat/seat.ts";
import type { Spending } from "../../store/spending.ts";
import type { Store } from "../../store/store.ts";
import { logFailure } from "../log.ts";
import type { Policy } from "./policy.ts";

const PLACEHOLDERS = { usd: "USD", tokens: "TOKENS" };

/** How the team's seats are to be stopped at this time, if they are. */
export function haltFor(period: Period, now: number, records: () => readonly SeatRecord[]): Halt | undefined {
  const { team, limits } = period;
  const { until } = limits;
  const here = new Set(period.shares && records().flatMap(({ id, exported }) => (exported ? [] : id)));
  const away = sum(Object.entries(period.shares ?? {}).flatMap(([id, share]) => (here.has(id) ? [] : share)));
  const reached = reachedCap(sum([spentIn(period), away]), capsIn(limits, CAP_NAMES.team));
  if (reached) {
    const { measure, cap } = reached;
    const flags = [`--${CAP_NAMES.team[measure]}`, PLACEHOLDERS[measure]];
    const fix = { lead: "Allow it more with:", command: "up", args: [team], flags };
    const budget = measure === "usd" ? roundDollars(cap) : tokenCount(cap);
    const kept = away[measure] > 0 ? `, and ${spentText(away, measure)} is kept for its seats on another host` : "";
    const reason = `The team has spent ${spentText(spentIn(period), measure)}${kept}, which reaches its budget of ${budget}.`;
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
    if (!team || (!hasSpent && !needsDaemon(record))) return false;
    const now = Date.now();
    let halt: Halt | undefined;
    try {
      const period = spending.periodOf(team);
      const change = period && nextChange(period, now);
      if (change) timer ??= setTimeout(enforceAll, Math.min(change - now, LOOK_AT_CLOCK_MS)).unref();
      halt = period && haltFor(period, now, () => seats().map((each) => each.status().record));
      if (period && hasBudget(period.limits)) saveOrWait(store, seat, hasSpent);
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
    const limits = spending.limitsOf(team);
    const isUncounted = costUsd === 0 && Boolean(limits.budget) && !hasTokenCap(settings.spec, limits);
    const text = isUncounted
      ? `Pi reports no cost for ${model}, so the team's budget does not limit this seat. A token-budget would.`
      : undefined;
    seat.send({ type: "warn", subject: "budget", text }).catch(logFailure);
  };
}

/** Stops a seat that has spent its `max-cost` or `max-tokens`, before Pi can make another request. */
export const costCap: Policy = ({ type }, seat) => {
  if (type !== "cost.spent" && type !== "seat.state" && type !== "seat.settings") return;
  const { record } = seat.status();
  const halt = haltAtCap(record);
  const isHalting = record.wish.goal !== "run" && record.wish.when === "now";
  if (halt && !isHalting && !seat.status().isAtRest) seat.send({ type: "halt", ...halt }).catch(logFailure);
};

function haltAtCap(record: SeatRecord): Halt | undefined {
  const { name, limits } = record.settings.spec;
  const reached = reachedCap(spentBy(record), capsIn(limits, CAP_NAMES.seat));
  if (!reached) return undefined;
  const { measure, cap } = reached;
  const flags = [`--${CAP_NAMES.seat[measure]}`, PLACEHOLDERS[measure]];
  const fix = { lead: "Raise it with:", command: "restart", seat: name, flags };
  const limit = measure === "usd" ? `cost cap of $${cap}` : `cap of ${tokenCount(cap)}`;
  const reason = `Spent ${spentText(spentBy(record), measure)}, which reaches its ${limit}.`;
  return { goal: "stop", when: "now", by: "seat", code: "cost_cap", reason, fix };
}
