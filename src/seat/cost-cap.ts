import { type Model, modelName } from "../pi/model-check.ts";
import type { SeatRecord } from "./record.ts";

/** Why the seat may spend no more. */
export function capProblem({ spec, costUsd }: SeatRecord): string | undefined {
  const cap = spec.limits["max-cost"];
  if (cap === 0 || costUsd < cap) return undefined;
  return `Spent $${costUsd.toFixed(2)}, which reaches its cost cap of $${cap}. Raise it with: cotal-pi restart NAME --max-cost USD`;
}

export function priceWarning({ spec }: SeatRecord, model: Model | undefined): string | undefined {
  if (!model || model.cost?.input || model.cost?.output || spec.limits["max-cost"] === 0) return undefined;
  return `Pi has no price for ${modelName(model)}, so --max-cost will never stop this seat. Give it a cost in Pi's models.json.`;
}
