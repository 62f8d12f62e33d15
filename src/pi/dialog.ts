import type { Dialog } from "../api/dialog.ts";
import { UsageError } from "../base/errors.ts";
import type { UiRequest } from "./events.ts";

export type DialogResponse = { confirmed: boolean } | { value: string } | { cancelled: true };

/** Pi reads this as "no" for a confirmation, and as no choice for the rest. */
export const DENIAL: DialogResponse = { cancelled: true };

export function dialogOf(
  { id, method, title, message, options = [], timeout }: UiRequest,
  timeoutMs: number,
  now: number,
): Dialog | undefined {
  if (method !== "confirm" && method !== "select" && method !== "input" && method !== "editor") return undefined;
  const lifetime = Math.min(timeout || Infinity, timeoutMs || Infinity);
  return {
    id,
    kind: method,
    question: [title, message].filter(Boolean).join(": "),
    choices: method === "confirm" ? ["yes", "no"] : options,
    expiresAt: Number.isFinite(lifetime) ? new Date(now + lifetime).toISOString() : null,
  };
}

/** Anything unclear is refused, never read as approval. */
export function responseTo({ kind, choices }: Dialog, typed: string): DialogResponse {
  if (kind === "input" || kind === "editor") return { value: typed };
  const word = typed.trim().toLowerCase();
  if (kind === "confirm") {
    if (["yes", "y", "true", "allow", "approve"].includes(word)) return { confirmed: true };
    if (["no", "n", "false", "deny"].includes(word)) return { confirmed: false };
    throw new UsageError(`"${typed}" is not an answer to this question. Answer yes or no.`);
  }
  const value =
    choices.find((choice) => choice.toLowerCase() === word) ??
    (/^\d+$/.test(word) ? choices[Number(word) - 1] : undefined);
  if (value === undefined)
    throw new UsageError(`"${typed}" is not a choice. Answer with one of these, or its number: ${choices.join(", ")}.`);
  return { value };
}
