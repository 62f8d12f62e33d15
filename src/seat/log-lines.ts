import { type Mail, routeLabel } from "../mailbox/mail.ts";
import { type PiEvent, type PiMessage, textOf } from "../pi/events.ts";
import type { LogKind } from "../journal/seat-log.ts";

type Line = [LogKind, string];

const RESULT_CHARS = 300;

/** What an event of Pi's is worth in the readable log. */
export function logLinesOf(event: PiEvent): Line[] {
  if (event.type === "message_end") return messageLines(event.message);
  if (event.type === "tool_execution_start") return [["tool", `${event.toolName} ${describeArguments(event.args)}`]];
  if (event.type === "tool_execution_end") {
    const text = textOf(event.result ?? {}).trim();
    return [
      [event.isError ? "error" : "result", text.length > RESULT_CHARS ? `${text.slice(0, RESULT_CHARS)}…` : text],
    ];
  }
  if (event.type === "auto_retry_start")
    return [["note", `Pi tries again in ${event.delayMs / 1000} s (try ${event.attempt}).`]];
  if (event.type === "compaction_end")
    return [event.errorMessage ? ["error", event.errorMessage] : ["note", "The context was compacted."]];
  if (event.type === "extension_error") return [["error", `An extension failed in ${event.event}: ${event.error}`]];
  if (event.type === "extension_ui_request" && event.method === "notify") return [["note", event.message ?? ""]];
  return [];
}

export function mailLine({ route, from, text, withheld }: Mail): string {
  return `${routeLabel(route)} from ${from.name}: ${withheld ? "(withheld)" : text}`;
}

function messageLines(message: PiMessage): Line[] {
  const text = textOf(message).trim();
  if (message.role === "user") return [["prompt", text]];
  if (message.customType === "cotal-note") return [["note", text]];
  if (message.role !== "assistant") return [];
  const said: Line[] = text ? [["reply", text]] : [];
  return message.errorMessage ? [...said, ["error", message.errorMessage]] : said;
}

function describeArguments(args: Record<string, unknown> = {}): string {
  const values = Object.values(args);
  if (values.length === 1 && typeof values[0] === "string") return values[0];
  return Object.entries(args)
    .map(([name, value]) => `${name}=${JSON.stringify(value)}`)
    .join(" ");
}
