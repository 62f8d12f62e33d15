import type { MeshTool } from "../../api/seat-options.ts";
import type { Mailbox } from "../mailbox.ts";
import { channelInfo, join, leave, listChannels, setChannelMode } from "./channel-tools.ts";
import { connectionStatus, orientation, readQuiet, roster, status } from "./self-tools.ts";
import { anycast, directMessage, post } from "./send-tools.ts";
import type { Tool, ToolReply } from "./tool.ts";

export const TOOLS = {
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
} satisfies Record<MeshTool, Tool>;

export interface ToolCall {
  /** It stays the same if the call is repeated to the next daemon. A message takes it as its id, and so is stored once. */
  id: string;
  name: MeshTool;
  /** The tool checks them against its own schema. */
  args: unknown;
}

export function callTool(mailbox: Mailbox, { id, name, args }: ToolCall): Promise<ToolReply> {
  return TOOLS[name].call(mailbox, args, id);
}
