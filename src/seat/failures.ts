import { describe } from "../base/errors.ts";
import { isStorageError } from "../extension/provider-errors.ts";
import { advance, destination, type LifecycleEvent } from "./machine.ts";
import type { Fault } from "./pi-run.ts";
import type { Seat } from "./seat.ts";
import { CannotStart } from "../pi/session-file.ts";

const KEPT_CRASHES = 5;

/** A start that a person awaits is never retried: the failure is theirs to hear. */
export function reportFailedStart(seat: Seat, error: unknown, isAwaited: boolean): void {
  const cause = describe(error);
  if (isAwaited || error instanceof CannotStart) {
    const pi = seat.run?.pi;
    const lastWords = pi?.stderr || "It gave no reason: an extension may have opened a dialog at start-up.";
    seat.dispatch({ type: "halt", to: "stopped", reason: pi && !pi.pid ? `${cause} ${lastWords}` : cause });
  } else if (isStorageError(cause)) seat.dispatch({ type: "diskFull", reason: `Waiting for disk space. ${cause}.` });
  else reportCrash(seat, cause);
}

export function reportFault(seat: Seat, fault: Fault, reason: string): void {
  if (fault === "storage") seat.dispatch({ type: "diskFull", reason });
  else if (fault === "overflow")
    reportFailure(seat, {
      type: "overflowed",
      reason: `The context is full, and restart --new-session is the way on. ${reason}`,
    });
  else if (fault === "provider") {
    noteCrash(seat, reason, "");
    seat.dispatch({ type: "providerSilent", reason });
  } else reportCrash(seat, reason);
}

export function reportCrash(seat: Seat, cause: string): void {
  const stderr = seat.run?.pi.stderr ?? "";
  const lines = stderr.split("\n");
  const lastWords = (lines.findLast((line) => /error/i.test(line)) ?? lines.at(-1))?.trim().slice(0, 300);
  noteCrash(seat, cause, stderr);
  reportFailure(seat, {
    type: "crashed",
    jitter: Math.random(),
    reason: lastWords ? `${cause} Last stderr: ${lastWords}` : cause,
  });
}

function noteCrash({ record, log }: Seat, reason: string, stderr: string): void {
  record.crashes = [...record.crashes, { at: Date.now(), reason, stderr }].slice(-KEPT_CRASHES);
  log.write("crash", reason);
}

/** If this is the end, the mail in flight is named, since it may be the cause. */
function reportFailure(seat: Seat, event: Extract<LifecycleEvent, { reason: string }>): void {
  const [next] = advance(seat.life, event, seat.record.spec.limits);
  if (destination(next) === "running") return seat.dispatch(event);
  const inFlight = (seat.record.suspects = [...(seat.post.mailbox?.inFlight ?? [])]);
  seat.dispatch(
    inFlight.length > 0 ? { ...event, reason: `${event.reason} In flight: ${inFlight.join(", ")}.` } : event,
  );
}
