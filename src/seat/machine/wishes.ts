import type { Limits } from "../../api/seat-options.ts";
import { hasOpenWish, isActive, type SeatRecord, type Settings, type Wish } from "../../api/seat-record.ts";
import { isSame } from "../../base/records.ts";
import type { Halt, Request } from "./types.ts";

const FINALITY: Record<Wish["goal"], number> = { run: 0, stop: 1, retire: 2, purge: 3 };

/** Puts a request in the place of the last wish. Settings that were still waiting go on with it. */
export function withRequest(record: SeatRecord, request: Request): SeatRecord {
  const { wish } = record;
  const next = (made: Omit<Wish, "generation">): SeatRecord => ({
    ...record,
    wish: { ...made, generation: wish.generation + 1 },
  });
  const differing = (settings?: Settings): Settings | undefined =>
    isSame(settings, record.settings) ? undefined : settings;
  switch (request.type) {
    case "restart": {
      if (record.exported) return record;
      const { settings, revertible, when = "now" } = request;
      const withhold = settings.sessionId === record.settings.sessionId ? record.withhold : record.suspects;
      const restarted = next({ goal: "run", when, by: "person", restart: true, revertible, settings });
      return withLimits({ ...restarted, withhold, crashesInRow: 0 }, settings.spec.limits);
    }
    case "resume": {
      if (record.exported && !request.force) return record;
      if (isActive(record) || (wish.paused && request.by !== "person")) return record;
      const settings = differing(request.settings ?? wish.settings);
      return {
        ...next({ goal: "run", when: "afterTurn", by: request.by, settings }),
        crashesInRow: 0,
        exported: undefined,
      };
    }
    case "change": {
      const settings = differing(request.settings);
      // New settings do not start a stopped seat, and do not delay a restart that is under way.
      if (!isActive(record) || (hasOpenWish(record) && (wish.restart || !wish.revertible)))
        return next({ ...wish, settings });
      return next({ goal: "run", when: request.when ?? "afterTurn", by: request.by, revertible: true, settings });
    }
    case "halt":
      return withHalt(record, request);
  }
}

export function withHalt(record: SeatRecord, halt: Halt): SeatRecord {
  const { goal: asked, when, by, reason, code, fix, paused, exported = record.exported } = halt;
  const { wish } = record;
  const goal = record.provisional ? "purge" : asked;
  // A seat that is paused for a visit is about to run again.
  const standing = wish.by === "visit" ? "run" : wish.goal;
  // Only a person takes back an order to retire, and a seat that is already stopping does not replace the reason with its own.
  const isOverruled = by === "seat" ? !isActive(record) : by !== "person" && FINALITY[goal] <= FINALITY[standing];
  const wouldHideExport = exported !== undefined && !halt.exported && goal === "stop";
  if (isOverruled || wouldHideExport)
    return when === "now" && hasOpenWish(record) ? { ...record, wish: { ...wish, when } } : record;
  return {
    ...record,
    // Its inbox belongs to the seat that has moved, and may come back.
    ...(exported && {
      exported,
      settings: goal === "purge" ? { ...record.settings, ownsInbox: false } : record.settings,
    }),
    wish: { generation: wish.generation + 1, goal, when, by, reason, code, fix, paused, settings: wish.settings },
  };
}

/** Limits need no new Pi, so they hold at once, and for settings that are still waiting too. */
export function withLimits(record: SeatRecord, limits: Limits): SeatRecord {
  if (isSame(limits, record.settings.spec.limits)) return record;
  const { wish, settings } = record;
  return {
    ...record,
    settings: limitedTo(limits, settings),
    wish: { ...wish, settings: wish.settings && limitedTo(limits, wish.settings) },
  };
}

export function withSettings(record: SeatRecord, settings: Settings): SeatRecord {
  return settings === record.settings
    ? record
    : { ...record, settings: limitedTo(record.settings.spec.limits, settings) };
}

/** The wish has come true, or has been given up. */
export function withWishMet(record: SeatRecord): SeatRecord {
  const { generation, goal, when, by, reason, code, fix, paused } = record.wish;
  return { ...record, met: generation, wish: { generation, goal, when, by, reason, code, fix, paused } };
}

/** The record of a seat that has come to rest. One that was told to retire keeps no environment. */
export function atRest(record: SeatRecord): SeatRecord {
  const { goal, by, code, paused = false, settings = record.settings } = record.wish;
  const isErased = goal !== "stop" && by !== "seat";
  const rested = withWishMet(withSettings(record, isErased ? { ...settings, envId: undefined } : settings));
  return { ...rested, asleep: record.asleep && (by === "down" || paused || code === "budget" || code === "deadline") };
}

/** Whether a caller that asked for one goal has what it wanted once the seat reaches another. */
export function satisfies(reached: Wish["goal"], asked: Wish["goal"]): boolean {
  return asked === "run" ? reached === "run" : FINALITY[reached] >= FINALITY[asked];
}

function limitedTo(limits: Limits, settings: Settings): Settings {
  return { ...settings, spec: { ...settings.spec, limits } };
}
