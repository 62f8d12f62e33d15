import * as v from "valibot";
import { Channel, checked, covers, isConcrete, Role } from "../../api/grammar.ts";
import { OPERATOR_NAME } from "../../api/identity.ts";
import { describe } from "../../base/errors.ts";
import { masked } from "../../base/masking.ts";
import { readRoster, resolvePeer, type RosterRow } from "../../mesh/presence.ts";
import { firstWords, idForModel, label, meansOperator } from "../batch.ts";
import type { Contact, Mail, Thread } from "../mail.ts";
import type { Mailbox } from "../mailbox.ts";
import type { OutgoingDm } from "../task-hooks.ts";
import { channelList } from "./channel-tools.ts";
import { defineTool, described } from "./tool.ts";

const ROSTER_PATIENCE_MS = 15_000;

export const directMessage = defineTool({
  sends: true,
  description: "Message a peer. Nobody sees your chat text",
  takes: {
    to: v.string(),
    text: v.string(),
    replyTo: v.optional(described("Message id")),
    expectReply: v.optional(v.pipe(v.boolean(), v.description("Makes it their task"))),
    outcome: v.optional(
      v.pipe(
        v.picklist(["done", "failed", "question"]),
        v.description("Of your task: finished, given up, or needs an answer. Ends your turn"),
      ),
    ),
  },
  async run(mailbox, { to: given, text, replyTo: shownId, expectReply, outcome }, callId) {
    requireText(text);
    const to = meansOperator(given) ? OPERATOR_NAME : given;
    const contacts = [...mailbox.inbox.contacts.values()].filter(({ id }) => id !== mailbox.principal);
    const beingRead = mailbox.inbox.where(
      ({ key, from }) => mailbox.inFlight.has(key) && from.id !== mailbox.principal,
    );
    // Someone whose mail is being read needs no roster, which a restarted broker takes seconds to fill again.
    const senders = new Map(
      [...(mailbox.tasks?.senders() ?? []), ...beingRead.map(({ from }) => from)].map((from) => [from.id, from]),
    );
    senders.delete(mailbox.principal);
    const named = [...senders.values()].filter(
      ({ id, name }) => id === to || name.toLowerCase() === to.trim().toLowerCase(),
    );
    // What is meant for the operator must not go to a peer that has taken its name.
    const operator = to === OPERATOR_NAME ? mailbox.waitingOperator : undefined;
    const recipient =
      operator ??
      (named.length === 1 ? named[0] : resolvePeer(to, await othersOnRoster(mailbox), contacts)) ??
      (await mailbox.findAbsent(to.trim()));
    if (!recipient)
      throw new Error(
        unknownPeer(to, [...senders.values()]) +
          mailbox.toolHint("cotal_roster", "Call cotal_roster to see who is here."),
      );

    const theirs = beingRead.filter(({ from }) => from.id === recipient.id);
    const contact = mailbox.inbox.contacts.get(recipient.id);
    const replyTo = shownId && wholeId(shownId, theirs, mailbox, contact);
    const answering = replyTo
      ? theirs.find(({ id }) => id === replyTo)
      : chooseMessageToAnswer(theirs, mailbox.answered);
    const open = mailbox.inbox.held.has(contact?.open?.replyTo ?? "") ? undefined : contact?.open;
    const thread = threadOf(answering) ?? (replyTo && replyTo !== open?.replyTo ? { replyTo } : open);
    const dm = { id: callId, to: recipient, text, replyTo, expectReply, outcome, answering, thread };
    const news = await (mailbox.tasks ? mailbox.tasks.sendLetter(dm) : sendUntracked(mailbox, dm));
    if (answering) mailbox.answered.add(answering.key);
    if (answering && outcome) mailbox.concluded.add(answering.key);
    const latest = mailbox.inbox.contacts.get(recipient.id);
    if (latest?.open && latest.open.replyTo === thread?.replyTo)
      mailbox.record({ type: "contact", contact: { ...latest, open: undefined } });
    return {
      text: news ?? `Stored for ${label(recipient.name)} (id ${idForModel(callId)}). Any answer will arrive as mail.`,
      endsTurn: outcome !== undefined && isAllConcluded(mailbox),
    };
  },
});

export const post = defineTool({
  sends: true,
  description: "Post to a channel",
  takes: {
    text: v.string(),
    channel: v.optional(v.string()),
    mentions: v.optional(v.array(v.string())),
  },
  async run(mailbox, { text, channel: given, mentions = [] }, callId) {
    requireText(text);
    const { allowPublish, name } = mailbox.profile;
    const postable = (channel: string): boolean => isConcrete(channel) && covers(allowPublish, channel);
    const channel = given ? checked(Channel, given, "channel") : mailbox.channels.find(postable);
    const advice = `You may post to: ${channelList(allowPublish)}. To reach one peer, use cotal_dm.`;
    if (!channel) throw new Error(`Name a channel: you have joined none that you can post to. ${advice}`);
    if (!postable(channel)) throw new Error(`You may not post to #${channel}. ${advice}`);

    const wanted = mentions.map((mention) => mention.trim().replace(/^@/, "").toLowerCase());
    if (wanted.length > 0) {
      const peers = [
        ...(await othersOnRoster(mailbox)).map(({ card }) => card),
        ...mailbox.inbox.contacts.values(),
        { name },
      ];
      const unknown = wanted.filter((mention) => !peers.some((peer) => peer.name.toLowerCase() === mention));
      if (unknown.length > 0)
        throw new Error(
          `Nothing was posted: no peer is named ${unknown.map(label).join(", ")}.${mailbox.toolHint("cotal_roster", "Check cotal_roster.")}`,
        );
    }
    const beingRead = mailbox.inbox.where(
      ({ key, route }) => mailbox.inFlight.has(key) && route.kind === "channel" && route.channel === channel,
    );
    const answering =
      beingRead.find(({ lane, key }) => lane === "mention" && !mailbox.answered.has(key)) ?? beingRead.at(-1);
    mailbox.tasks?.posting(callId, text);
    const id = await mailbox.send(
      {
        route: { kind: "channel", channel },
        text,
        mentions: wanted,
        ...threadOf(answering),
      },
      callId,
    );
    if (answering) mailbox.answered.add(answering.key);
    return `Posted to #${channel} (id ${idForModel(id)}).`;
  },
});

