import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Rejoined } from "../api/takeover.ts";
import { runningTime, startTimer, type Timer } from "../base/time.ts";

/** Follows what a supervisor learns from Pi's events, for one that has not seen them. */
export function watchWork(pi: ExtensionAPI): () => Pick<Rejoined, "tools" | "lastPromptAt"> {
  const tools = new Map<string, { name: string; since: number }>();
  let lastPromptAt = 0;
  // Pauses are noticed only while a timer waits.
  let noticing: Timer | undefined;
  pi.on("tool_execution_start", ({ toolCallId, toolName }) => {
    noticing ??= startTimer(Infinity).unref();
    tools.set(toolCallId, { name: toolName, since: runningTime() });
  });
  pi.on("tool_execution_end", ({ toolCallId }) => void tools.delete(toolCallId));
  pi.on("agent_end", () => {
    tools.clear();
    noticing?.cancel();
    noticing = undefined;
  });
  pi.on("message_start", ({ message }) => {
    if (message.role === "user") lastPromptAt = Date.now();
  });
  return () => ({
    lastPromptAt,
    tools: [...tools].map(([id, { name, since }]) => ({ id, name, forMs: runningTime() - since })),
  });
}
