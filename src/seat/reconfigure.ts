import { isDeepStrictEqual } from "node:util";
import { requestedModel, type SeatEnv, type SeatSpec } from "../api/seat-spec.ts";
import { describe } from "../base/errors.ts";
import { destination } from "./machine.ts";
import type { Seat } from "./seat.ts";
import { profileOf } from "./mesh-link.ts";
import { readEnv, writeEnv } from "./store.ts";

export interface SeatChange {
  spec: SeatSpec;
  env?: SeatEnv;
}

const latest = new WeakMap<Seat, SeatChange>();

export function isBusy({ life, run }: Seat): boolean {
  return life.phase === "starting" || life.phase === "ending" || (life.phase === "running" && !run?.isBetweenTurns);
}

/** The spec that the seat has, or will have at its next idle moment. */
export function intendedSpec(seat: Seat): SeatSpec {
  return latest.get(seat)?.spec ?? seat.record.spec;
}

/**
 * Applies a change at the seat's next idle moment, in the same session. If Pi cannot start with it, the seat goes back
 * to what it had. A later change replaces one that is still waiting.
 */
export async function reconfigure(seat: Seat, given: SeatChange): Promise<void> {
  profileOf(given.spec);
  const change = { env: latest.get(seat)?.env, ...given };
  latest.set(seat, change);
  // A seat with a steady stream of mail would never be idle.
  seat.draining = true;
  await seat.until(() => !isBusy(seat) || latest.get(seat) !== change);
  if (latest.get(seat) !== change) return;
  latest.delete(seat);
  seat.draining = false;

  const before: SeatChange = { spec: seat.record.spec, env: readEnv(seat.paths) };
  const place = destination(seat.life);
  apply(seat, change);
  if (place === "stopped" || place === "retired") return seat.writer.saveOrThrow();
  if (place === "asleep" && requestedModel(change.spec) === requestedModel(before.spec)) {
    await seat.listenAsleep();
    return seat.writer.saveOrThrow();
  }
  try {
    await seat.start();
  } catch (error) {
    if (seat.record.haltedByPerson || seat.suspended) return;
    apply(seat, before);
    seat.dispatch({ type: "revive" });
    throw error;
  }
}

export function reportFailedChange(seat: Seat, what: string, error: unknown): void {
  const warning = `${what} was not applied: ${describe(error)}`;
  if (seat.warnings.get("change") !== warning) seat.log.write("warning", warning);
  seat.warnings.set("change", warning);
}

function apply(seat: Seat, { spec, env }: SeatChange): void {
  // Limits that a person changed while this was waiting are newer than the change.
  seat.record.spec = { ...spec, limits: seat.record.spec.limits };
  if (env) writeEnv(seat.paths, env);
  seat.warnings.delete("change");
}

/** Equal as they would be stored, where a key that is undefined is no key. */
export function isSame(a: unknown, b: unknown): boolean {
  return isDeepStrictEqual(JSON.parse(JSON.stringify([a])), JSON.parse(JSON.stringify([b])));
}
