import type { RestartOptions } from "../api/calls.ts";
import { Failure, type Problem } from "../api/errors.ts";
import type { When } from "../api/events.ts";
import type { Dialog } from "../api/pi-link.ts";
import { limitsAmong } from "../api/seat-options.ts";
import { hasOpenWish, isActive, isRetired, type Settings, wantedSettings } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import type { SetAsideMail } from "../api/set-aside.ts";
import { isAtGate } from "../api/task-record.ts";
import { isOpen } from "../api/task.ts";
import type { WorktreeStatus } from "../api/worktree.ts";
import { UsageError } from "../base/errors.ts";
import { checkMeshTools } from "../config/tool-choice.ts";
import type { LandingResult } from "../git/landing-machine.ts";
import type { Decision, Selection } from "../mail/set-aside.ts";
import { LINK_NAME } from "../mail/port.ts";
import { commandNameOf, sourceOf } from "../pi/process.ts";
import { DENIAL, responseTo } from "../pi/rpc.ts";
import { signal } from "../process/tree.ts";
import { countCost } from "./cost.ts";
import { readWholeEnv } from "./env-store.ts";
import { closeMovedTasks, freeRequests, refuseIfExported } from "./exported.ts";
import { isUnderWay, mustRest } from "./machine/machine.ts";
import type { Halt } from "./machine/types.ts";
import type { PiRun } from "./run/pi-run.ts";
import type { SeatRunner } from "./runner.ts";
import { draftForRestart, overruledBy } from "./settings.ts";
import {
  type Asker,
  countLateMail,
  fulfilled,
  handOut,
  notRunning,
  refuseUncountedCap,
  requirePresent,
  sealExport,
  setPersona,
  storeDraft,
  sync,
  wish,
} from "./wish-commands.ts";

async function prompt(seat: SeatRunner, { text }: { text: string }): Promise<void> {
  await refuseUnknownCommand(seat, text);
  const { record } = seat.machine;
  // What is done in the session of a task that has ended would never land, so a prompt goes to the seat's own.
  const task = record.open?.taskId === undefined ? undefined : seat.supervisor.tasks.get(record.open.taskId);
  const isStale = task !== undefined && (!isOpen(task) || isAtGate(task));
  if (isStale && seat.run?.activity.status === "idle") seat.dispatch({ type: "changeSession" });
  if (seat.machine.phase.name === "running") return runningPi(seat).prompt(text);
  if (!isActive(record)) throw notRunning(record);
  seat.dispatch({ type: "prompt", text, at: Date.now() });
  await seat.writer.saved();
}

