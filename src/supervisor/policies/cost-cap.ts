import type { SeatRecord } from "../../api/seat-record.ts";
import type { Halt } from "../../seat/seat.ts";
import { logFailure, type Policy } from "./policy.ts";

/** Stops a seat that has spent its `max-cost`, before Pi can make another request. */
export const costCap: Policy = ({ type }, seat) => {
  if (type !== "cost.spent" && type !== "seat.state" && type !== "seat.settings") return;
  const { record } = seat.status();
  const halt = haltAtCap(record);
  const isHalting = record.wish.goal !== "run" && record.wish.when === "now";
  if (halt && !isHalting && !seat.status().isAtRest) seat.send({ type: "halt", ...halt }).catch(logFailure);
};

function haltAtCap({ settings: { spec }, costUsd }: SeatRecord): Halt | undefined {
  const cap = spec.limits["max-cost"];
  if (cap === 0 || costUsd < cap) return undefined;
  const fix = { lead: "Raise it with:", command: "restart", seat: spec.name, flags: ["--max-cost", "USD"] };
  const reason = `Spent $${costUsd.toFixed(2)}, which reaches its cost cap of $${cap}.`;
  return { goal: "stop", when: "now", by: "seat", code: "cost_cap", reason, fix };
}
