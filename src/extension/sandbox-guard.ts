import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { POLICY_VARIABLE } from "../api/sandbox.ts";

// These only call other tools, and each such call is checked in its turn.
const GO_BETWEENS = ["codemode", "tool_search"];

/** In a sandboxed seat, a tool that is still Pi's own never runs: a newer Pi has added it, or the sandbox did not load. */
export function refuseUnconfinedTools(pi: ExtensionAPI): void {
  if (!process.env[POLICY_VARIABLE]) return;
  pi.on("tool_call", ({ toolName }) => {
    const source = pi.getAllTools().find(({ name }) => name === toolName)?.sourceInfo.path;
    const isPisOwn = source?.replace(/^<|>$/g, "") === `builtin:${toolName}` && !GO_BETWEENS.includes(toolName);
    return isPisOwn ? { block: true, reason: `The sandbox cannot confine ${toolName}, so it was not run.` } : undefined;
  });
}
