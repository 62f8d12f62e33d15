import { randomUUID } from "node:crypto";
import type { ExtensionAPI, SessionEntry, ToolDefinition } from "@earendil-works/pi-coding-agent";
import * as v from "valibot";
import type { MeshTool } from "../api/seat-options.ts";
import type { Warn } from "../base/errors.ts";
import { DECLARATIONS } from "../mail/tools/declarations.ts";
import { INTRODUCTION, type MailPort } from "../mail/port.ts";
import { isWorkingOnPrompt } from "./session-facts.ts";

export type ToolViews = (name: MeshTool) => Pick<ToolDefinition, "renderCall" | "renderResult">;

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
      // Pi then runs the whole reply in order, so a message cannot overtake the commit that it tells of.
      executionMode: "sequential",
      execute: async (_callId, args, _signal, _onUpdate, ctx) => {
        const mailbox = port();
        if (!mailbox)
          throw new Error("This session is not on the mesh. Its host must call session.bindExtensions({}) first.");
        const reply = await mailbox.callTool({ id: randomUUID(), name, args });
        const terminate = (reply.endsTurn && !isWorkingOnPrompt(ctx.sessionManager.getBranch())) || undefined;
        // Pi does not save `terminate`, and whoever reads the session must know that the turn has ended.
        const details = { ids: reply.keys, endsTurn: terminate };
        return { content: [{ type: "text", text: reply.text }], details, terminate };
      },
      ...views?.(name),
    });
  }
}

const PI_DEFAULT_TOOLS = ["read", "bash", "edit", "write"];
const TOOL_CHOICE_FLAGS = ["--tools", "-t", "--no-tools", "-nt", "--no-builtin-tools", "-nbt"];
const Removal = v.object({ message: v.object({ toolsRemoved: v.array(v.object({ name: v.string() })) }) });

/**
 * Newer Pis take a session's tools from its history, so one visit by a Pi without this extension removes ours for
 * good. This puts back the mesh tools, and for a seat the built-in ones and those that went with ours. A tool
 * that Pi's flags exclude stays out.
 */
export function ensureTools(pi: ExtensionAPI, entries: readonly SessionEntry[], supervised: boolean, warn: Warn): void {
  const known = pi.getAllTools().map(({ name }) => name);
  const hasOwnChoice = process.argv.some((arg) => TOOL_CHOICE_FLAGS.includes(arg));
  // 0.79 has no `getSettings`, and starts every session with its default tools.
  const builtIn = supervised && !hasOwnChoice && "getSettings" in pi ? defaultTools(pi.getSettings().defaultTools) : [];
  const active = pi.getActiveTools();
  const lost = supervised && !hasOwnChoice && !active.includes("cotal_dm") ? removedWithOurs(entries) : [];
  const wanted = (name: string): boolean => name.startsWith("cotal_") || builtIn.includes(name) || lost.includes(name);
  const missing = known.filter((name) => wanted(name) && !active.includes(name));
  if (missing.length > 0) pi.setActiveTools([...active, ...missing]);
  if (!known.includes("cotal_dm"))
    warn("Pi's list of tools leaves out cotal_dm, so this agent cannot answer its mail.");
}

function removedWithOurs(entries: readonly SessionEntry[]): string[] {
  const removals = entries.map((entry) =>
    v.is(Removal, entry) ? entry.message.toolsRemoved.map(({ name }) => name) : [],
  );
  return removals.findLast((names) => names.includes("cotal_dm")) ?? [];
}

/** Pi's `defaultTools` setting: plain names replace its default, and `+name` or `-name` changes the result. */
export function defaultTools(setting: unknown): string[] {
  if (setting === undefined) return PI_DEFAULT_TOOLS;
  const entries = Array.isArray(setting) ? setting.filter((entry) => typeof entry === "string") : [];
  const changes = entries.filter((entry) => /^[+-]/.test(entry));
  const plain = entries.filter((entry) => !changes.includes(entry));
  const tools = new Set(plain.length === 0 && changes.length > 0 ? PI_DEFAULT_TOOLS : plain);
  for (const change of changes) tools[change.startsWith("+") ? "add" : "delete"](change.slice(1));
  return [...tools];
}
