import { randomUUID } from "node:crypto";
import { Failure } from "../api/errors.ts";
import type { Goal, When } from "../api/events.ts";
import { describeMesh } from "../api/mesh-address.ts";
import {
  type Exported,
  hasOpenWish,
  isActive,
  isRetired,
  type SeatRecord,
  type Settings,
  wantedSettings,
  type Wish,
} from "../api/seat-record.ts";
import type { Persona, SeatSpec, SpawnRequest } from "../api/seat-spec.ts";
import type { SeatOutcome } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import { isSame } from "../base/records.ts";
import { within } from "../base/time.ts";
import { profileOf } from "../config/profile.ts";
import { countUnread } from "../mesh/topology.ts";
import { createSession } from "../pi/session-file.ts";
import { readEnv, storeEnv } from "./env-store.ts";
import { exportedAdvice, exportedFailure, refuseIfExported, reserveRequests } from "./exported.ts";
import { isDraining } from "./machine/machine.ts";
import type { Request } from "./machine/types.ts";
import { satisfies } from "./machine/wishes.ts";
import { findCapProblem } from "./pricing.ts";
import type { SeatRunner } from "./runner.ts";
import { changedSettings, changeFor, draftForTeam, hasSameModels, movesMesh, type SettingsDraft } from "./settings.ts";
import { hasVisitor, sessionInUse } from "./visit.ts";

/**
 * A change that a seat's own agent asks for applies after the turn. The command returns at once, since the turn waits
 * for it.
 */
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

/** Waits until the wish that was just made is met. A later wish with the same goal also satisfies it. */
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
    throw new Failure("daemon_lost", "The daemon is going down. The next one will finish this.");
  if (wasOpen && rejection && rejection.generation >= generation) throw Failure.of(rejection);
}

export function storeDraft({ paths }: SeatRunner, { env, newSession, ...settings }: SettingsDraft): Settings {
  const sessionId = newSession ? randomUUID() : settings.sessionId;
  if (newSession) createSession(paths.session(sessionId), sessionId, settings.spec.cwd);
  return { ...settings, sessionId, envId: storeEnv(paths.env, env) };
}

function refusalOf({ code, reason, fix }: Wish): Failure {
  return new Failure(code ?? "superseded", reason ?? "A later command told the seat to run.", { fix });
}

