import type { Limits } from "../api/seat-options.ts";
import { isActive, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import type { SeatEnv, SpawnRequest } from "../api/seat-spec.ts";
import type { SeatOutcome } from "../api/status.ts";
import { differs, type Draft, draftForTeam, movesMesh } from "./new-settings.ts";
import { isSame } from "./wishes.ts";

type Overruled = SeatRecord["overruled"];

const CAPS = ["max-cost", "max-task-cost"] as const;

export interface TeamChange {
  draft: Draft;
  /** Only a new Pi can take it up. */
  isChanged: boolean;
  overruled: Overruled;
  action: SeatOutcome["action"];
}

/** What an entry of a team file asks of a seat. A cap that was set by hand stays until the file's own value changes. */
export function changeFor(record: SeatRecord, storedEnv: SeatEnv | undefined, request: SpawnRequest): TeamChange {
  const current = wantedSettings(record);
  const declared = request.spec.limits;
  const kept = CAPS.filter((cap) => record.overruled?.[cap] === declared[cap]);
  const limits = { ...declared, ...Object.fromEntries(kept.map((cap) => [cap, current.spec.limits[cap]])) };
  const draft = draftForTeam(current, { ...request, spec: { ...request.spec, limits } });
  const isChanged = differs(current, storedEnv, draft);
  const actionOf = (): TeamChange["action"] => {
    if (record.wish.paused) return "paused";
    if (draft.newSession || movesMesh(current, draft)) return "replaced";
    if (!isActive(record)) return "resumed";
    return isChanged || !isSame(limits, current.spec.limits) ? "updated" : "unchanged";
  };
  const overruled = kept.length > 0 ? Object.fromEntries(kept.map((cap) => [cap, declared[cap]])) : undefined;
  return { draft, isChanged, overruled, action: actionOf() };
}

/** The team file's caps that stand overruled once a person has set these limits. */
export function overruledBy(record: SeatRecord, byHand: Partial<Limits>): Overruled {
  const { team, limits } = record.settings.spec;
  if (!team) return undefined;
  const entries = CAPS.flatMap((cap) => {
    const declared = record.overruled?.[cap] ?? limits[cap];
    return (byHand[cap] ?? limits[cap]) === declared ? [] : [[cap, declared] as const];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** For the outcome of `up`. */
export function keptCaps(overruled: Overruled, limits: Limits): string | undefined {
  const kept = CAPS.filter((cap) => overruled?.[cap] !== undefined).map((cap) => `${cap} ${limits[cap] || "off"}`);
  return kept.length > 0 ? `keeps ${kept.join(" and ")}, as set by hand` : undefined;
}
