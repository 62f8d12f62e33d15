import type { Dialog } from "../api/pi-link.ts";
import { UsageError } from "../base/errors.ts";
import type { Model } from "./model-check.ts";

export interface PiMessage {
  role: string;
  customType?: string;
  content?: string | { type: string; text?: string }[];
  stopReason?: string;
  errorMessage?: string;
}

export interface UiRequest {
  type: "extension_ui_request";
  id: string;
  method: string;
  title?: string;
  message?: string;
  options?: string[];
  timeout?: number;
  statusKey?: string;
  statusText?: string;
}

/** The parts of Pi's RPC output that we read. Both supported versions agree on them. */
export type PiEvent =
  | { type: "turn_start" | "turn_end" | "compaction_start" }
  | { type: "entry_appended"; entry: { type: string } }
  | { type: "agent_end"; willRetry?: boolean }
  | { type: "message_start" | "message_end"; message: PiMessage }
  | { type: "tool_execution_start"; toolCallId: string; toolName: string; args: Record<string, unknown> }
  | {
      type: "tool_execution_end";
      toolCallId: string;
      toolName: string;
      isError: boolean;
      result?: Pick<PiMessage, "content">;
    }
  | { type: "auto_retry_start"; attempt: number; delayMs: number }
  | { type: "auto_retry_end"; success: boolean }
  | { type: "compaction_end"; errorMessage?: string }
  | { type: "extension_error"; error: string; event?: string }
  | UiRequest;

export interface PiState {
  sessionId: string;
  model?: Model;
}

export function textOf({ content = "" }: Pick<PiMessage, "content">): string {
  return typeof content === "string" ? content : content.flatMap((part) => part.text ?? []).join("\n");
}

export function isProgress(event: PiEvent): boolean {
  return (
    event.type === "tool_execution_end" ||
    (event.type === "message_end" && event.message.role === "assistant" && !event.message.errorMessage)
  );
}

/** Pi tells of a message before it saves it, so its cost is in the session file only by one of these. */
export function followsSpending(event: PiEvent): boolean {
  if (event.type === "entry_appended") return event.entry.type !== "custom";
  return ["tool_execution_start", "turn_end", "agent_end", "compaction_end"].includes(event.type);
}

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