export function requirePresent(seat: SeatRunner): SeatRunner {
  const { phase, leaving } = seat.machine;
  if (phase.name === "removing" || phase.name === "gone")
    throw new Failure("no_such_seat", "That seat has just been removed.");
  if (leaving) throw new Failure("daemon_lost", "The daemon is going down. Try again.");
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

/** Makes the seat match its entry in a team file. A turn that is running finishes first, and is not waited for. */
export async function sync(
  seat: SeatRunner,
  { request }: { request: SpawnRequest },
): Promise<Pick<SeatOutcome, "action" | "changes">> {
  if (seat.machine.record.exported && !isRetired(seat.machine.record)) return { action: "paused" };
  refuseIfExported(seat.machine.record);
  await refuseToStrandMail(requirePresent(seat), request);
  const { record } = requirePresent(seat).machine;
  const storedEnv = readEnv(seat.paths.env, wantedSettings(record).envId);
  const { draft, isChanged, overruled, action } = changeFor(record, storedEnv, request);
  refuseUncountedCap(seat, draft.spec);
  const changes = changedSettings(record, storedEnv, draft);
  seat.dispatch({ type: "limit", limits: draft.spec.limits, overruled });
  if (record.wish.paused) {
    if (isChanged) seat.dispatch({ type: "change", by: "team", settings: storeDraft(seat, draft) });
    return seat.writer.saved().then(() => ({ action: "paused", changes }));
  }
  const wasActive = isActive(record);
  if (!wasActive) seat.dispatch({ type: "resume", by: "team", settings: storeDraft(seat, draft) });
  else if (isChanged || seat.machine.rejection)
    seat.dispatch({ type: "change", by: "team", settings: storeDraft(seat, draft) });
  // A limit may have stopped it again at once.
  if (isDraining(seat.machine) && !isActive(seat.machine.record)) throw refusalOf(seat.machine.record.wish);
  if (isDraining(seat.machine)) return seat.writer.saved().then(() => ({ action: "updating", changes }));
  await fulfilled(seat, "run");
  return { action, changes };
}

export async function setPersona(seat: SeatRunner, { persona }: { persona: Persona }): Promise<void> {
  const current = wantedSettings(seat.machine.record);
  // Going back to what is in force also withdraws an edit that Pi could not start with.
  if (isSame(persona, current.spec.persona) && seat.machine.rejection?.by !== "persona") return;
  const spec = { ...current.spec, persona };
  // It throws if the persona's rights clash with the seat's own.
  profileOf(spec);
  seat.dispatch({ type: "change", by: "persona", settings: { ...current, spec } });
  await seat.writer.saved();
}

/** Before anything is changed, so that the seat goes on as it was. Only a start can tell the price of another model. */
export function refuseUncountedCap({ machine, supervisor }: SeatRunner, spec: SeatSpec): void {
  const { pricing, settings } = machine.record;
  const ofTeam = supervisor.spending.limitsOf(spec.team);
  if (!hasSameModels(spec, settings.spec) || findCapProblem(pricing, settings.spec, ofTeam)) return;
  const problem = findCapProblem(pricing, spec, ofTeam);
  if (problem) throw Failure.of(problem);
}

async function refuseToStrandMail({ link, machine: { record } }: SeatRunner, request: SpawnRequest): Promise<void> {
  const { settings } = record;
  const draft = draftForTeam(settings, request);
  if (isRetired(record) || !movesMesh(settings, draft) || !movesMesh(wantedSettings(record), draft)) return;
  await link.refreshQueue(settings, true);
  const { queued } = link.queue;
  if (queued === 0) return;
  const { name, mesh } = settings.spec;
  const finish = isActive(record) ? "Let it finish them" : "Restart it, let it finish them";
  const fix = { lead: `${finish} and run up again, or give them up with:`, command: "retire", seat: name };
  throw new Failure(
    "unread_mail",
    `Nothing was changed. It has unread mail (${queued}) on ${describeMesh(mesh)}, which another mesh would strand.`,
    { fix },
  );
}

const COUNT_PATIENCE_MS = 300;

/** Brings the seat to rest, marked so that no crash and no later command starts it while its files are read. */
export async function handOut(seat: SeatRunner, { when }: { when: When }): Promise<void> {
  // A halt would give up a seat that has never started.
  await seat.until(() => !seat.machine.record.provisional || !isActive(seat.machine.record));
  const { record } = requirePresent(seat).machine;
  if (isRetired(record)) throw notRunning(record);
  if (hasVisitor(seat.paths)) throw sessionInUse(record.settings.spec.name);
  const was = record.exported?.was ?? { ...record.wish, settings: undefined };
  await markExported(seat, { at: Date.now(), was, late: 0 }, when);
}

/** Notes what went into the archive. `mark` is the time of the `handOut` that it follows, and `at` that of the reading. */
export async function sealExport(
  seat: SeatRunner,
  { mark: since, at, unread, requests }: { mark: number; at: number; unread: number; requests: string[] },
): Promise<void> {
  const { record } = requirePresent(seat).machine;
  if (record.exported?.at !== since || isRetired(record))
    throw new Failure("superseded", `Another command reached ${record.settings.spec.name} while it was exported.`);
  if (requests.length > 0) reserveRequests(seat.supervisor.tasks, record, requests);
  await markExported(seat, { ...record.exported, at, unread }, "now");
}

/** Peers cannot know that it has left the local mesh, so a person is told of what they send it. */
export async function countLateMail(seat: SeatRunner): Promise<void> {
  const { exported, settings } = seat.machine.record;
  if (exported?.unread === undefined || settings.spec.mesh.kind !== "local" || isRetired(seat.machine.record)) return;
  const { wire } = seat.supervisor.localConnection(settings.spec.mesh.space);
  const unread = await within(
    COUNT_PATIENCE_MS,
    wire ? countUnread(wire, settings.identity) : Promise.resolve(0),
  ).catch((error: unknown) =>
    seat.emit({ type: "warning", data: { text: `Cannot count its mail: ${describe(error)}` } }),
  );
  const [late, { record }] = [(unread ?? 0) - exported.unread, seat.machine];
  if (late > exported.late && record.exported === exported && !isRetired(record))
    await markExported(seat, { ...exported, late }, "now");
}

function markExported(seat: SeatRunner, exported: Exported, when: When): Promise<void> {
  const { message: reason, fix } = exportedAdvice(seat.machine.record.settings.spec.name, exported.late);
  const halt = { goal: "stop", when, by: "person", paused: true, code: "exported", reason, fix, exported } as const;
  return wish(seat, { type: "halt", ...halt }, "stop");
}
