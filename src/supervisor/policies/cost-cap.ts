import { commandLine } from "../../api/command-line.ts";
import type { SeatRecord } from "../../api/seat-record.ts";
import { logFailure, type Policy } from "./policy.ts";

/** Stops a seat that has spent its `max-cost`, before Pi can make another request. */
export const costCap: Policy = ({ type }, seat) => {
  if (type !== "cost.spent" && type !== "seat.state" && type !== "seat.settings") return;
  const { record } = seat.status();
  const reason = capProblem(record);
  const isHalting = record.wish.goal !== "run" && record.wish.when === "now";
  if (reason && !isHalting && !seat.status().isAtRest)
    seat.send({ type: "halt", goal: "stop", when: "now", by: "seat", code: "cost_cap", reason }).catch(logFailure);
};

function capProblem({ settings: { spec }, costUsd }: SeatRecord): string | undefined {
  const cap = spec.limits["max-cost"];
  if (cap === 0 || costUsd < cap) return undefined;
  const raise = commandLine("restart", [spec.name], ["--max-cost", "USD"]);
  return `Spent $${costUsd.toFixed(2)}, which reaches its cost cap of $${cap}. Raise it with: ${raise}`;
}
