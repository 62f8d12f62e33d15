import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Rejoined } from "../api/takeover.ts";

/** Follows what a supervisor learns from Pi's events, for one that has not seen them. */
export function watchWork(pi: ExtensionAPI): () => Pick<Rejoined, "tools" | "lastPromptAt"> {
  const tools = new Map<string, { name: string; since: number }>();
  let lastPromptAt = 0;
  pi.on("tool_execution_start", ({ toolCallId, toolName }) => {
    tools.set(toolCallId, { name: toolName, since: performance.now() });
  });
  pi.on("tool_execution_end", ({ toolCallId }) => void tools.delete(toolCallId));
  pi.on("agent_end", () => tools.clear());
  pi.on("message_start", ({ message }) => {
    if (message.role === "user") lastPromptAt = Date.now();
  });
  return () => ({
    lastPromptAt,
    tools: [...tools].map(([id, { name, since }]) => ({ id, name, forMs: performance.now() - since })),
  });
}
