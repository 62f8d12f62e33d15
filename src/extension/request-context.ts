// What a provider is shown of a session. The session file itself is never rewritten.
import { HELD_TEXT, WITHDRAWN_TEXT } from "./ledger/notes.ts";
import type { Ledger } from "./ledger/state.ts";
import { type AgentMessage, batchIdOf, NOTE_MESSAGE } from "./session-facts.ts";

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

/** The request for a summary passes no `context` hook, so this changes the object from which Pi builds it. */
export function leaveOutOfSummary(
  preparation: Record<"messagesToSummarize" | "turnPrefixMessages", AgentMessage[]>,
  withdrawn: string[],
): void {
  preparation.messagesToSummarize = withoutWithdrawn(preparation.messagesToSummarize, withdrawn);
  preparation.turnPrefixMessages = withoutWithdrawn(preparation.turnPrefixMessages, withdrawn);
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
