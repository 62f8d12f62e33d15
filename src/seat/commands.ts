import { randomUUID } from "node:crypto";
import type { RestartOptions } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import type { Dialog } from "../api/dialog.ts";
import { Failure, type Problem } from "../api/errors.ts";
import type { Goal, When } from "../api/events.ts";
import { describeMesh } from "../api/mesh-address.ts";
import type { Persona } from "../api/persona.ts";
import {
  hasOpenWish,
  isActive,
  isRetired,
  type SeatRecord,
  type Settings,
  wantedSettings,
  type Wish,
} from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import type { SetAsideMail } from "../api/set-aside.ts";
import type { SeatOutcome } from "../api/status.ts";
import { UsageError } from "../base/errors.ts";
import type { Decision, Selection } from "../mailbox/set-aside.ts";
import { commandNameOf, sourceOf } from "../pi/commands.ts";
import { DENIAL, responseTo } from "../pi/dialog.ts";
import { signal } from "../pi/process-tree.ts";
import { createSession } from "../pi/session-file.ts";
import { LINK_NAME } from "../tools/port.ts";
import { countCost } from "./cost.ts";
import { readEnv, storeEnv } from "./env-store.ts";
import { isDraining, isUnderWay, mustRest } from "./machine.ts";
import type { Halt, Request } from "./machine-types.ts";
import { profileOf } from "./mesh-link.ts";
import { type Draft, draftForRestart, draftForTeam, movesMesh } from "./new-settings.ts";
import type { PiRun } from "./pi-run.ts";
import type { SeatRunner } from "./runner.ts";
import { changeFor, overruledBy } from "./team-change.ts";
import { hasVisitor, sessionInUse } from "./visit.ts";
import { isSame, satisfies } from "./wishes.ts";

/** What a seat's own agent asks for waits for the turn, and the command does not, since that turn waits for it. */
interface Asker {
  isOwn?: boolean;
}

/** All that can be asked of a seat. A wish is on the disk, and has come true, when its command returns. */
export const COMMANDS = {
  /** Waits for the first start of a new seat. */
  begin: (seat: SeatRunner): Promise<void> => fulfilled(seat, "run"),
  restart,
  pause,
  resume,
  halt: (seat: SeatRunner, { isOwn, ...halt }: Halt & Asker): Promise<void> =>
    wish(seat, { type: "halt", ...halt }, halt.goal, isOwn),
  sync,
  setPersona,
  /** Does nothing unless the seat is idle, and either has no mail on its way or is giving way. */
  sleep: (seat: SeatRunner): void =>
    seat.link.mailbox?.hasWakingMail && !seat.machine.givesWay ? undefined : seat.dispatch({ type: "sleep" }),
  /** Lets a queued seat start its Pi. */
  admit: (seat: SeatRunner): void => seat.dispatch({ type: "admit" }),
  /** Keeps its Pi from beginning another turn, or lets it again. */
  giveWay: (seat: SeatRunner, { isAsked }: { isAsked: boolean }): void => seat.dispatch({ type: "giveWay", isAsked }),
  /** Ends its Pi and tries again after a while, which counts as no crash. */
  waitOut: (seat: SeatRunner, { problem }: { problem: Problem }): void =>
    seat.dispatch({
      type: "failed",
      fault: { kind: "shortage", problem, stderr: "", inFlight: [], at: Date.now(), jitter: 0 },
    }),
  /** Gives an idle seat a new Pi with the same settings. Does nothing to any other. */
  renew: (seat: SeatRunner, { reason }: { reason: string }): void => seat.dispatch({ type: "renew", reason }),
  /** Resolves once its record is on the disk, at a moment when the next supervisor could carry on from there. */
  settle,
  forgiveCrashes: (seat: SeatRunner): void => seat.dispatch({ type: "progress" }),
  /** This Pi makes no request of its provider before that time. */
  holdRequests: ({ run }: SeatRunner, { until, reason }: { until: number; reason: string }): void =>
    run?.holdUntil(until, reason),
  moveModel,
  /** Takes in what was spent in its session, by whatever Pi. Doing so again adds nothing. */
  countCost,
  prompt,
  abort: (seat: SeatRunner): Promise<void> => runningPi(seat).abortForPerson(),
  answer,
  warn,
  countMail: async ({ link, machine: { record } }: SeatRunner): Promise<void> =>
    isRetired(record) ? undefined : link.refreshQueue(record.settings, false),
  lookAtWorktree: ({ worktree }: SeatRunner): Promise<void> => worktree.refresh(),
  hasRead: ({ link }: SeatRunner, { messageId }: { messageId: string }): boolean =>
    link.mailbox?.inbox.finished.get(messageId) === true,
  /** Puts mail that was set aside back in the inbox. Gives those of the ids that it found. */
  releaseMail: (seat: SeatRunner, { ids }: { ids: string[] }): Promise<SetAsideMail[]> =>
    decide(seat, "release", { ids }),
  /** Gives such mail up for good. */
  dismissMail: (seat: SeatRunner, { ids }: { ids: string[] }): Promise<SetAsideMail[]> =>
    decide(seat, "dismiss", { ids }),
  /** A foreground seat becomes one that the daemon may revive. */
  handBack: (seat: SeatRunner): Promise<void> => (seat.dispatch({ type: "handBack" }), seat.writer.saved()),
  leave,
};

