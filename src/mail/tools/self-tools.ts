import * as v from "valibot";
import { counted } from "../../base/text.ts";
import { fitting, formatEntries, label } from "../batch.ts";
import { Attention, type Mail } from "../mail.ts";
import type { Mailbox } from "../mailbox.ts";
import { channelList } from "./channel-tools.ts";
import { othersOnRoster } from "./send-tools.ts";
import { defineTool } from "./tool.ts";

const MAX_ROSTER_LINES = 200;

export const readQuiet = defineTool({
  description: "Read quiet posts. Other mail comes by itself",
  takes: {},
  run(mailbox) {
    const unread = unreadQuiet(mailbox);
    const mails = fitting(unread, Infinity, Date.now());
    const parts = formatEntries(mails, mailbox.handOver(mails), Date.now());
    if (unread.length > mails.length)
      parts.push(`${unread.length - mails.length} more. Call cotal_inbox again for them.`);
    const text =
      parts.join("\n\n") || "No unread quiet posts. DMs, role requests and mentions reach you by themselves.";
    return { text, keys: mails.map(({ key }) => key) };
  },
});

export const roster = defineTool({
  description: "List peers",
  takes: {},
  async run(mailbox) {
    const peers = await othersOnRoster(mailbox);
    const lines = peers.slice(0, MAX_ROSTER_LINES).map(({ card, status: state, condition, attention, activity }) => {
      const facts = [state, condition?.code, attention !== "open" && attention, activity].flatMap((fact) =>
        fact ? label(fact) : [],
      );
      return `${label(card.name)}${card.role ? ` (${label(card.role)})` : ""}: ${facts.join(", ")} [id ${card.id}]`;
    });
    if (peers.length > lines.length) lines.push(`${peers.length - lines.length} more are not listed.`);
    return lines.join("\n") || "No other peer is on the mesh.";
  },
});

export const orientation = defineTool({
  description: "Show your rights",
  takes: {},
  run(mailbox) {
    const { name, role, allowSubscribe, allowPublish } = mailbox.profile;
    const senders = mailbox.tools.filter((tool) => /_(?:dm|send|anycast)$/.test(tool));
    return [
      `You are ${name}${role ? `, with the role ${role}` : ""} (id ${mailbox.principal}). ${describeConnection(mailbox)}`,
      `Joined: ${channelList(mailbox.channels)}. May read: ${channelList(allowSubscribe)}. May post to: ${channelList(allowPublish)}.`,
      `Attention: ${mailbox.inbox.preferences.attention}.${mailbox.toolHint("cotal_inbox", `cotal_inbox has ${counted(unreadQuiet(mailbox).length, "unread post")}.`)}`,
      `Mail arrives by itself, so do not poll. Peers see only what you send with ${senders.join(" or ")}.${mailbox.toolHint("cotal_roster", "cotal_roster lists them.")}`,
    ].join("\n");
  },
});

export const status = defineTool({
  description: "Set your status. dnd, focus: fewer posts wake you",
  takes: {
    status: v.optional(v.picklist(["idle", "working", "waiting"])),
    attention: v.optional(Attention),
    activity: v.optional(v.string()),
  },
  run(mailbox, { status: state, attention, activity }) {
    if (state) mailbox.declare({ status: state });
    if (activity !== undefined) mailbox.declare({ activity: label(activity) || undefined });
    if (attention) mailbox.prefer({ attention });
    const now = mailbox.presence;
    return `Status: ${now.status}. Attention: ${now.attention}. Activity: ${now.activity ?? "none"}.${now.attention === "focus" ? mailbox.toolHint("cotal_inbox", "Posts wait in cotal_inbox.") : ""}`;
  },
});

export const connectionStatus = defineTool({
  description: "Check connection",
  takes: {},
  run: describeConnection,
});

function describeConnection({ peer, warning }: Mailbox): string {
  if (peer.problem) return `Connection: disconnected, and retrying by itself. ${peer.problem}`;
  return warning
    ? `Connection: degraded. ${warning}`
    : `Connection: ready, in space ${label(peer.connection.wire?.space.name ?? "")}.`;
}

function unreadQuiet({ inbox, inFlight }: Mailbox): Mail[] {
  return inbox.where(({ lane, key }) => lane === "quiet" && !inFlight.has(key));
}
