import * as v from "valibot";
import type { SeatEvent } from "../../api/events.ts";
import { Refusal, REFUSALS_KEY } from "../../api/sandbox.ts";
import { masked } from "../../base/masking.ts";
import { type Mail, routeLabel } from "../../mail/mail.ts";
import { type PiEvent, type PiMessage, textOf } from "../../pi/rpc.ts";

const RESULT_CHARS = 300;
const Refusals = v.pipe(v.string(), v.parseJson(), v.array(Refusal));

/** What an event of Pi's is worth in the journal. */
export function seatEventsOf(event: PiEvent): SeatEvent[] {
  if (event.type === "message_end") return messageEvents(event.message);
  if (event.type === "tool_execution_start") {
    const { toolCallId: callId, toolName: name, args } = event;
    const outcomeText = name === "cotal_dm" && args?.outcome && typeof args.text === "string" ? args.text : undefined;
    return [{ type: "tool.started", data: { callId, name, text: describeArguments(args), outcomeText } }];
  }
  if (event.type === "tool_execution_end") {
    const whole = masked(textOf(event.result ?? {}).trim());
    const text = whole.length > RESULT_CHARS ? `${whole.slice(0, RESULT_CHARS)}…` : whole;
    return [
      { type: "tool.ended", data: { callId: event.toolCallId, name: event.toolName, isError: event.isError, text } },
    ];
  }
  if (event.type === "auto_retry_start")
    return [{ type: "pi.retrying", data: { attempt: event.attempt, delayMs: event.delayMs } }];
  if (event.type === "compaction_end")
    return [
      event.errorMessage
        ? { type: "pi.error", data: { text: event.errorMessage } }
        : { type: "pi.compacted", data: {} },
    ];
  if (event.type === "extension_error")
    return [{ type: "pi.error", data: { text: `An extension failed in ${event.event}: ${event.error}` } }];
  if (event.type === "extension_ui_request" && event.statusKey === REFUSALS_KEY) {
    const { success, output: refusals } = v.safeParse(Refusals, event.statusText);
    return success ? [{ type: "sandbox.refused", data: { refusals } }] : [];
  }
  if (event.type === "extension_ui_request" && event.method === "notify")
    return [{ type: "pi.notice", data: { text: event.message ?? "" } }];
  return [];
}

export function mailShown({ id, route, from, text, withheld }: Mail): SeatEvent {
  return {
    type: "mail.shown",
    data: { id, route: routeLabel(route), from: from.name, text: withheld ? "(withheld)" : text },
  };
}

function messageEvents(message: PiMessage): SeatEvent[] {
  const data = { text: textOf(message).trim() };
  if (message.role === "user") return [{ type: "turn.prompt", data }];
  if (message.customType === "cotal-note") return [{ type: "turn.note", data }];
  if (message.role !== "assistant") return [];
  const said: SeatEvent[] = data.text ? [{ type: "turn.reply", data }] : [];
  return message.errorMessage ? [...said, { type: "pi.error", data: { text: message.errorMessage } }] : said;
}

function describeArguments(args: Record<string, unknown> = {}): string {
  const values = Object.values(args);
  if (values.length === 1 && typeof values[0] === "string") return values[0];
  return Object.entries(args)
    .map(([name, value]) => `${name}=${JSON.stringify(value)}`)
    .join(" ");
}