function answer({ run }: SeatRunner, { dialogId, value }: { dialogId: string; value?: string }): Dialog {
  const dialog = run?.dialogs.all.find(({ id }) => id === dialogId);
  if (!run || !dialog)
    throw new Failure("no_dialog", "That dialog is no longer open.", {
      fix: { lead: "See what is with:", command: "status" },
    });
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

function runningPi({ machine, run }: SeatRunner): PiRun {
  if (machine.phase.name !== "running" || !run) throw new Failure("not_running", "The seat has no turn running.");
  return run;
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

/** All that can be asked of a seat. A wish is on the disk, and has come true, when its command returns. */
export const COMMANDS = {
  /** Waits for the first start of a new seat. */
  begin: (seat: SeatRunner): Promise<void> => fulfilled(seat, "run"),
  restart,
  pause,
  resume,
  halt,
  handOut,
  sealExport,
  sync,
  setPersona,
  /** Does nothing unless the seat is idle, and either has no mail on its way or is giving way. */
  sleep: (seat: SeatRunner): void =>
    seat.link.mailbox?.hasWakingMail && !seat.machine.givesWay ? undefined : seat.dispatch({ type: "sleep" }),
  /** Lets a queued seat start its Pi. */
  admit: (seat: SeatRunner): void => seat.dispatch({ type: "admit" }),
  /** Keeps its Pi from beginning another turn, because another seat waits for its place, or lifts that. */
  giveWay: (seat: SeatRunner, { isAsked }: { isAsked: boolean }): void => seat.dispatch({ type: "giveWay", isAsked }),
  /** Ends its Pi and tries again after a while, which counts as no crash. */
  waitOut: (seat: SeatRunner, { problem }: { problem: Problem }): void =>
    seat.dispatch({
      type: "failed",
      fault: { kind: "shortage", problem, stderr: "", inFlight: [], at: Date.now(), jitter: 0 },
    }),
  /** Gives an idle seat a new Pi with the same settings. Does nothing to any other. */
  renew: (seat: SeatRunner, { reason }: { reason: string }): void => seat.dispatch({ type: "renew", reason }),
  /** Resolves once its record is on the disk, at a moment when the next daemon could carry on from there. */
  settle,
  /** Throws if its attempt to join the mesh fails. */
  join: async ({ link }: SeatRunner): Promise<void> => link.mailbox?.peer.joined(),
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
  countMail,
  lookAtWorktree: ({ worktree }: SeatRunner): Promise<void> => worktree.refresh(),
  lookAtHold: ({ worktree }: SeatRunner): Promise<Problem | undefined> => worktree.lookAtHold(),
  releaseWorktree: async ({ machine, worktree }: SeatRunner): Promise<WorktreeStatus | undefined> =>
    isRetired(machine.record) && machine.phase.name === "resting" ? worktree.releaseAfterRun() : undefined,
  /** Resolves once the turn is over, and the commits that it made outside any task have been through the gate. */
  untilLanded: async (seat: SeatRunner): Promise<void> => {
    if (!seat.machine.record.settings.spec.worktree) return;
    await seat.until(() => seat.machine.turn === "over" || seat.machine.record.open?.branch !== undefined);
    await seat.worktree.untilOwnWorkLanded();
  },
  /** Takes a task's commit out of the seat's landing branch. The seat need not be running. */
  revert: ({ worktree }: SeatRunner, { id, commit }: { id: string; commit: string }): Promise<LandingResult> =>
    worktree.revert(id, commit),
  hasRead: ({ link }: SeatRunner, { messageId }: { messageId: string }): boolean =>
    link.mailbox?.inbox.finished.get(messageId) === true,
  /** Something has been put in its outbox. */
  sendOwed: ({ tasks }: SeatRunner): void => tasks.changed(),
  untilRetired: (seat: SeatRunner): Promise<void> =>
    seat.until(() => isRetired(seat.machine.record) && !hasOpenWish(seat.machine.record)),
  /** A foreground seat becomes one that the daemon may revive. */
  handBack: (seat: SeatRunner): Promise<void> => (seat.dispatch({ type: "handBack" }), seat.writer.saved()),
  leave,
};

function halt(seat: SeatRunner, { isOwn, ...asked }: Halt & Asker): Promise<void> {
  const { record } = seat.machine;
  const tasks = record.exported && asked.goal !== "stop" ? seat.supervisor.tasks : undefined;
  // Until the export is sealed, its tasks are in no archive.
  if (tasks && record.exported?.unread !== undefined) closeMovedTasks(tasks, record);
  return wish(seat, { type: "halt", ...asked }, asked.goal, isOwn);
}

async function countMail(seat: SeatRunner): Promise<void> {
  const { record } = seat.machine;
  if (!isRetired(record)) await Promise.all([seat.link.refreshQueue(record.settings, false), countLateMail(seat)]);
}

async function restart(seat: SeatRunner, { options, isOwn }: { options: RestartOptions } & Asker): Promise<void> {
  refuseIfExported(seat.machine.record);
  const current = wantedSettings(requirePresent(seat).machine.record);
  const draft = draftForRestart(current, readWholeEnv(seat.paths.env, current.envId), options);
  if (options.changes["mesh-tools"]) checkMeshTools(draft.spec);
  refuseUncountedCap(seat, draft.spec);
  const settings = storeDraft(seat, draft);
  const { record } = seat.machine;
  const { changes } = options;
  seat.dispatch({
    type: "limit",
    limits: record.settings.spec.limits,
    overruled: overruledBy(record, limitsAmong(changes)),
  });
  // A mistyped model must not stop a seat that works.
  const revertible = isActive(seat.machine.record) && (changes.model ?? changes["fallback-model"]) !== undefined;
  await wish(seat, { type: "restart", settings, revertible }, "run", isOwn);
  // Looping mail is released only now, so that the old Pi does not begin on it.
  await decide(seat, "release", "looping");
}

/**
 * Moves the seat to its fallback model at once, or back after the turn. It takes a new Pi, because 0.79 would save a
 * running Pi's new model as the user's default.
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
  const reason = why ? `Paused: ${why.replace(/([^.!?])$/, "$1.")}` : "Paused.";
  const fix = { lead: "Resume it with:", command: "resume", seat: record.settings.spec.name };
  await wish(seat, { type: "halt", goal: "stop", when, by: "person", paused: true, reason, fix }, "stop", isOwn);
}

/** `force` also starts an exported seat. It is the environment for one that has been retired since. */
async function resume(seat: SeatRunner, { by, force }: { by: "person" | "team"; force?: SeatEnv }): Promise<void> {
  const { record } = requirePresent(seat).machine;
  if (!force) refuseIfExported(record);
  if (isRetired(record) && !record.exported) throw notRunning(record);
  const tasks = record.exported && seat.supervisor.tasks;
  if (tasks) freeRequests(tasks, record.id);
  const current = wantedSettings(record);
  const settings =
    force && !current.envId ? storeDraft(seat, { ...current, env: force, newSession: false }) : undefined;
  await wish(seat, { type: "resume", by, settings, force: force !== undefined }, "run");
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

/** Ends Pi and leaves the wish as it is, so that the next daemon carries on. */
async function leave(seat: SeatRunner, { isHomeGone }: { isHomeGone: boolean }): Promise<void> {
  if (isHomeGone) {
    await seat.writer.close();
    // It would save its session as it ends, and so make the folder again.
    if (seat.run?.pi.pid) signal(seat.run.pi.pid, "SIGKILL");
  }
  // Without a daemon, `status` has only the record to go by.
  if (!isHomeGone && seat.machine.record.exported) await countLateMail(seat).catch(console.error);
  seat.dispatch({ type: "leave" });
  await seat.until(() => seat.machine.phase.name === "resting" || seat.machine.phase.name === "gone");
  seat.tasks.close();
  await seat.writer.close();
}
