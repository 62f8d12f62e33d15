import { randomUUID } from "node:crypto";
import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { DECLARATIONS } from "../tools/declarations.ts";
import { INTRODUCTION, type MailPort } from "../tools/port.ts";
import type { ToolName } from "../tools/tool-calls.ts";

export type ToolViews = (name: ToolName) => Pick<ToolDefinition, "renderCall" | "renderResult">;

export function registerTools(
  pi: ExtensionAPI,
  port: () => Pick<MailPort, "callTool"> | undefined,
  views?: ToolViews,
): void {
  const introduction = process.env[INTRODUCTION];
  for (const { name, description, parameters } of DECLARATIONS) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters,
      promptGuidelines: name === "cotal_dm" && introduction ? [introduction] : undefined,
      execute: async (_callId, args) => {
        const mailbox = port();
        if (!mailbox)
          throw new Error("This session is not on the mesh. Its host must call session.bindExtensions({}) first.");
        const reply = await mailbox.callTool({ id: randomUUID(), name, args });
        return { content: [{ type: "text", text: reply.text }], details: { ids: reply.keys } };
      },
      ...views?.(name),
    });
  }
}