async function restart(seat: SeatRunner, { options, isOwn }: { options: RestartOptions } & Asker): Promise<void> {
  const current = wantedSettings(requirePresent(seat).machine.record);
  const settings = store(seat, draftForRestart(current, readEnv(seat.paths.env, current.envId), options));
  const { record } = seat.machine;
  seat.dispatch({ type: "limit", limits: record.settings.spec.limits, overruled: overruledBy(record, options.limits) });
  // A mistyped model must not stop a seat that works.
  const revertible = isActive(seat.machine.record) && (options.model ?? options.fallbackModel) !== undefined;
  await wish(seat, { type: "restart", settings, revertible }, "run", isOwn);
  // Only now, so that the Pi that was about to end does not begin on it.
  await decide(seat, "release", "looping");
}

/**
 * To its fallback model at once, or back after the turn. It takes a new Pi, because 0.79 would save a running Pi's new
 * model as the user's default.
 */
function moveModel(seat: SeatRunner, { fallback }: Pick<Settings, "fallback">): Promise<void> {
  const settings = { ...wantedSettings(seat.machine.record), fallback };
  return wish(seat, { type: "change", by: "seat", when: fallback ? "now" : "afterTurn", settings }, "run");
}

async function decide(seat: SeatRunner, decision: Decision, which: Selection): Promise<SetAsideMail[]> {
  const mails = await seat.link.decide(decision, which);
  if (mails.length === 0) return mails;
  for (const { id } of mails) seat.emit({ type: "mail.decided", data: { id, decision } });
  seat.writer.save();
  await seat.writer.saved();
  return mails;
}

/** Only a person ends a pause, with `resume` or `restart`. */
async function pause(
  seat: SeatRunner,
  { when, reason: why, isOwn }: { when: When; reason?: string } & Asker,
): Promise<void> {
  // A halt would give up a seat that has never started.
  await seat.until(() => !seat.machine.record.provisional || !isActive(seat.machine.record));
  const { record } = requirePresent(seat).machine;
  if (isRetired(record)) throw notRunning(record);
  const paused = why ? `Paused: ${why.replace(/([^.!?])$/, "$1.")}` : "Paused.";
  const reason = `${paused} Resume it with: ${commandLine("resume", [record.settings.spec.name])}`;
  await wish(seat, { type: "halt", goal: "stop", when, by: "person", paused: true, reason }, "stop", isOwn);
}

async function resume(seat: SeatRunner, { by }: { by: "person" | "team" }): Promise<void> {
  if (isRetired(seat.machine.record)) throw notRunning(seat.machine.record);
  await wish(seat, { type: "resume", by }, "run");
}

