import type { DownRequest } from "../api/calls.ts";
import { isActive } from "../api/seat-record.ts";
import { startTimer } from "../base/time.ts";
import type { Halt, Seat } from "../seat/seat.ts";
import { logFailure } from "../supervisor/policies/policy.ts";

/**
 * Halts seats for `down`, does `then` once all are at rest, and gives the names of those that were active. The seat
 * whose agent asks is not waited for, since its turn waits for the answer.
 */
export async function bringDown(
  seats: Seat[],
  { drain, caller }: DownRequest = {},
  haltOf: (seat: Seat) => Pick<Halt, "goal" | "reason" | "fix">,
  then: () => Promise<void>,
): Promise<string[]> {
  const records = seats.map((seat) => seat.status().record);
  const halt = (seat: Seat, when: Halt["when"]): Promise<void> =>
    seat.send({ type: "halt", by: "down", when, ...haltOf(seat) });
  const cutOff = drain?.timeoutMs
    ? startTimer(drain.timeoutMs, () => seats.forEach((seat) => void halt(seat, "now").catch(logFailure)))
    : undefined;
  const halts = seats.map((seat) => halt(seat, drain || seat.id === caller ? "afterTurn" : "now"));
  const done = Promise.all(halts)
    .finally(() => cutOff?.cancel())
    .then(then);
  const own = seats.findIndex(({ id }) => id === caller);
  if (own === -1) await done;
  else {
    done.catch(logFailure);
    await Promise.all([seats[own]?.send({ type: "settle" }), ...(drain ? [] : halts.toSpliced(own, 1))]);
  }
  return records.flatMap((record) => (isActive(record) ? record.settings.spec.name : []));
}