export const anycast = defineTool({
  sends: true,
  description: "Give a task to a role",
  takes: {
    role: v.string(),
    text: v.string(),
    after: v.optional(v.array(described("Id of a task to finish first"))),
  },
  async run(mailbox, { role: given, text, after }, callId) {
    requireText(text);
    const role = checked(Role, given.replace(/^@/, ""), "role");
    if (!mailbox.tasks && after?.length)
      throw new Error("Nothing was sent: after needs a supervisor. Send it once the others have answered.");
    if (!mailbox.tasks) await mailbox.send({ route: { kind: "anycast", role }, text }, callId);
    const news = await mailbox.tasks?.sendRequest(callId, role, text, after);
    return news ?? `Queued for one holder of the role ${role} (id ${idForModel(callId)}). It waits if none is online.`;
  },
});

export async function othersOnRoster({ peer, principal }: Mailbox): Promise<RosterRow[]> {
  try {
    return (await readRoster(await peer.connection.ready(ROSTER_PATIENCE_MS))).filter(
      ({ card }) => card.id !== principal,
    );
  } catch (cause) {
    throw new Error(`Cannot verify who is on the mesh (${describe(cause)}). Try again shortly.`, { cause });
  }
}

/** The id that a short one stands for. Any other is taken as it is, since a peer may choose ids of any form. */
function wholeId(
  shown: string,
  theirs: Mail[],
  { inbox, inFlight, chains, tasks }: Mailbox,
  contact?: Contact,
): string {
  const [start] = /^[\da-f]{8}/.exec(shown) ?? [];
  if (!start) return shown;
  const known = [
    ...theirs.map(({ id }) => id),
    contact?.open?.replyTo ?? "",
    ...inFlight,
    ...inbox.finished.keys(),
    ...chains.sentIds,
    ...(tasks?.idsStartingWith(start) ?? []),
  ];
  const fitting = [...new Set(known.filter((id) => id.startsWith(start) && idForModel(id) === shown))];
  if (fitting.length <= 1) return fitting[0] ?? shown;
  // This goes into the journal, where a secret that is cut short would not be known for one.
  const choices = fitting.map((id) => {
    const mail = theirs.find((each) => each.id === id);
    return mail ? `${label(id)} ${firstWords(masked(mail.text))}` : label(id);
  });
  throw new Error(`Nothing was sent: several messages have that id. Set replyTo to one of: ${choices.join(", ")}.`);
}

/** A reply with no outcome may only have said "on it", so the work that its message asked for can still be under way. */
function isAllConcluded({ inbox, inFlight, concluded, tasks }: Mailbox): boolean {
  const mails = inbox.where(({ key, lane }) => inFlight.has(key) && (lane === "direct" || lane === "mention"));
  return mails.length > 0 && mails.every((mail) => tasks?.isConcluded(mail) ?? concluded.has(mail.key));
}

/** A small model makes up names such as "sender", so it is told the real ones. */
function unknownPeer(to: string, senders: { name: string }[]): string {
  const names = senders.map(({ name }) => label(name)).join(", ");
  const hint = names && ` The mail that you are working on is from ${names}.`;
  return `No peer is named "${label(to)}".${hint}`;
}

/** A Pi without a daemon keeps no tasks, and only passes on what the model says of one. */
async function sendUntracked(
  mailbox: Mailbox,
  { id, to, text, thread, expectReply, outcome }: OutgoingDm,
): Promise<undefined> {
  const task = outcome ? { outcome } : expectReply ? { expectReply } : undefined;
  await mailbox.send({ route: { kind: "dm", to: to.id }, text, ...thread, task }, id);
}

/** The oldest message without an answer, or else the latest one, which a second reply follows up. */
function chooseMessageToAnswer(theirs: Mail[], answered: ReadonlySet<string>): Mail | undefined {
  const unanswered = theirs.filter(({ key }) => !answered.has(key));
  const direct = unanswered.filter(({ lane }) => lane === "direct");
  if (new Set(direct.flatMap(({ contextId }) => contextId ?? [])).size > 1) {
    throw new Error(
      `Several threads with this peer are open. Set replyTo to one of: ${direct.map(({ id }) => idForModel(id)).join(", ")}.`,
    );
  }
  return direct[0] ?? unanswered.at(-1) ?? theirs.at(-1);
}

function threadOf(mail: Mail | undefined): Thread | undefined {
  return mail && { replyTo: mail.id, contextId: mail.contextId };
}

function requireText(text: string): void {
  if (!text.trim()) throw new Error("Nothing was sent: text is empty. Write the message in text.");
}
