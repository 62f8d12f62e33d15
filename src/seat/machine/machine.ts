import {
  hasOpenWish,
  isActive,
  type SeatRecord,
  type Settings,
  totalWith,
  wantedSettings,
} from "../../api/seat-record.ts";
import { requestedModel } from "../../api/seat-spec.ts";
import { costed, spentBy } from "../../api/spent.ts";
import { isSame } from "../../base/records.ts";
import { afterFinishing, respondToFault } from "./faults.ts";
import type { Effect, Machine, MachineEvent, Phase, Start, Step } from "./types.ts";
import { atRest, withHalt, withLimits, withRequest, withSettings, withWishMet } from "./wishes.ts";

// An extension that hangs at each switch would otherwise hold up every task.
const MAX_FAILED_SWITCHES = 3;

/** The initial state of a seat: no Pi, and not on the mesh. */
export function machineOf(record: SeatRecord): Machine {
  return { record, phase: { name: "resting" }, turn: "over", leaving: false, overflowed: false };
}

/** Applies an event, and then moves the seat's state one step toward its wish. */
export function advance(machine: Machine, event: MachineEvent): Step {
  const [changed, effects] = takeIn(machine, event);
  return effects.length > 0 ? [changed, effects] : pursue(changed);
}

/** A wish waits for the turn, which is therefore given no new mail. */
export function isDraining(machine: Machine): boolean {
  return hasOpenWish(machine.record) && !isDue(machine);
}

export function mayChangeSession({ phase, turn, givesWay, record }: Machine): boolean {
  return phase.name === "running" && turn === "over" && !givesWay && !hasOpenWish(record);
}

export function mustRest(machine: Machine): boolean {
  return machine.leaving || (isDue(machine) && !isActive(machine.record));
}

/** Whether the seat is in a passing state, such as starting or stopping. */
export function isUnderWay({ phase }: Machine): boolean {
  return ["starting", "switching", "ending", "parting", "removing"].includes(phase.name);
}

/** A Pi that has outlived its daemon goes on, unless a wish was to end it at once. */
function mayBeTakenOver(record: SeatRecord): boolean {
  const { when, restart, settings } = record.wish;
  if (!hasOpenWish(record)) return isActive(record);
  return when === "afterTurn" || (isActive(record) && !restart && !settings && !record.provisional);
}

function isDue({ record, turn, isFinishing }: Machine): boolean {
  // A check goes on beside a new Pi, so only a wish to stop waits for it.
  const isThrough = turn === "over" && (record.wish.goal === "run" || !isFinishing);
  return hasOpenWish(record) && (record.wish.when === "now" || isThrough);
}