/** Makes the seat match its entry in a team file. A turn that is running finishes first, and is not waited for. */
async function sync(seat: SeatRunner, { request }: { request: SpawnRequest }): Promise<SeatOutcome["action"]> {
  await refuseToStrandMail(requirePresent(seat), request);
  const { record } = requirePresent(seat).machine;
  const storedEnv = readEnv(seat.paths.env, wantedSettings(record).envId);
  const { draft, isChanged, overruled, action } = changeFor(record, storedEnv, request);
  seat.dispatch({ type: "limit", limits: draft.spec.limits, overruled });
  if (record.wish.paused) {
    if (isChanged) seat.dispatch({ type: "change", by: "team", settings: store(seat, draft) });
    return seat.writer.saved().then(() => "paused");
  }
  const wasActive = isActive(record);
  if (!wasActive) seat.dispatch({ type: "resume", by: "team", settings: store(seat, draft) });
  else if (isChanged || seat.machine.rejection)
    seat.dispatch({ type: "change", by: "team", settings: store(seat, draft) });
  // A limit may have stopped it again at once.
  if (isDraining(seat.machine) && !isActive(seat.machine.record)) throw refusalOf(seat.machine.record.wish);
  if (isDraining(seat.machine)) return seat.writer.saved().then(() => "updating");
  await fulfilled(seat, "run");
  return action;
}

async function refuseToStrandMail({ link, machine: { record } }: SeatRunner, request: SpawnRequest): Promise<void> {
  const { settings } = record;
  const draft = draftForTeam(settings, request);
  if (isRetired(record) || !movesMesh(settings, draft) || !movesMesh(wantedSettings(record), draft)) return;
  await link.refreshQueue(settings, true);
  const { queued } = link.queue;
  if (queued === 0) return;
  const { name, mesh } = settings.spec;
  const finish = isActive(record)
    ? "Let it finish them"
    : `Let it finish them with "${commandLine("restart", [name])}"`;
  throw new Failure(
    "unread_mail",
    `Nothing was changed. It has unread mail (${queued}) on ${describeMesh(mesh)}, which another mesh would strand. ${finish} and run up again, or give them up with: ${commandLine("retire", [name])}`,
  );
}

async function setPersona(seat: SeatRunner, { persona }: { persona: Persona }): Promise<void> {
  const current = wantedSettings(seat.machine.record);
  // Going back to what is in force also withdraws an edit that Pi could not start with.
  if (isSame(persona, current.spec.persona) && seat.machine.rejection?.by !== "persona") return;
  const spec = { ...current.spec, persona };
  // It throws if the persona's rights clash with the seat's own.
  profileOf(spec);
  seat.dispatch({ type: "change", by: "persona", settings: { ...current, spec } });
  await seat.writer.saved();
}

async function prompt(seat: SeatRunner, { text }: { text: string }): Promise<void> {
  await refuseUnknownCommand(seat, text);
  const { phase, record } = seat.machine;
  if (phase.name === "running") return runningPi(seat).prompt(text);
  if (!isActive(record)) throw notRunning(record);
  seat.dispatch({ type: "prompt", text, at: Date.now() });
  await seat.writer.saved();
}

/** Pi would pay to have the model puzzle over a mistyped command. Only a running Pi knows which there are. */
async function refuseUnknownCommand(seat: SeatRunner, text: string): Promise<void> {
  const name = commandNameOf(text);
  if (name === undefined || !isActive(seat.machine.record)) return;
  seat.dispatch({ type: "wake" });
  await seat.until(
    () => seat.machine.phase.name === "running" || mustRest(seat.machine) || !isActive(seat.machine.record),
  );
  if (name === LINK_NAME || !(await sourceOf(runningPi(seat).pi, text)))
    throw new UsageError(
      `There is no command /${name}, so nothing was sent. To send this as text, begin with another word.`,
    );
}

