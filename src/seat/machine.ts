import type { Limits } from "../api/limits.ts";
import { doubling } from "../base/time.ts";

export type Rest = "asleep" | "stopped" | "retired";
type Goal = { to: "start" | Rest } | { to: "backoff"; delayMs: number };

interface Counts {
  /** Crashes since the last progress. This is what the budget limits. */
  crashesInRow: number;
  restarts: number;
  /** An overflow has had its one restart. */
  overflowed: boolean;
  reason?: string;
}

/** Every path to a start or a rest goes through `ending`, which lasts until the last Pi and all it left are proved dead. */
export type Lifecycle = Counts &
  ({ phase: "starting" | "running" | "backoff" | Rest } | { phase: "ending"; goal: Goal });

export type LifecycleEvent =
  /** A person asks for a start, which also forgives past crashes. */
  | { type: "start" }
  /** The supervisor has come up, and finds a seat that was running. */
  | { type: "revive" }
  | { type: "wake" | "sleep" | "ready" | "ended" | "backoffOver" | "progress" }
  | { type: "halt"; to: "stopped" | "retired"; reason: string }
  /** `jitter` is a random number from 0 to 1. */
  | { type: "crashed"; reason: string; jitter: number }
  | { type: "providerSilent" | "diskFull" | "overflowed"; reason: string };

export type LifecycleEffect = { type: "launch" | "end" } | { type: "wait"; ms: number };
export type Budget = Pick<Limits, "max-restarts" | "restart-delay">;
type Step = [Lifecycle, LifecycleEffect[]];

const MAX_DELAY_MS = 30_000;
const MIN_DISK_DELAY_MS = 500;

export function advance(state: Lifecycle, event: LifecycleEvent, budget: Budget): Step {
  const heading = destination(state);
  const piIsUp = state.phase === "starting" || state.phase === "running";
  const unchanged: Step = [state, []];
  switch (event.type) {
    case "start":
      return endThen(state, { to: "start" }, { crashesInRow: 0, overflowed: false, reason: undefined });
    case "revive":
      return heading === "stopped" ? endThen(state, { to: "start" }, { reason: undefined }) : unchanged;
    case "wake":
      return heading === "asleep" ? endThen(state, { to: "start" }, {}) : unchanged;
    case "sleep":
      return state.phase === "running" || state.phase === "stopped"
        ? endThen(state, { to: "asleep" }, { reason: undefined })
        : unchanged;
    case "halt":
      if (heading === "retired" && event.to === "stopped") return unchanged;
      return endThen(state, { to: event.to }, { reason: event.reason });
    case "ready":
      return state.phase === "starting" ? [{ ...counts(state), phase: "running", reason: undefined }, []] : unchanged;
    case "ended":
      return state.phase === "ending" ? arrive(counts(state), state.goal) : unchanged;
    case "backoffOver":
      return state.phase === "backoff" ? arrive(counts(state), { to: "start" }) : unchanged;
    case "progress":
      return state.phase === "running" || state.phase === "asleep"
        ? [{ ...state, crashesInRow: 0, overflowed: false }, []]
        : unchanged;
    case "crashed":
      return piIsUp ? chargeCrash(state, event.reason, event.jitter, budget) : unchanged;
    case "providerSilent":
      return piIsUp
        ? endThen(state, { to: "start" }, { restarts: state.restarts + 1, reason: event.reason })
        : unchanged;
    case "diskFull": {
      const delayMs = Math.max(budget["restart-delay"], MIN_DISK_DELAY_MS);
      return piIsUp ? endThen(state, { to: "backoff", delayMs }, { reason: event.reason }) : unchanged;
    }
    case "overflowed":
      return piIsUp
        ? endThen(state, { to: state.overflowed ? "stopped" : "start" }, { overflowed: true, reason: event.reason })
        : unchanged;
  }
}

/** Where the seat is, or is bound for once its Pi has ended. This is what a successor must carry on with. */
export function destination(state: Lifecycle): Rest | "running" {
  const place = state.phase === "ending" ? state.goal.to : state.phase;
  return place === "asleep" || place === "stopped" || place === "retired" ? place : "running";
}

function chargeCrash(state: Lifecycle, cause: string, jitter: number, budget: Budget): Step {
  const crashesInRow = state.crashesInRow + 1;
  if (crashesInRow > budget["max-restarts"]) {
    const reason = crashesInRow === 1 ? cause : `Crashed ${crashesInRow} times in a row. ${cause}`;
    return endThen(state, { to: "retired" }, { crashesInRow, reason });
  }
  const base = doubling(budget["restart-delay"], crashesInRow - 2, MAX_DELAY_MS);
  // Jitter only lengthens a wait: a lock that a killed Pi left behind takes 10 s to lapse, and the budget must outlast it.
  const delayMs = Math.round(Math.min(base * (1 + jitter / 4), Math.max(base, MAX_DELAY_MS)));
  const goal: Goal = crashesInRow === 1 ? { to: "start" } : { to: "backoff", delayMs };
  return endThen(state, goal, { crashesInRow, restarts: state.restarts + 1, reason: cause });
}

function endThen(state: Lifecycle, goal: Goal, change: Partial<Counts>): Step {
  return [{ ...counts(state), ...change, phase: "ending", goal }, state.phase === "ending" ? [] : [{ type: "end" }]];
}

function arrive(state: Counts, goal: Goal): Step {
  if (goal.to === "start") return [{ ...state, phase: "starting" }, [{ type: "launch" }]];
  return [{ ...state, phase: goal.to }, goal.to === "backoff" ? [{ type: "wait", ms: goal.delayMs }] : []];
}

function counts({ crashesInRow, restarts, overflowed, reason }: Lifecycle): Counts {
  return { crashesInRow, restarts, overflowed, reason };
}