function takeIn(machine: Machine, event: MachineEvent): Step {
  const { record, phase } = machine;
  const only = (change: Partial<Machine>): Step => [{ ...machine, ...change }, []];
  const noting = (change: Partial<SeatRecord>): Step => only({ record: { ...record, ...change } });
  const unchanged: Step = [machine, []];
  if (phase.name === "gone") return unchanged;
  if (phase.name === "removing")
    return event.type === "removed" ? only({ phase: { name: "gone" }, record: atRest(record) }) : unchanged;
  switch (event.type) {
    case "restart":
    case "resume":
    case "change": {
      // A person's rejected change stays in `status`, even if the seat then changes its own settings.
      const isOwnMove = event.type === "change" && event.by === "seat";
      const rejection = isOwnMove && machine.rejection?.by !== "seat" ? machine.rejection : undefined;
      return only({ record: withRequest(record, event), overflowed: false, failedSwitches: undefined, rejection });
    }
    case "halt":
      return only({ record: withRequest(record, event) });
    case "limit": {
      const limited = withLimits(record, event.limits);
      const { overruled } = event;
      return only({ record: isSame(overruled, record.overruled) ? limited : { ...limited, overruled } });
    }
    case "admit":
      return phase.name === "queued" ? withNoPi(machine, true) : unchanged;
    case "giveWay":
      return phase.name === "running" ? only({ givesWay: event.isAsked }) : unchanged;
    case "finishing":
      return only({ isFinishing: event.isFinishing });
    case "barred": {
      // Whoever asked for this start is told that the seat waits, and does not wait with it.
      const start = phase.name === "starting" && event.by !== undefined ? phase.start : undefined;
      const isAsked = start?.checks === record.wish.generation;
      return only({ barredBy: event.by, record: isAsked ? withWishMet(withSettings(record, start.settings)) : record });
    }
    case "leave":
      return only({ leaving: true, record: record.provisional ? abandoned(record) : record });
    case "handBack":
      return noting({ foreground: false, callerPid: undefined, settings: { ...record.settings, envId: undefined } });
    case "prompt": {
      const text = record.prompt ? `${record.prompt.text}\n\n${event.text}` : event.text;
      return noting({ prompt: { text, at: event.at }, asleep: false });
    }
    case "wake":
      return record.asleep ? noting({ asleep: false }) : unchanged;
    case "sleep":
      if (phase.name !== "running" || machine.turn === "open") return unchanged;
      return endPi({ ...machine, record: { ...record, asleep: true, isBetweenTurns: true } });
    case "changeSession":
      return mayChangeSession(machine) ? changeSession(machine) : unchanged;
    case "tookTip":
      return noting({ open: { ...record.open, hasTip: true } });
    case "opened":
      return "start" in phase ? noting({ open: event.open, tally: event.tally, isBetweenTurns: undefined }) : unchanged;
    case "renew":
      if (phase.name !== "switching" && (phase.name !== "running" || machine.turn === "open")) return unchanged;
      return endPi({ ...machine, setback: event.reason ? { message: event.reason } : machine.setback });
    case "ready":
      return "start" in phase ? [ready(machine, phase.start, event), []] : unchanged;
    case "turn":
      return phase.name === "running" && event.turn !== machine.turn ? only({ turn: event.turn }) : unchanged;
    case "promptTaken":
      return phase.name === "running" && record.prompt ? noting({ prompt: undefined }) : unchanged;
    case "tallied":
      return noting({ tally: event.tally, ...costed(totalWith(spentBy(record), record.tally, event.tally)) });
    case "finished":
      return record.inquiry
        ? noting({ inquiry: afterFinishing(record.inquiry, event.keys, event.wasRead) })
        : unchanged;
    case "progress": {
      if (phase.name !== "running" && phase.name !== "asleep") return unchanged;
      const isClean = record.crashesInRow === 0 && record.suspects.length === 0;
      if (isClean && record.inquiry?.isPiSound !== false) return only({ overflowed: false });
      const inquiry = record.inquiry && { ...record.inquiry, isPiSound: true };
      return only({ overflowed: false, record: { ...record, crashesInRow: 0, suspects: [], inquiry } });
    }
    case "failed": {
      if (!("start" in phase) && phase.name !== "running") return unchanged;
      const { backoffMs, ...changes } = respondToFault(machine, event.fault);
      return endPi({ ...machine, ...changes }, backoffMs);
    }
    case "ended":
      if (phase.name !== "ending") return unchanged;
      if (phase.backoffMs === undefined || machine.leaving || isDue(machine)) return withNoPi(machine);
      return enter(machine, { name: "backoff" }, { type: "wait", ms: phase.backoffMs });
    case "backoffOver":
      return phase.name === "backoff" ? withNoPi(machine) : unchanged;
    case "parted":
      return phase.name === "parting"
        ? only({ phase: { name: "resting" }, turn: "over", setback: undefined, barredBy: undefined })
        : unchanged;
    case "load": {
      if (!event.hasPi) return unchanged;
      if (!mayBeTakenOver(record)) return endPi(machine);
      const start: Start = { settings: record.settings, withPi: true, isNewcomer: false, takesOver: true };
      return enter({ ...machine, turn: "open" }, { name: "starting", start }, { type: "start", start });
    }
    case "removed":
      return unchanged;
  }
}

function pursue(machine: Machine): Step {
  const { record, phase } = machine;
  const { wish } = record;
  const due = isDue(machine);
  const wantsNewPi = due && (wish.restart || wish.settings !== undefined);

  switch (phase.name) {
    case "starting":
    case "switching": {
      const { checks, settings } = phase.start;
      const isOutdated =
        due && checks !== wish.generation && (wantsNewPi || checks !== undefined || settings !== record.settings);
      return mustRest(machine) || isOutdated || machine.barredBy ? endPi(machine) : [machine, []];
    }
    case "running":
      if (mustRest(machine) || wantsNewPi || machine.barredBy) return endPi(machine);
      // A wish to run that needs no new Pi has no turn to wait for.
      return [hasOpenWish(record) && isActive(record) && !wish.restart && !wish.settings ? met(machine) : machine, []];
    case "barred":
      // New settings may name another mesh, so the lease is asked for anew.
      return machine.leaving || due || !machine.barredBy
        ? withNoPi({ ...machine, barredBy: undefined })
        : [machine, []];
    case "backoff":
      return machine.leaving || due || machine.barredBy ? withNoPi(machine) : [machine, []];
    case "asleep":
      return machine.leaving || due || !record.asleep || machine.barredBy ? withNoPi(machine) : [machine, []];
    case "queued":
      return withNoPi(machine);
    case "resting":
      if (isActive(record)) return machine.leaving ? [machine, []] : withNoPi(machine);
      if (wish.goal === "purge") return enter(machine, { name: "removing" }, { type: "remove" });
      return [due ? { ...machine, record: atRest(record) } : machine, []];
    case "ending":
    case "parting":
    case "removing":
    case "gone":
      return [machine, []];
  }
}

