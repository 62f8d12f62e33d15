import { randomUUID } from "node:crypto";
import type { Limits } from "../api/limits.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import { pause } from "../base/time.ts";
import { DENIAL, type Dialog, responseTo } from "../pi/dialog.ts";
import { destination } from "./machine.ts";
import type { PiRun } from "./pi-run.ts";
import type { Seat } from "./seat.ts";
import { readEnv, removeSeat, writeEnv } from "./store.ts";
import { createSession } from "../pi/session-file.ts";

export interface RestartOptions {
  newSession: boolean;
  updateEnv: boolean;
  limits: Partial<Limits>;
  /** What the caller's shell would give a new seat. It is used if asked for, or if the stored environment was erased. */
  freshEnv: SeatEnv;
  extraEnv: SeatEnv;
}

export interface Answer {
  /** The dialog that the person was shown, so that an answer never lands on the next one. */
  dialogId: string;
  /** Left out to deny. */
  value?: string;
}

const DRAIN_POLL_MS = 25;

export async function restartSeat(seat: Seat, options: RestartOptions): Promise<void> {
  // A retirement that is under way finishes first.
  await seat.until(() => seat.life.phase !== "ending");
  const { record } = seat;
  const { spec } = record;
  const stored = readEnv(seat.paths);
  const named = Object.entries(stored ?? {}).filter(([name]) => spec.envNames.includes(name));
  const base = stored && !options.updateEnv ? stored : { ...Object.fromEntries(named), ...options.freshEnv };
  writeEnv(seat.paths, { ...base, ...options.extraEnv });
  const envNames = [...new Set([...spec.envNames, ...Object.keys(options.extraEnv)])];
  record.spec = { ...spec, envNames, limits: { ...spec.limits, ...options.limits } };
  if (options.newSession) {
    record.sessionId = randomUUID();
    record.withhold = record.suspects;
    createSession(seat.paths.session, record.sessionId, spec.cwd);
  }
  await seat.start();
}

export async function retireSeat(seat: Seat, drain: boolean, reason = "Retired by a person."): Promise<void> {
  if (drain) await finishTurn(seat);
  writeEnv(seat.paths, undefined);
  await seat.halt("retired", reason);
}

export async function purgeSeat(seat: Seat): Promise<void> {
  await seat.post.close();
  await seat.post.deleteInbox();
  await seat.writer.close();
  removeSeat(seat.paths);
}

export async function promptSeat(seat: Seat, text: string): Promise<void> {
  if (seat.life.phase === "running") return runningPi(seat).prompt(text);
  const place = destination(seat.life);
  if (place === "stopped" || place === "retired")
    throw new Error(`The seat is ${place}. Start it with: cotal-pi restart`);
  const waiting = seat.record.prompt?.text;
  seat.record.prompt = { text: waiting ? `${waiting}\n\n${text}` : text, at: Date.now() };
  seat.dispatch({ type: "wake" });
  await seat.writer.saveOrThrow();
}

export async function abortSeat(seat: Seat): Promise<void> {
  await runningPi(seat).abortForPerson();
}

export function answerDialog({ run }: Seat, { dialogId, value }: Answer): Dialog {
  const dialog = run?.dialogs.find(({ id }) => id === dialogId);
  if (!run || !dialog) throw new Error("That dialog is no longer open. See what is with: cotal-pi status");
  if (value === undefined) run.respond(dialog, DENIAL, "denied by a person");
  // What is typed into a text dialog may be a password.
  else run.respond(dialog, responseTo(dialog, value), dialog.choices.length > 0 ? `answered: ${value}` : "answered");
  return dialog;
}

function runningPi({ life, run }: Seat): PiRun {
  if (life.phase !== "running" || !run) throw new Error("The seat has no turn running.");
  return run;
}

/** Follows the turn through a crash. A seat that waits on its provider has no turn to finish. */
async function finishTurn(seat: Seat): Promise<void> {
  seat.draining = true;
  seat.log.write("seat", "Finishing its turn before it retires.");
  seat.post.mailbox?.dismissReader();
  const isDone = ({ life, run, post }: Seat): boolean => {
    if (life.phase !== "running") return destination(life) !== "running";
    return Boolean(run?.isBetweenTurns) && (run?.activity.status === "waiting" || post.mailbox?.inFlight.size === 0);
  };
  while (!isDone(seat)) await pause(DRAIN_POLL_MS);
  seat.draining = false;
}
