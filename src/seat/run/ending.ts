import { CannotStart, type Problem, problemOf } from "../../api/errors.ts";
import { sessionIdOf } from "../../api/seat-record.ts";
import { describe } from "../../base/errors.ts";
import { removePipes } from "../../pi/handle.ts";
import { noteStop } from "../../pi/session-file.ts";
import { SEAT_MARKER } from "../../process/table.ts";
import { markFor, reap, TOOL_GRACE_MS } from "../../process/tree.ts";
import { findLostModel } from "../launch.ts";
import type { Fault } from "../machine/types.ts";
import type { SeatParts } from "../parts.ts";
import { reasonToWait } from "../preflight.ts";
import { sweepEvents } from "../sweep.ts";

/** Returns once Pi and all that it started are dead. */
export async function endPi(seat: SeatParts): Promise<void> {
  try {
    const sessionId = sessionIdOf(seat.machine.record, seat.machine.record.settings);
    // A Pi that the last daemon left may be in a turn that we have not heard of.
    if (seat.machine.turn === "open" || !seat.run?.hasReported) noteStop(seat.paths.session(sessionId));
  } catch (error) {
    seat.emit({ type: "warning", data: { text: `The time of the stop could not be saved: ${describe(error)}` } });
  }
  try {
    // A Pi that the last daemon left has no run until it is taken over.
    const sweep = await (seat.run?.end() ?? reap(SEAT_MARKER, new Set([markFor(seat.paths.folder)]), TOOL_GRACE_MS));
    for (const event of sweepEvents(sweep)) seat.emit(event);
    removePipes(seat.paths.pipes);
  } catch (error) {
    const reason = `Its processes could not be proved dead: ${describe(error)}`;
    seat.dispatch({ type: "halt", goal: "stop", when: "now", by: "seat", code: "system", reason });
  }
  seat.run = undefined;
}

/** Tells the machine what kind of fault the error of a start is. */
export function startFailed(seat: SeatParts, error: unknown): void {
  const problem = problemOf(error);
  const { phase } = seat.machine;
  const pi = seat.run?.pi;
  const wait = reasonToWait(error, pi?.pid ? "" : pi?.stderr);
  if (wait) return fail(seat, "shortage", wait);
  const lostModel = pi?.pid ? undefined : findLostModel(seat.machine.record, pi?.stderr);
  if (lostModel) return fail(seat, "lasting", lostModel);
  if (phase.name === "starting" && phase.start.takesOver) {
    const message = `Its Pi could not be taken over, and is restarted. ${problem.message}`;
    seat.emit({ type: "warning", data: { text: message } });
    return fail(seat, "takeover", { ...problem, message });
  }
  if (
    error instanceof CannotStart ||
    problem.code === "damaged_record" ||
    (phase.name === "starting" && !phase.start.withPi)
  )
    return fail(seat, "lasting", problem);
  if (phase.name === "starting" && phase.start.checks !== undefined) {
    const lastWords = pi?.stderr || "It gave no reason: an extension may have opened a dialog at start-up.";
    return fail(seat, "lasting", pi && !pi.pid ? { ...problem, message: `${problem.message} ${lastWords}` } : problem);
  }
  if (problem.code === "disk_full")
    fail(seat, "shortage", { ...problem, message: `Waiting for disk space. ${problem.message}.` });
  else fail(seat, "crash", problem);
}

export function fail(seat: SeatParts, kind: Fault["kind"], problem: Problem): void {
  const stderr = kind === "crash" ? (seat.run?.pi.stderr ?? "") : "";
  const inFlight = [...(seat.link.mailbox?.inFlight ?? [])];
  seat.dispatch({
    type: "failed",
    fault: { kind, problem, stderr, inFlight, at: Date.now(), jitter: Math.random() },
  });
}
