import type { Dialog } from "../api/dialog.ts";
import { Failure } from "../api/errors.ts";
import { isActive } from "../api/seat-record.ts";
import { UsageError } from "../base/errors.ts";
import { commandNameOf, sourceOf } from "../pi/commands.ts";
import { DENIAL, responseTo } from "../pi/dialog.ts";
import { LINK_NAME } from "../tools/port.ts";
import { mustRest } from "./machine.ts";
import type { PiRun } from "./pi-run.ts";
import type { SeatRunner } from "./runner.ts";
import { notRunning } from "./wishing.ts";

export async function prompt(seat: SeatRunner, { text }: { text: string }): Promise<void> {
  await refuseUnknownCommand(seat, text);
  const { phase, record } = seat.machine;
  if (phase.name === "running") return runningPi(seat).prompt(text);
  if (!isActive(record)) throw notRunning(record);
  seat.dispatch({ type: "prompt", text, at: Date.now() });
  await seat.writer.saved();
}

export function answer({ run }: SeatRunner, { dialogId, value }: { dialogId: string; value?: string }): Dialog {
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

export function runningPi({ machine, run }: SeatRunner): PiRun {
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
