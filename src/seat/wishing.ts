import { randomUUID } from "node:crypto";
import { Failure } from "../api/errors.ts";
import type { Goal } from "../api/events.ts";
import { hasOpenWish, isActive, isRetired, type SeatRecord, type Settings, type Wish } from "../api/seat-record.ts";
import { createSession } from "../pi/session-file.ts";
import { storeEnv } from "./env-store.ts";
import { exportedFailure } from "./exported.ts";
import { isDraining } from "./machine.ts";
import type { Request } from "./machine-types.ts";
import type { Draft } from "./new-settings.ts";
import type { SeatRunner } from "./runner.ts";
import { hasVisitor, sessionInUse } from "./visit.ts";
import { satisfies } from "./wishes.ts";

/** What a seat's own agent asks for waits for the turn, and the command does not, since that turn waits for it. */
export interface Asker {
  isOwn?: boolean;
}

export function wish(seat: SeatRunner, request: Request, goal: Goal, isOwn = false): Promise<void> {
  if (goal === "run") requirePresent(seat);
  if ((goal === "run" || goal === "purge") && hasVisitor(seat.paths))
    throw sessionInUse(seat.machine.record.settings.spec.name);
  seat.dispatch(
    isOwn && (request.type === "halt" || request.type === "restart") ? { ...request, when: "afterTurn" } : request,
  );
  return isOwn && isDraining(seat.machine) ? seat.writer.saved() : fulfilled(seat, goal);
}

/** Waits for the wish that was just made. A later one that leads to the same place does as well. */
export async function fulfilled(seat: SeatRunner, goal: Goal): Promise<void> {
  const { generation } = seat.machine.record.wish;
  const wasOpen = hasOpenWish(seat.machine.record);
  const isDecided = ({ machine: { record, phase, leaving } }: SeatRunner): boolean =>
    !hasOpenWish(record) ||
    (goal === "run" && isActive(record) && record.met >= generation) ||
    (goal !== "run" && !satisfies(record.wish.goal, goal)) ||
    (leaving && phase.name === "resting");
  await seat.until(() => isDecided(seat));
  const { record, rejection } = seat.machine;
  const { wish: last } = record;
  await seat.writer.saved();
  if (seat.notRemoved) throw new Failure(seat.notRemoved.code, seat.notRemoved.message);
  if (!satisfies(last.goal, goal)) throw refusalOf(last);
  if (record.met < generation)
    throw new Failure("daemon_lost", "The supervisor is going down. The next one will finish this.");
  if (wasOpen && rejection && rejection.generation >= generation) throw Failure.of(rejection);
}

export function store({ paths }: SeatRunner, { env, newSession, ...settings }: Draft): Settings {
  const sessionId = newSession ? randomUUID() : settings.sessionId;
  if (newSession) createSession(paths.session(sessionId), sessionId, settings.spec.cwd);
  return { ...settings, sessionId, envId: storeEnv(paths.env, env) };
}

export function refusalOf({ code, reason, fix }: Wish): Failure {
  return new Failure(code ?? "superseded", reason ?? "A later command told the seat to run.", { fix });
}

export function requirePresent(seat: SeatRunner): SeatRunner {
  const { phase, leaving } = seat.machine;
  if (phase.name === "removing" || phase.name === "gone")
    throw new Failure("no_such_seat", "That seat has just been removed.");
  if (leaving) throw new Failure("daemon_lost", "The supervisor is going down. Try again.");
  return seat;
}

export function notRunning(record: SeatRecord): Failure {
  const { name } = record.settings.spec;
  if (record.exported) return exportedFailure(`${name} is not running here.`, name);
  const [state, verb] = record.wish.paused
    ? ["paused", "resume"]
    : [isRetired(record) ? "retired" : "stopped", "restart"];
  return new Failure("not_running", `${name} is ${state}.`, {
    fix: { lead: "Start it with:", command: verb, seat: name },
  });
}
