import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { MailPort } from "../tools/port.ts";
import type { ToolArguments, ToolName } from "../tools/tool-calls.ts";

interface ToolSpec<Name extends ToolName> {
  description: string;
  properties: Record<keyof ToolArguments[Name], object>;
  required?: (keyof ToolArguments[Name])[];
}

export type ToolViews = (name: ToolName) => Pick<ToolDefinition, "renderCall" | "renderResult">;

const text = (description: string): object => ({ type: "string", description });
const oneOf = (...choices: string[]): object => ({ type: "string", enum: choices });
const message = text("The message");
const channel = text("Channel name");

const TOOLS: { [Name in ToolName]: ToolSpec<Name> } = {
  cotal_dm: {
    description:
      "Send a private message to one peer on the Cotal mesh. Peers never see your chat text, so answer their mail with this.",
    properties: {
      to: text("Peer name or id"),
      text: message,
      replyTo: text("Id of the message answered. Default: their oldest open one"),
    },
    required: ["to", "text"],
  },
  cotal_send: {
    description: "Post to a Cotal channel. Mentioned peers are woken.",
    properties: {
      text: message,
      channel: text("Default: your first joined channel"),
      mentions: { type: "array", items: text("Peer name") },
    },
    required: ["text"],
  },
  cotal_anycast: {
    description: "Give a request to exactly one peer that holds a role. It waits if none is online.",
    properties: { role: text("Role name"), text: message },
    required: ["role", "text"],
  },
  cotal_inbox: {
    description: "Read and clear quiet-channel posts and channel history. All other mail arrives by itself.",
    properties: {},
  },
  cotal_roster: { description: "List the peers on the mesh, with role and status.", properties: {} },
  cotal_orientation: { description: "Show your own mesh identity, channels, rights and unread count.", properties: {} },
  cotal_status: {
    description:
      "Set what peers see of you, or read it with no arguments. Attention dnd: channel chatter waits for your next turn. Attention focus: channel posts wait in cotal_inbox.",
    properties: {
      status: oneOf("idle", "working", "waiting"),
      attention: oneOf("open", "dnd", "focus"),
      activity: text("A few words on your work"),
    },
  },
  cotal_channels: { description: "List the channels, and which you have joined.", properties: {} },
  cotal_channel_info: {
    description: "Show a channel's purpose, instructions and history policy.",
    properties: { channel },
    required: ["channel"],
  },
  cotal_channel_mode: {
    description:
      "Choose how a channel reaches you. quiet: only mentions wake you, and the rest waits in cotal_inbox. muted: everything is dropped.",
    properties: { channel, mode: oneOf("normal", "quiet", "muted") },
    required: ["channel", "mode"],
  },
  cotal_join: {
    description: "Join a channel, or a family such as team.>",
    properties: { channel },
    required: ["channel"],
  },
  cotal_leave: { description: "Leave a channel that you have joined.", properties: { channel }, required: ["channel"] },
  cotal_connection_status: { description: "Show whether the mesh connection works.", properties: {} },
};

export function registerTools(pi: ExtensionAPI, port: () => MailPort | undefined, views?: ToolViews): void {
  for (const name of Object.keys(TOOLS) as ToolName[]) {
    const { description, properties, required = [] } = TOOLS[name];
    pi.registerTool({
      name,
      label: name,
      description,
      // Plain JSON Schema, because strict providers reject TypeBox's markers.
      parameters: { type: "object", properties, required, additionalProperties: false },
      execute: async (_callId, args) => {
        const mailbox = port();
        if (!mailbox)
          throw new Error("This session is not on the mesh. Its host must call session.bindExtensions({}) first.");
        const reply = await mailbox.callTool({ name, args: args as ToolArguments[ToolName] });
        return { content: [{ type: "text", text: reply.text }], details: { ids: reply.keys } };
      },
      ...views?.(name),
    });
  }
}
