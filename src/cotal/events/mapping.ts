import * as v from "valibot";

/** An AG-UI event. Nothing that a person or a peer wrote, and no argument or result of a tool, is ever put in one. */
export type AguiEvent = { type: string; timestamp: number } & Record<string, unknown>;

/** What has been opened and not yet closed. Messages are whole, so only a run and its calls ever are. */
export const OpenRun = v.object({
  runId: v.string(),
  calls: v.array(v.string()),
  /** A result of the latest reply has not ended the turn, so another reply will follow. */
  goesOn: v.optional(v.literal(true)),
});
export type OpenRun = v.InferOutput<typeof OpenRun>;

export interface Step {
  runId: string;
  events: AguiEvent[];
  /** What is open after these events. */
  open: OpenRun | undefined;
}

/** A line of Pi's session file. */
export interface Entry {
  id: string;
  at: number;
  message: unknown;
}

const TextPart = v.object({ type: v.literal("text"), text: v.pipe(v.string(), v.nonEmpty()) });
const CallPart = v.object({ type: v.literal("toolCall"), id: v.string(), name: v.string() });
const Answer = v.object({
  role: v.literal("assistant"),
  content: v.array(v.unknown()),
  stopReason: v.optional(v.string()),
});
const Result = v.object({ role: v.literal("toolResult"), toolCallId: v.string() });
const TurnEnd = v.object({ isError: v.literal(false), details: v.object({ endsTurn: v.literal(true) }) });

const CUT_MARK = " … (cut to fit the broker's max_payload)";

/** The events that one entry stands for, if any. Each text is cut to `maxChars`. */
export function stepFor(
  threadId: string,
  open: OpenRun | undefined,
  entry: Entry,
  maxChars = Infinity,
): Step | undefined {
  const { id, at: timestamp, message } = entry;
  if (v.is(Result, message)) {
    const { toolCallId } = message;
    if (!open?.calls.includes(toolCallId)) return undefined;
    const calls = open.calls.filter((call) => call !== toolCallId);
    const { runId } = open;
    const goesOn = open.goesOn ?? (v.is(TurnEnd, message) ? undefined : true);
    if (calls.length === 0 && !goesOn)
      return { runId, events: ending(threadId, open, "stop", timestamp), open: undefined };
    return { runId, events: callEnds([toolCallId], timestamp), open: { runId, calls, goesOn } };
  }
  if (!v.is(Answer, message)) return undefined;

  const runId = open?.runId ?? id;
  // A call that is still open when the model speaks again was cut off by a crash, and will have no result.
  const events = open ? callEnds(open.calls, timestamp) : [{ type: "RUN_STARTED", timestamp, threadId, runId }];
  const calls = new Set<string>();
  for (const [index, part] of message.content.entries()) {
    if (v.is(TextPart, part)) events.push(...textEvents(`${id}:text:${index}`, cut(part.text, maxChars), timestamp));
    if (!v.is(CallPart, part) || calls.has(part.id)) continue;
    calls.add(part.id);
    events.push({ type: "TOOL_CALL_START", timestamp, toolCallId: part.id, toolCallName: part.name });
  }
  const run = { runId, calls: [...calls] };
  if (message.stopReason === "toolUse") return events.length > 0 ? { runId, events, open: run } : undefined;
  return { runId, events: [...events, ...ending(threadId, run, message.stopReason, timestamp)], open: undefined };
}

/** For a run that the session will never finish. */
export function interruption(threadId: string, open: OpenRun, now: number): Step {
  return { runId: open.runId, events: ending(threadId, open, "aborted", now), open: undefined };
}

function ending(
  threadId: string,
  { runId, calls }: OpenRun,
  stopReason: string | undefined,
  timestamp: number,
): AguiEvent[] {
  const finished = { type: "RUN_FINISHED", timestamp, threadId, runId };
  const outcome = { type: "interrupt", interrupts: [{ id: runId, reason: "aborted" }] };
  const ends = callEnds(calls, timestamp);
  if (stopReason === "stop" || stopReason === "length") return [...ends, finished];
  if (stopReason === "aborted") return [...ends, { ...finished, outcome }];
  // A provider's error may quote the request or a key.
  return [...ends, { type: "RUN_ERROR", timestamp, message: "run failed" }];
}

function textEvents(messageId: string, delta: string, timestamp: number): AguiEvent[] {
  return [
    { type: "TEXT_MESSAGE_START", timestamp, messageId, role: "assistant" },
    { type: "TEXT_MESSAGE_CONTENT", timestamp, messageId, delta },
    { type: "TEXT_MESSAGE_END", timestamp, messageId },
  ];
}

function callEnds(calls: readonly string[], timestamp: number): AguiEvent[] {
  return calls.map((toolCallId) => ({ type: "TOOL_CALL_END", timestamp, toolCallId }));
}

function cut(text: string, maxChars: number): string {
  return text.length > maxChars ? text.slice(0, maxChars).toWellFormed() + CUT_MARK : text;
}
