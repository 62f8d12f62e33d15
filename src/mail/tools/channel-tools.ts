import * as v from "valibot";
import { Channel, ChannelPattern, checked, covers } from "../../api/grammar.ts";
import { counted } from "../../base/text.ts";
import { readRegistry, registeredChannels, type Registry, settingsOf } from "../../mesh/registry.ts";
import { label, quoted } from "../batch.ts";
import { modeOf } from "../intake.ts";
import { ChannelMode } from "../mail.ts";
import type { Mailbox } from "../mailbox.ts";
import { defineTool } from "./tool.ts";

const MAX_JOINED = 256;

export const listChannels = defineTool({
  description: "List channels",
  takes: {},
  async run(mailbox) {
    const registry = await currentRegistry(mailbox);
    const lines = [...new Set([...mailbox.channels, ...registeredChannels(registry)])].map((channel) => {
      const { description } = settingsOf(registry, channel);
      return `#${label(channel)}: ${standing(mailbox, channel)}${description ? `. ${label(description)}` : ""}`;
    });
    return (
      lines.join("\n") ||
      `No channel is registered or joined. You may join: ${channelList(mailbox.profile.allowSubscribe)}.`
    );
  },
});

export const channelInfo = defineTool({
  description: "Show a channel's rules",
  takes: { channel: v.string() },
  async run(mailbox, args) {
    const channel = checked(Channel, args.channel, "channel");
    const { description, instructions, replay, replayWindow } = settingsOf(await currentRegistry(mailbox), channel);
    return [
      `#${channel}: ${standing(mailbox, channel)}`,
      `History on join: ${replay ? (replayWindow ? `the last ${replayWindow}` : "all that is kept") : "none"}`,
      description && `Description: ${label(description)}`,
      instructions && `Instructions from the channel's owner:\n${quoted(instructions)}`,
    ]
      .filter(Boolean)
      .join("\n");
  },
});

export const setChannelMode = defineTool({
  description: "quiet: only mentions wake you",
  takes: { channel: v.string(), mode: ChannelMode },
  run(mailbox, args) {
    const channel = readable(mailbox, checked(Channel, args.channel, "channel"));
    const others = mailbox.inbox.preferences.modes.filter(([name]) => name !== channel);
    mailbox.prefer({ modes: [...others, [channel, args.mode]] });
    const rest =
      args.mode === "quiet" ? mailbox.toolHint("cotal_inbox", "What does not mention you waits in cotal_inbox.") : "";
    return `#${channel} is now ${args.mode}.${rest}`;
  },
});

export const join = defineTool({
  description: "Join a channel",
  takes: { channel: v.string() },
  async run(mailbox, args) {
    const channel = readable(mailbox, checked(ChannelPattern, args.channel, "channel"));
    if (mailbox.channels.includes(channel)) return `You have already joined #${channel}.`;
    if (mailbox.channels.length >= MAX_JOINED)
      throw new Error(`You have joined ${MAX_JOINED} channels. Leave one first.`);
    // A cursor from an earlier membership would turn everything posted since into live traffic.
    mailbox.record({ type: "cursor", channel });
    await (await mailbox.peer.feed()).join(channel);
    const { joined, left } = mailbox.inbox.preferences;
    mailbox.prefer({ joined: [...joined, channel], left: left.filter((name) => name !== channel) });
    const history = mailbox.inbox.where(
      ({ historical, route }) => Boolean(historical) && route.kind === "channel" && covers([channel], route.channel),
    );
    const pointer =
      history.length > 0
        ? mailbox.toolHint("cotal_inbox", `cotal_inbox has ${counted(history.length, "earlier post")}.`)
        : "";
    return `Joined #${channel} (${mailbox.peer.backstop.describe(channel)}).${pointer}`;
  },
});

export const leave = defineTool({
  description: "Leave a channel",
  takes: { channel: v.string() },
  async run(mailbox, args) {
    const channel = checked(ChannelPattern, args.channel, "channel");
    if (!mailbox.channels.includes(channel)) {
      throw new Error(
        `You have not joined #${channel}. You can leave: ${channelList(mailbox.channels)}.${mailbox.toolHint("cotal_channel_mode", "To silence part of a wildcard, use cotal_channel_mode.")}`,
      );
    }
    await (await mailbox.peer.feed()).leave(channel);
    const { joined, left } = mailbox.inbox.preferences;
    mailbox.prefer({ joined: joined.filter((name) => name !== channel), left: [...left, channel] });
    mailbox.record({ type: "cursor", channel });
    return `Left #${channel}.`;
  },
});

export function channelList(channels: readonly string[]): string {
  return channels.map((channel) => (channel === ">" ? "any channel" : `#${channel}`)).join(", ") || "none";
}

function readable({ profile }: Mailbox, channel: string): string {
  if (covers(profile.allowSubscribe, channel)) return channel;
  throw new Error(
    `You may not read #${channel}. You may read: ${channelList(profile.allowSubscribe)}. Ask the operator for more.`,
  );
}

function standing({ channels, profile, inbox, peer }: Mailbox, channel: string): string {
  const through = channels.includes(channel) ? channel : channels.find((pattern) => covers([pattern], channel));
  if (!through) return "not joined";
  return `joined, ${modeOf(channel, profile, inbox.preferences)}, ${peer.backstop.describe(through)}`;
}

async function currentRegistry({ peer }: Mailbox): Promise<Registry> {
  return readRegistry(await peer.connection.ready(5000));
}
