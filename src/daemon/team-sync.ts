import pLimit from "p-limit";
import { adviceText } from "../api/command-line.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { hasOpenWish, type SeatRecord } from "../api/seat-record.ts";
import type { SeatGroup, SpawnRequest, Team } from "../api/seat-spec.ts";
import type { SeatOutcome } from "../api/status.ts";
import { hasLimits, periodAfterUp, type TeamLimits } from "../api/team-limits.ts";
import { within } from "../base/time.ts";
import type { Seat } from "../seat/seat.ts";
import { keptCaps } from "../seat/settings.ts";
import { readHome } from "../seat/store.ts";
import { type Match, matchTeam, refuseUncountedBudget } from "../seat/team-match.ts";
import { logFailure } from "./log.ts";
import type { Supervisor } from "./supervisor.ts";

type Action = SeatOutcome["action"];
type Done = Action | Pick<SeatOutcome, "action" | "changes">;

const DETAILS: Partial<Record<Action, string>> = { updating: "at the next idle moment", retiring: "after the turn" };

// Longer than a remote may take to answer, and shorter than a check of the tip may take.
const HOLD_PATIENCE_MS = 35_000;

// Syncs run one at a time. Otherwise one could take a name that another had just found free.
const oneAtATime = pLimit(1);
// A new seat has only so long to join its mesh, and must not spend that time behind hundreds of others.
const fewAtATime = pLimit(16);

/** Makes the seats of one team file match it, and touches no other seat. */
export function syncTeam(supervisor: Supervisor, team: Team, flags: TeamLimits): Promise<SeatOutcome[]> {
  return oneAtATime(async () => {
    const known = supervisor.seats().map((seat) => seat.status().record);
    const { records, unreadable } = readHome(supervisor.home, known);
    const { listed, surplus } = matchTeam(team, records, unreadable);
    const last = supervisor.spending.periodOf(team.path);
    const period = periodAfterUp(last, team.path, team.limits, flags, Date.now());
    refuseUncountedBudget(team, listed, last?.limits ?? {}, period.limits);
    if (last || hasLimits(period.limits) || hasLimits(period.declared)) supervisor.spending.setPeriod(period);
    const actors = new Set(team.groups.map(({ request }) => request.identity.actor));
    const retired = await Promise.all(
      surplus.map(({ id, settings }) =>
        outcomeOf(settings.spec.name, async () => retire(supervisor.require(id), actors.has(settings.identity.actor))),
      ),
    );
    const synced = await Promise.all(team.groups.map((group) => syncGroup(supervisor, group, listed)));
    const withHolds = synced.flat().map((outcome) => withHold(supervisor, outcome, listed.get(outcome.name)));
    return [...(await Promise.all(withHolds)), ...retired];
  });
}

/** A new seat is refused where nothing can land. One that is there already is only held, which must not pass unsaid. */
async function withHold(
  supervisor: Supervisor,
  outcome: SeatOutcome,
  before: SeatRecord | Failure | undefined,
): Promise<SeatOutcome> {
  const seat = before && !(before instanceof Failure) && !outcome.problem && supervisor.find(before.id);
  const hold = seat && (await within(HOLD_PATIENCE_MS, seat.send({ type: "lookAtHold" })));
  if (!hold) return outcome;
  return { ...outcome, detail: [outcome.detail, `Its tasks are held. ${adviceText(hold)}`].filter(Boolean).join("\n") };
}

/** Which stopped seats an `up` starts beside its team. */
export type Resume = "all" | "teamless" | "none";

export function isResumedBy(resume: Resume, { wish, settings, foreground }: SeatRecord): boolean {
  return (
    !foreground &&
    wish.goal === "stop" &&
    (resume === "all" || (resume === "teamless" && wish.by === "down" && !settings.spec.team))
  );
}

export function resumeStopped(supervisor: Supervisor, which: Resume): Promise<SeatOutcome[]> {
  const stopped = supervisor.seats().filter((seat) => isResumedBy(which, seat.status().record));
  const resume = async (seat: Seat): Promise<Action> =>
    seat.status().record.wish.paused ? "paused" : seat.send({ type: "resume", by: "team" }).then(() => "resumed");
  return Promise.all(stopped.map((seat) => outcomeOf(seat.status().record.settings.spec.name, () => resume(seat))));
}

/** Waits for the seat's turn to end only with `isSucceeded`, which says that a new seat needs its identity. */
async function retire(seat: Seat, isSucceeded: boolean): Promise<Action> {
  const reason = "Its team file no longer lists it.";
  const retired = seat.send({ type: "halt", goal: "retire", when: "afterTurn", by: "team", reason });
  await (isSucceeded ? retired : Promise.race([retired, seat.send({ type: "settle" })]));
  retired.catch(logFailure);
  return hasOpenWish(seat.status().record) ? "retiring" : "retired";
}

function syncGroup(
  supervisor: Supervisor,
  { names, request }: SeatGroup,
  listed: Match["listed"],
): Promise<SeatOutcome[]> {
  const canBeginAsleep = request.spec.limits["sleep-after"] > 0 && !request.prompt;
  let first: Promise<Seat> | undefined;
  // The first new seat of a group stands for the rest: if it cannot start, neither can they.
  const create = async (own: SpawnRequest): Promise<Seat> => {
    if (!first) return (first = supervisor.start(own));
    const twin = await first;
    return canBeginAsleep ? fewAtATime(() => supervisor.start(own, twin)) : supervisor.start(own);
  };
  const syncSeat = async (name: string): Promise<Done> => {
    const [record, own] = [listed.get(name), { ...request, spec: { ...request.spec, name } }];
    if (record instanceof Failure) throw record;
    if (!record) return create(own).then(() => "started");
    return supervisor.require(record.id).send({ type: "sync", request: own });
  };
  const withCaps = async (name: string): Promise<SeatOutcome> => {
    const outcome = await outcomeOf(name, () => syncSeat(name));
    const before = listed.get(name);
    if (outcome.detail || !before || before instanceof Failure) return outcome;
    const record = supervisor.find(before.id)?.status().record;
    return { ...outcome, detail: record && keptCaps(record.overruled, record.settings.spec.limits) };
  };
  return Promise.all(names.map(withCaps));
}

async function outcomeOf(name: string, work: () => Promise<Done>): Promise<SeatOutcome> {
  try {
    const done = await work();
    const outcome = { name, ...(typeof done === "string" ? { action: done } : done) };
    const detail = DETAILS[outcome.action];
    return detail ? { ...outcome, detail } : outcome;
  } catch (error) {
    const problem = problemOf(error);
    return { name, action: "failed", detail: adviceText(problem), code: problem.code, problem };
  }
}
