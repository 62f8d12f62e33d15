import { Failure } from "../../api/errors.ts";
import { isRetired, type SeatRecord, wantedSettings } from "../../api/seat-record.ts";
import type { SpawnRequest, Team } from "../../api/seat-spec.ts";
import type { SeatOutcome } from "../../api/status.ts";
import type { Period } from "../../api/team-limits.ts";
import type { Home } from "../../config/home.ts";
import { haltFor } from "../../daemon/policies/limits.ts";
import { isResumedBy, type Resume } from "../../daemon/team-sync.ts";
import { readEnv } from "../../seat/env-store.ts";
import { changedSettings, changeFor, keptCaps, movesMesh } from "../../seat/settings.ts";
import { readHome, seatPaths } from "../../seat/store.ts";
import { matchTeam, refuseUncountedBudget } from "../../seat/team-match.ts";
import { readPeriod } from "../../store/spending.ts";

/** What `up` would do, told from the stored records alone. `period` is the one that the team would then be in. */
export function planUp(home: Home, team: Team | undefined, period: Period | undefined, resume: Resume): SeatOutcome[] {
  const { records, unreadable } = readHome(home);

  const resumed = records
    .filter((record) => isResumedBy(resume, record))
    .map(({ wish, settings: { spec } }) =>
      within(records, spec.team ? readPeriod(home, spec.team) : undefined, {
        name: spec.name,
        action: wish.paused ? "paused" : "resumed",
      }),
    );
  if (!team) return resumed;
  const { listed, surplus } = matchTeam(team, records, unreadable);
  refuseUncountedBudget(team, listed, readPeriod(home, team.path)?.limits ?? {}, period?.limits ?? {});
  const synced = team.groups.flatMap(({ names, request }) =>
    names.map((name) =>
      within(records, period, planSeat(home, listed.get(name), { ...request, spec: { ...request.spec, name } })),
    ),
  );
  const retired = surplus.map(({ settings }): SeatOutcome => ({ name: settings.spec.name, action: "retired" }));
  return [...synced, ...retired, ...resumed];
}

function planSeat(home: Home, record: SeatRecord | Failure | undefined, request: SpawnRequest): SeatOutcome {
  const { name } = request.spec;
  if (!record) return { name, action: "started" };
  if (record instanceof Failure) return { name, action: "failed", code: record.code, detail: record.message };
  const current = wantedSettings(record);
  const storedEnv = readEnv(seatPaths(home, record.id).env, current.envId);
  const { action, draft, overruled } = changeFor(record, storedEnv, request);
  if (!isRetired(record) && record.queue.queued > 0 && movesMesh(current, draft))
    return {
      name,
      action: "failed",
      code: "unread_mail",
      detail: "It has unread mail, which another mesh would strand.",
    };
  return {
    name,
    action,
    detail: keptCaps(overruled, draft.spec.limits),
    changes: changedSettings(record, storedEnv, draft),
  };
}

function within(records: SeatRecord[], period: Period | undefined, outcome: SeatOutcome): SeatOutcome {
  const halt = period && haltFor(period, Date.now(), () => records);
  if (!halt || outcome.action === "paused" || outcome.action === "failed") return outcome;
  return { name: outcome.name, action: "failed", code: halt.code, detail: halt.reason };
}