function answer({ run }: SeatRunner, { dialogId, value }: { dialogId: string; value?: string }): Dialog {
  const dialog = run?.dialogs.all.find(({ id }) => id === dialogId);
  if (!run || !dialog)
    throw new Failure("no_dialog", `That dialog is no longer open. See what is with: ${commandLine("status")}`);
  if (value === undefined) run.dialogs.respond(dialog, DENIAL, "denied by a person");
  // What is typed into a text dialog may be a password.
  else
    run.dialogs.respond(
      dialog,
      responseTo(dialog, value),
      dialog.choices.length > 0 ? `answered: ${value}` : "answered",
    );
  return dialog;
}

/** Sets a warning that stands in `status`, or with no text takes it away. */
function warn(seat: SeatRunner, { subject, text }: { subject: string; text?: string }): void {
  if (text !== undefined && seat.warnings.get(subject) !== text) seat.emit({ type: "warning", data: { text } });
  seat.warnings.set(subject, text);
}

async function settle(seat: SeatRunner): Promise<void> {
  await seat.until(() => !isUnderWay(seat.machine));
  await seat.writer.saved();
}

/** Ends Pi and leaves the wish as it is, so that the next supervisor carries on. */
async function leave(seat: SeatRunner, { isHomeGone }: { isHomeGone: boolean }): Promise<void> {
  if (isHomeGone) {
    await seat.writer.close();
    // It would save its session as it ends, and so make the folder again.
    if (seat.run?.pi.pid) signal(seat.run.pi.pid, "SIGKILL");
  }
  seat.dispatch({ type: "leave" });
  await seat.until(() => seat.machine.phase.name === "resting" || seat.machine.phase.name === "gone");
  seat.desk.close();
  await seat.writer.close();
}

function store({ paths }: SeatRunner, { env, newSession, ...settings }: Draft): Settings {
  const sessionId = newSession ? randomUUID() : settings.sessionId;
  if (newSession) createSession(paths.session(sessionId), sessionId, settings.spec.cwd);
  return { ...settings, sessionId, envId: storeEnv(paths.env, env) };
}

function wish(seat: SeatRunner, request: Request, goal: Goal, isOwn = false): Promise<void> {
  if (goal === "run") requirePresent(seat);
  if ((goal === "run" || goal === "purge") && hasVisitor(seat.paths))
    throw sessionInUse(seat.machine.record.settings.spec.name);
  seat.dispatch(
    isOwn && (request.type === "halt" || request.type === "restart") ? { ...request, when: "afterTurn" } : request,
  );
  return isOwn && isDraining(seat.machine) ? seat.writer.saved() : fulfilled(seat, goal);
}

/** Waits for the wish that was just made. A later one that leads to the same place does as well. */
async function fulfilled(seat: SeatRunner, goal: Goal): Promise<void> {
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
  if (!satisfies(last.goal, goal)) throw refusalOf(last);
  if (record.met < generation)
    throw new Failure("daemon_lost", "The supervisor is going down. The next one will finish this.");
  if (wasOpen && rejection && rejection.generation >= generation) throw new Failure(rejection.code, rejection.message);
}

function refusalOf({ code, reason }: Wish): Failure {
  return new Failure(code ?? "superseded", reason ?? "A later command told the seat to run.");
}

function requirePresent(seat: SeatRunner): SeatRunner {
  const { phase, leaving } = seat.machine;
  if (phase.name === "removing" || phase.name === "gone")
    throw new Failure("no_such_seat", "That seat has just been removed.");
  if (leaving) throw new Failure("daemon_lost", "The supervisor is going down. Try again.");
  return seat;
}

function notRunning(record: SeatRecord): Failure {
  const { name } = record.settings.spec;
  const [state, verb] = record.wish.paused
    ? ["paused", "resume"]
    : [isRetired(record) ? "retired" : "stopped", "restart"];
  return new Failure("not_running", `${name} is ${state}. Start it with: ${commandLine(verb, [name])}`);
}

function runningPi({ machine, run }: SeatRunner): PiRun {
  if (machine.phase.name !== "running" || !run) throw new Failure("not_running", "The seat has no turn running.");
  return run;
}
