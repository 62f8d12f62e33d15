import type { Attention, ChannelMode } from "../mailbox/attention.ts";
import { channelInfo, join, leave, listChannels, setChannelMode } from "./channel-tools.ts";
import type { Mailbox } from "../mailbox/mailbox.ts";
import { connectionStatus, orientation, readQuiet, roster, status } from "./self-tools.ts";
import { anycast, directMessage, post } from "./send-tools.ts";

export interface ToolArguments {
  cotal_dm: { to: string; text: string; replyTo?: string };
  cotal_send: { text: string; channel?: string; mentions?: string[] };
  cotal_anycast: { role: string; text: string };
  cotal_inbox: object;
  cotal_roster: object;
  cotal_orientation: object;
  cotal_status: { status?: "idle" | "working" | "waiting"; attention?: Attention; activity?: string };
  cotal_channels: object;
  cotal_channel_info: { channel: string };
  cotal_channel_mode: { channel: string; mode: ChannelMode };
  cotal_join: { channel: string };
  cotal_leave: { channel: string };
  cotal_connection_status: object;
}

export type ToolName = keyof ToolArguments;

export interface ToolCall<Name extends ToolName = ToolName> {
  name: Name;
  args: ToolArguments[Name];
}

export interface ToolReply {
  text: string;
  /** Mail that the text shows. It is committed once Pi has saved the tool's result. */
  keys?: string[];
}

type Handler<Name extends ToolName> = (
  mailbox: Mailbox,
  args: ToolArguments[Name],
) => string | ToolReply | Promise<string>;

const HANDLERS: { [Name in ToolName]: Handler<Name> } = {
  cotal_dm: directMessage,
  cotal_send: post,
  cotal_anycast: anycast,
  cotal_inbox: readQuiet,
  cotal_roster: roster,
  cotal_orientation: orientation,
  cotal_status: status,
  cotal_channels: listChannels,
  cotal_channel_info: channelInfo,
  cotal_channel_mode: setChannelMode,
  cotal_join: join,
  cotal_leave: leave,
  cotal_connection_status: connectionStatus,
};

/** A refusal is thrown, with what the model can do instead. */
export async function callTool<Name extends ToolName>(
  mailbox: Mailbox,
  { name, args }: ToolCall<Name>,
): Promise<ToolReply> {
  const reply = await HANDLERS[name](mailbox, args);
  return typeof reply === "string" ? { text: reply } : reply;
}
