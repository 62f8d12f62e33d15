// Reads Pi's messages and session entries for what they say about delivery.
import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import { digest } from "../base/text.ts";
import type { Call, Fact } from "./ledger/recovery.ts";
import type { Reply, Round } from "./ledger/state.ts";
import { classify, type ResponseHead } from "./provider-errors.ts";

export type AgentMessage = Extract<SessionEntry, { type: "message" }>["message"];
type AssistantMessage = Extract<AgentMessage, { role: "assistant" }>;
type ToolResult = Extract<AgentMessage, { role: "toolResult" }>;

export const INBOX_MESSAGE = "cotal-inbox";
export const NOTE_MESSAGE = "cotal-note";
export const SEEN_ENTRY = "cotal-seen";
/** Says that mail has been read. Stored sessions have this name, which has nothing to do with git. */
export const READ_ENTRY = "cotal-commit";
export const ABORT_ENTRY = "cotal-abort";
export const WITHDRAWN_ENTRY = "cotal-withdrawn";
export const HELD_ENTRY = "cotal-held";
export const REMINDER_ENTRY = "cotal-reminder";

const Ids = v.object({ ids: v.array(v.string()) });
const BatchDetails = v.object({ batchId: v.string(), ids: v.array(v.string()) });
const BatchIds = v.object({ batchIds: v.array(v.string()) });
const TurnEnd = v.object({ isError: v.literal(false), details: v.object({ endsTurn: v.literal(true) }) });
const Reminder = v.object({ text: v.string() });
const BATCH_FACTS = new Map<string, "seen" | "withdrawn" | "held">([
  [SEEN_ENTRY, "seen"],
  [WITHDRAWN_ENTRY, "withdrawn"],
  [HELD_ENTRY, "held"],
]);

export function* factsOf(entries: readonly SessionEntry[]): Generator<Fact> {
  for (const entry of entries) {
    const fact = factOf(entry);
    if (fact) yield fact;
  }
}

export function batchIdOf(message: AgentMessage): string | undefined {
  const isBatch = message.role === "custom" && message.customType === INBOX_MESSAGE;
  return isBatch && v.is(BatchDetails, message.details) ? message.details.batchId : undefined;
}

export function replyOf(message: AssistantMessage, head: ResponseHead, now: number): Reply {
  const reason: string = message.stopReason;
  if (reason === "stop") return { kind: message.content.every(isBlank) ? "empty" : "stop" };
  if (reason === "toolUse" || reason === "aborted") return { kind: reason };
  if (reason === "length") return { kind: "length", hasOutput: message.usage?.output > 0 };
  const said = message.errorMessage ?? reason;
  if (reason !== "error") return { kind: "other", message: said };
  // A refusal can come as a stop reason, with an explanation in any words.
  const text = message.rawStopReason ? `${said} (stop reason: ${message.rawStopReason})` : said;
  return { kind: "error", message: said, provider: message.provider, cause: classify({ ...head, text }, now) };
}

export function roundOf(message: AssistantMessage, results: ToolResult[], tookMs: number): Round {
  const calls = callsOf(message);
  const shape = [calls.map(({ name, args }) => [name, args]), results.map(({ content }) => content)];
  return { fingerprint: digest(JSON.stringify(shape)), tools: [...new Set(calls.map(({ name }) => name))], tookMs };
}

/** The mail that a `cotal_inbox` result showed. */
export function keysShownBy(message: AgentMessage): string[] {
  const details: unknown =
    message.role === "toolResult" && message.toolName === "cotal_inbox" ? message.details : undefined;
  return v.is(Ids, details) ? details.ids : [];
}

/** Whether a tool's result asks Pi to end the turn. Pi does so only if every result of the reply does. */
export function endsTurn(message: AgentMessage): boolean {
  return v.is(TurnEnd, message);
}

/** Mail can come into a turn that a person began. An outcome for it must not cut the person's work short. */
export function isWorkingOnPrompt(entries: readonly SessionEntry[]): boolean {
  for (const fact of factsOf(entries.toReversed())) {
    if (fact.type === "prompt") return true;
    if (fact.type === "markRead" || (fact.type === "reply" && fact.reply.kind === "stop")) break;
  }
  return false;
}

function factOf(entry: SessionEntry): Fact | undefined {
  if (entry.type === "compaction") return { type: "compaction" };
  if (entry.type === "message") return factOfMessage(entry.message);
  if (entry.type === "custom_message") {
    if (entry.customType === NOTE_MESSAGE)
      return { type: "note", text: typeof entry.content === "string" ? entry.content : "" };
    const { customType, details } = entry;
    if (customType === INBOX_MESSAGE && v.is(BatchDetails, details))
      return { type: "batch", batchId: details.batchId, keys: details.ids };
  }
  if (entry.type !== "custom") return undefined;
  const type = BATCH_FACTS.get(entry.customType);
  if (type && v.is(BatchIds, entry.data)) return { type, batchIds: entry.data.batchIds };
  if (entry.customType === REMINDER_ENTRY && v.is(Reminder, entry.data))
    return { type: "reminder", text: entry.data.text };
  if (entry.customType === READ_ENTRY && v.is(Ids, entry.data)) return { type: "markRead", keys: entry.data.ids };
  return entry.customType === ABORT_ENTRY ? { type: "personAborted" } : undefined;
}

function factOfMessage(message: AgentMessage): Fact | undefined {
  if (message.role === "user") return { type: "prompt", at: message.timestamp };
  if (message.role === "toolResult")
    return { type: "toolResult", callId: message.toolCallId, keys: keysShownBy(message), endsTurn: endsTurn(message) };
  if (message.role !== "assistant") return undefined;
  return { type: "reply", reply: replyOf(message, {}, message.timestamp), calls: callsOf(message) };
}

function callsOf({ content }: AssistantMessage): Call[] {
  return content.flatMap((part) =>
    part.type === "toolCall" ? { id: part.id, name: part.name, args: part.arguments } : [],
  );
}

function isBlank(part: AssistantMessage["content"][number]): boolean {
  return part.type === "text" ? !part.text.trim() : part.type === "thinking" && !part.thinking.trim();
}
