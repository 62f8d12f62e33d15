import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { POLICY_VARIABLE } from "../api/sandbox.ts";

// The first two only call other tools, and each such call is checked in its turn. The rest lead to the user's own MCP servers.
const NEEDS_NO_CONFINING = /^(?:codemode|tool_search|mcp__.+|list_mcp_resource(?:s|_templates)|read_mcp_resource)$/;

/**
 * In a sandboxed seat, a tool that is still Pi's own never runs, whether from its core or from an extension that it
 * ships: a newer Pi has added it, or the sandbox did not load.
 */
export function refuseUnconfinedTools(pi: ExtensionAPI): void {
  if (!process.env[POLICY_VARIABLE]) return;
  pi.on("tool_call", ({ toolName }) => {
    const isPisOwn = pi.getAllTools().find(({ name }) => name === toolName)?.sourceInfo.source === "builtin";
    if (!isPisOwn || NEEDS_NO_CONFINING.test(toolName)) return undefined;
    return { block: true, reason: `The sandbox cannot confine ${toolName}, so it was not run.` };
  });
}
