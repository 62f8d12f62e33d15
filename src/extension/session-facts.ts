import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import type { ProviderErrorClass } from "../api/pi-link.ts";
import { digest } from "../base/text.ts";
import type { Activity } from "../mail/tools/port.ts";
import { HELD_TEXT, WITHDRAWN_TEXT } from "./ledger/notes.ts";
import type { Call, Fact } from "./ledger/recovery.ts";
import type { Ledger, Reply, Round, Trouble } from "./ledger/state.ts";
import { classify, type ResponseHead } from "./provider-errors.ts";

export type AgentMessage = Extract<SessionEntry, { type: "message" }>["message"];
type AssistantMessage = Extract<AgentMessage, { role: "assistant" }>;
type ToolResult = Extract<AgentMessage, { role: "toolResult" }>;

export const INBOX_MESSAGE = "cotal-inbox";
export const NOTE_MESSAGE = "cotal-note";
export const SEEN_ENTRY = "cotal-seen";
export const COMMIT_ENTRY = "cotal-commit";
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
    if (fact.type === "commit" || (fact.type === "reply" && fact.reply.kind === "stop")) break;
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
  if (entry.customType === COMMIT_ENTRY && v.is(Ids, entry.data)) return { type: "commit", keys: entry.data.ids };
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

/** The session's messages as the provider is to get them, and the ids of the batches among them. */
export function requestContext(
  messages: AgentMessage[],
  { withdrawn, batches }: Pick<Ledger, "withdrawn" | "batches">,
  reminder: string | undefined,
): { shown: AgentMessage[]; batchIds: string[] } {
  const ids = new Set<string>();
  // After an abort 1.10 can deliver a queued batch late, when we have already sent it again.
  const unique = withoutRepeatedNotes(messages).filter((message) => {
    const id = batchIdOf(message);
    return id === undefined || (!ids.has(id) && ids.add(id));
  });
  const held = batches.filter(({ stage }) => stage === "held").map(({ id }) => id);
  const shown = replaceBatches(withoutWithdrawn(unique, withdrawn), held, HELD_TEXT).map((message) =>
    reminder && message.role === "compactionSummary"
      ? { ...message, summary: `${message.summary}\n\n${reminder}` }
      : message,
  );
  return { shown, batchIds: [...ids] };
}

export function withoutWithdrawn(messages: AgentMessage[], withdrawn: string[]): AgentMessage[] {
  return replaceBatches(messages, withdrawn, WITHDRAWN_TEXT);
}

/** Each try in an outage adds the same note, and all of them would be paid for in every later request. */
function withoutRepeatedNotes(messages: AgentMessage[]): AgentMessage[] {
  const repeated = new Set<AgentMessage>();
  let note: Extract<AgentMessage, { role: "custom" }> | undefined;
  for (const message of messages) {
    // Pi sends no failed reply to the provider.
    if (message.role === "assistant" && message.stopReason === "error") continue;
    const next = message.role === "custom" && message.customType === NOTE_MESSAGE ? message : undefined;
    if (note && note.content === next?.content) repeated.add(note);
    note = next;
  }
  return repeated.size === 0 ? messages : messages.filter((message) => !repeated.has(message));
}

/** A line stays in the batch's place, because providers reject a history that starts with the model's own words. */
function replaceBatches(messages: AgentMessage[], batchIds: string[], content: string): AgentMessage[] {
  if (batchIds.length === 0) return messages;
  const replaced = new Set<string | undefined>(batchIds);
  return messages.map((message) =>
    message.role === "custom" && replaced.has(batchIdOf(message)) ? { ...message, content } : message,
  );
}

const ADVICE: Partial<Record<ProviderErrorClass, string>> = {
  quota: "The provider's quota is spent",
  login: "A person must log in to the provider again, or fix its key",
  credit: "A person must add credit at the provider",
  model: "A person must choose another model, or make this one available",
};

/** What the session says of itself. `retryAt` is when our own back-off ends. */
export function activityOf(ledger: Ledger, retryAt: number | undefined): Activity {
  const { run, trouble, compacting, rescue, hold, atGate, loop } = ledger;
  const isWorking = compacting || rescue === "running";
  // Tools and requests that were already under way go on during a hold.
  if (hold && (atGate || (run !== "running" && !isWorking))) {
    const why = trouble ?? { code: "rate_limit", message: hold.reason };
    return { ...waiting(why, Math.max(hold.until, retryAt ?? 0)), heldUntil: hold.until };
  }
  // A full context is mended by a compaction, which may take minutes and needs nobody.
  const isMakingRoom = trouble?.code === "context" && (isWorking || run === "running" || run === "ended");
  if (trouble && !isMakingRoom) return waiting(trouble, retryAt);
  if (run !== "idle" || isWorking) return { status: "working" };
  if (loop) return waiting({ code: "input", message: `${loop}. That turn is held until a person restarts the seat` });
  return { status: "idle" };
}

function waiting({ code, message, provider, cause }: Trouble, nextTry?: number): Activity {
  const advice = cause && ADVICE[cause.class];
  const when = nextTry ? `; next try at ${new Date(nextTry).toISOString()}` : "";
  return {
    status: "waiting",
    condition: { code, message },
    reason: `${advice ? `${advice}: ` : ""}${message}${when}`,
    trouble: cause && provider ? { provider, class: cause.class, message, retryAt: cause.retryAt } : undefined,
  };
}
