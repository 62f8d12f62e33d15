import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import type { Reply } from "./ledger-types.ts";
import type { Fact } from "./recovery.ts";

export type AgentMessage = Extract<SessionEntry, { type: "message" }>["message"];

export const INBOX_MESSAGE = "cotal-inbox";
export const NOTE_MESSAGE = "cotal-note";
export const SEEN_ENTRY = "cotal-seen";
export const COMMIT_ENTRY = "cotal-commit";
export const ABORT_ENTRY = "cotal-abort";

const Ids = v.object({ ids: v.array(v.string()) });
const BatchDetails = v.object({ batchId: v.string(), ids: v.array(v.string()) });
const Seen = v.object({ batchIds: v.array(v.string()) });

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

export function replyOf(message: Extract<AgentMessage, { role: "assistant" }>): Reply {
  const reason: string = message.stopReason;
  if (reason === "stop" || reason === "toolUse" || reason === "aborted") return { kind: reason };
  if (reason === "length") return { kind: "length", hasOutput: message.usage?.output > 0 };
  return { kind: reason === "error" ? "error" : "other", message: (message.errorMessage ?? reason).slice(0, 500) };
}

/** The mail that a `cotal_inbox` result showed. */
export function keysShownBy(message: AgentMessage): string[] {
  const details: unknown =
    message.role === "toolResult" && message.toolName === "cotal_inbox" ? message.details : undefined;
  return v.is(Ids, details) ? details.ids : [];
}

function factOf(entry: SessionEntry): Fact | undefined {
  if (entry.type === "compaction") return { type: "compaction" };
  if (entry.type === "message") return factOfMessage(entry.message);
  if (entry.type === "custom_message") {
    if (entry.customType === NOTE_MESSAGE) return { type: "note" };
    const { customType, details } = entry;
    if (customType === INBOX_MESSAGE && v.is(BatchDetails, details))
      return { type: "batch", batchId: details.batchId, keys: details.ids };
  }
  if (entry.type !== "custom") return undefined;
  if (entry.customType === SEEN_ENTRY && v.is(Seen, entry.data)) return { type: "seen", batchIds: entry.data.batchIds };
  if (entry.customType === COMMIT_ENTRY && v.is(Ids, entry.data)) return { type: "commit", keys: entry.data.ids };
  return entry.customType === ABORT_ENTRY ? { type: "personAborted" } : undefined;
}

function factOfMessage(message: AgentMessage): Fact | undefined {
  if (message.role === "user") return { type: "prompt", at: message.timestamp };
  if (message.role === "toolResult")
    return { type: "toolResult", callId: message.toolCallId, keys: keysShownBy(message) };
  if (message.role !== "assistant") return undefined;
  const calls = message.content.flatMap((part) =>
    part.type === "toolCall" ? { id: part.id, name: part.name, args: part.arguments } : [],
  );
  return { type: "reply", reply: replyOf(message), calls };
}
