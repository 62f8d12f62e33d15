import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { batchMarker } from "../mailbox/batch-text.ts";
import { canSend } from "./ledger.ts";
import { batchMessage, type SessionDelivery } from "./session-delivery.ts";
import { type AgentMessage, batchIdOf, keysShownBy, replyOf } from "./session-facts.ts";

/** Turns Pi's events into the ledger's. `current` yields nothing until the session has started. */
export function registerHooks(pi: ExtensionAPI, current: () => SessionDelivery | undefined): void {
  pi.on("before_agent_start", async () => {
    const delivery = current();
    if (delivery?.ledger.run !== "idle") return undefined;
    // Mail that started a run now would make 0.79 throw the prompt away.
    delivery.probe.stop();
    delivery.dispatch({ type: "prompted" });
    if (!canSend(delivery.ledger)) return undefined;
    // A person starts this turn, so chatter that was not worth one of its own comes along.
    const batch = await delivery.port.next("prompt");
    if (!batch) return undefined;
    delivery.dispatch({ type: "riding", batch });
    return { message: batchMessage(batch) };
  });

  pi.on("agent_start", () => {
    current()?.probe.runStarted();
    current()?.dispatch({ type: "runStarted" });
  });

  pi.on("message_start", ({ message }) => {
    const batchId = batchIdOf(message);
    if (batchId) current()?.dispatch({ type: "entered", batchId });
  });

  pi.on("context", ({ messages }) => {
    const { unique, batchIds } = withoutRepeatedBatches(messages);
    current()?.dispatch({ type: "context", batchIds });
    return unique.length < messages.length ? { messages: unique } : undefined;
  });

  // A later extension can still take a batch out of the context that we saw.
  pi.on("before_provider_request", ({ payload }) => {
    const batchIds = current()?.ledger.request?.batchIds.filter((id) => containsText(payload, batchMarker(id))) ?? [];
    current()?.dispatch({ type: "payload", batchIds });
  });

  pi.on("after_provider_response", ({ status }) => current()?.dispatch({ type: "response", status }));

  pi.on("message_end", ({ message }) => {
    if (message.role === "assistant") current()?.dispatch({ type: "replied", reply: replyOf(message) });
  });

  // The first event at which the reply and the tool results are in the session file.
  pi.on("turn_end", async ({ toolResults }, { signal }) => {
    const delivery = current();
    delivery?.acknowledge(toolResults.flatMap(keysShownBy));
    delivery?.dispatch({ type: "turnEnded", aborted: signal?.aborted ?? false });
    const ending = delivery?.ledger.reply?.kind;
    if (ending === "stop" || ending === "toolUse")
      await delivery?.steer(ending === "stop" ? "boundary" : "midrun", signal);
  });

  pi.on("agent_end", () => {
    const delivery = current();
    delivery?.dispatch({ type: "runEnded" });
    delivery?.probe.runEnded(delivery.ledger.reply?.kind === "error");
  });

  pi.on("agent_settled", ({ aborted }) => {
    current()?.probe.stop();
    current()?.dispatch({ type: "settled", aborted });
  });

  pi.on("session_before_compact", ({ reason, willRetry, signal }) => {
    const delivery = current();
    delivery?.dispatch({ type: "compactionStarted", overflow: reason === "overflow" && willRetry });
    delivery?.probe.compactionStarted();
    signal.addEventListener("abort", () => delivery?.endCompaction(false));
  });
  pi.on("session_compact", () => current()?.endCompaction(true));
  pi.on("session_compact_failed", () => current()?.endCompaction(false));
  pi.on("session_tree", () => current()?.endCompaction(true));
}

/** After an abort 1.10 can deliver a queued batch late, when we have already sent it again. */
function withoutRepeatedBatches(messages: AgentMessage[]): { unique: AgentMessage[]; batchIds: string[] } {
  const ids = new Set<string>();
  const unique = messages.filter((message) => {
    const id = batchIdOf(message);
    return id === undefined || (!ids.has(id) && ids.add(id));
  });
  return { unique, batchIds: [...ids] };
}

/** Every provider has its own payload shape. The search runs from the end, where new mail is. */
function containsText(value: unknown, text: string): boolean {
  if (typeof value === "string") return value.includes(text);
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  return Object.values(value).findLastIndex((inner) => containsText(inner, text)) !== -1;
}
