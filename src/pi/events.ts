import type { Model } from "./model-check.ts";

interface Usage {
  cost?: { total?: number };
}

export interface PiMessage {
  role: string;
  customType?: string;
  content?: string | { type: string; text?: string }[];
  stopReason?: string;
  errorMessage?: string;
  usage?: Usage;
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
  | { type: "turn_start" | "compaction_start" }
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
  | { type: "compaction_end"; errorMessage?: string; result?: { usage?: Usage } }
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

export function costOf(event: PiEvent): number {
  const usage =
    event.type === "message_end"
      ? event.message.usage
      : event.type === "compaction_end"
        ? event.result?.usage
        : undefined;
  return usage?.cost?.total ?? 0;
}