function changeSession(machine: Machine): Step {
  const { record, failedSwitches = 0 } = machine;
  const next = {
    ...machine,
    record: { ...record, isBetweenTurns: true },
    setback: { message: "Opening another session." },
  };
  if (failedSwitches >= MAX_FAILED_SWITCHES) return endPi(next);
  const start: Start = { settings: record.settings, withPi: true, isNewcomer: false };
  return enter(next, { name: "switching", start }, { type: "switch", start });
}

/** The one place where a Pi is started, which is reached only when the last one is known to be dead. */
function withNoPi(machine: Machine, isAdmitted = false): Step {
  const { record, phase } = machine;
  if (mustRest(machine)) {
    const neverWoke = phase.name === "queued" && phase.woken;
    return enter(
      neverWoke ? { ...machine, record: { ...record, asleep: true } } : machine,
      { name: "parting" },
      { type: "part" },
    );
  }
  if (machine.barredBy) return enter({ ...machine, turn: "over" }, { name: "barred" }, { type: "standBy" });
  const checks = isDue(machine) ? record.wish.generation : undefined;
  const settings = checks === undefined ? record.settings : wantedSettings(record);
  const start: Start = {
    settings,
    checks,
    withPi:
      !record.asleep ||
      (checks !== undefined && (record.wish.restart === true || needsProof(record.settings, settings))),
    isNewcomer: record.provisional || !isSame(record.settings.spec.mesh, settings.spec.mesh),
  };
  if (start.withPi && record.settings.spec.limits["sleep-after"] > 0 && !isAdmitted)
    return phase.name === "queued"
      ? [machine, []]
      : enter(machine, { name: "queued", woken: phase.name === "asleep" }, { type: "join" });
  const setback = checks === undefined ? machine.setback : undefined;
  return enter({ ...machine, setback }, { name: "starting", start }, { type: "start", start });
}

function ready(
  machine: Machine,
  start: Start,
  { model: running, pricing, lastPromptAt = 0 }: Extract<MachineEvent, { type: "ready" }>,
): Machine {
  const { prompt } = machine.record;
  const model = start.settings.fallback || start.takesOver ? machine.record.model : running;
  const started: Partial<SeatRecord> = start.withPi
    ? {
        model,
        pricing,
        asleep: false,
        isBetweenTurns: undefined,
        withhold: undefined,
        prompt: prompt && lastPromptAt < prompt.at ? prompt : undefined,
      }
    : {};
  const isAsStored = !start.withPi && start.checks === undefined;
  const record = isAsStored
    ? machine.record
    : { ...withSettings(machine.record, start.settings), ...started, provisional: false };
  const next: Machine = {
    ...machine,
    record,
    phase: { name: start.withPi ? "running" : "asleep" },
    turn: start.withPi ? "open" : "over",
    setback: undefined,
    failedSwitches: machine.phase.name === "switching" ? undefined : machine.failedSwitches,
  };
  return start.checks === record.wish.generation ? met(next) : next;
}

function met(machine: Machine): Machine {
  return { ...machine, record: withWishMet(machine.record) };
}

/** A seat whose first start nobody waits for any more. */
export function abandoned(record: SeatRecord): SeatRecord {
  return withHalt(record, {
    goal: "purge",
    when: "now",
    by: "down",
    reason: "Its daemon went down before it had started.",
  });
}

/** Only a Pi that starts shows that these work, so a sleeping seat wakes to try them. */
function needsProof({ spec: before }: Settings, { spec: after }: Settings): boolean {
  return (
    requestedModel(before) !== requestedModel(after) ||
    before.fallbackModel !== after.fallbackModel ||
    before.cwd !== after.cwd
  );
}

function endPi(machine: Machine, backoffMs?: number): Step {
  return enter(machine, { name: "ending", backoffMs }, { type: "end" });
}

function enter(machine: Machine, phase: Phase, effect: Effect): Step {
  return [{ ...machine, phase, givesWay: false }, [effect]];
}
