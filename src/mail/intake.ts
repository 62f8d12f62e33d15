import { randomUUID } from "node:crypto";
import { digest } from "../base/text.ts";
import type { Profile } from "../config/profile.ts";
import type { Message } from "../mesh/envelope.ts";
import { isSameConsumer, type Lease, readHandle } from "../mesh/lease.ts";
import { type Change, type Inbox, LANE_CAPS, type Preferences } from "./inbox.ts";
import { type ChannelMode, laneForPost, type Mail } from "./mail.ts";

export interface Recipient {
  principal: string;
  profile: Profile;
  inbox: Inbox;
  /** Keys that have been handed to the session, and so must not be pushed out. */
  inFlight: ReadonlySet<string>;
}

export interface Arrival {
  message: Message;
  lease?: Lease;
  historical: boolean;
  fromOperator?: boolean;
  /** Another key than its id would give. */
  key?: string;
  now: number;
}

const MAX_KEY_LENGTH = 128;
const FOCUS_HINT = "You were mentioned while in focus. Call cotal_inbox to read it.";

/** Decides what an arriving message does to the inbox. */
export function admit(
  { message: { mentions, ...message }, lease, historical, fromOperator, key: given, now }: Arrival,
  recipient: Recipient,
): Change[] {
  const { inbox, profile } = recipient;
  const ownKey = keyOf(message.id, lease);
  const key = given ?? ownKey;
  const finish = (shown: boolean): Change[] => [{ type: "finish", keys: [key], shown, leases: lease ? [lease] : [] }];
  const entry = inbox.setAside.get(key);
  if (entry) return lease ? [{ type: "setAside", entry: { ...entry, mail: { ...entry.mail, lease } } }] : [];
  const earlier = inbox.held.get(key);
  if (earlier && !lease) return [];
  if (earlier && lease) {
    // The broker still holds the first copy, so nothing can be lost by letting a second one go.
    if (earlier.lease && isAnotherCopy(earlier.lease, lease))
      return [{ type: "finish", keys: [], shown: false, leases: [lease] }];
    return [{ type: "hold", mail: { ...earlier, lease } }];
  }
  const shown = inbox.finished.get(key);
  if (shown !== undefined) return lease ? finish(shown) : [];

  const taskId = key === ownKey ? undefined : ownKey;
  const mail: Mail = { ...message, key, taskId, lease, lane: "direct", receivedAt: now, fromOperator };
  const contact: Change = {
    type: "contact",
    contact: { ...message.from, open: { replyTo: message.id, contextId: message.contextId } },
  };
  if (message.route.kind !== "channel")
    return message.id.length > MAX_KEY_LENGTH ? [{ type: "hold", mail }] : [{ type: "hold", mail }, contact];
  if (message.from.id === recipient.principal) return lease ? finish(false) : [];

  const mentioned = mentions.includes(profile.name.toLowerCase());
  const lane = laneForPost(
    { mentioned, historical },
    inbox.preferences.attention,
    modeOf(message.route.channel, profile, inbox.preferences),
  );
  if (lane === "drop") return finish(false);
  const posts: Mail[] =
    lane === "hint"
      ? [
          { ...mail, lane: "quiet" },
          { ...mail, lane: "mention", key: `hint:${key}`, lease: undefined, text: FOCUS_HINT },
        ]
      : [{ ...mail, lane, historical }];
  const known = inbox.contacts.has(message.from.id);
  return [
    ...posts.flatMap((post): Change[] => [...makeRoom(post, recipient), { type: "hold", mail: post }]),
    ...(known ? [] : [{ type: "contact", contact: message.from } satisfies Change]),
  ];
}

/** Chatter that was waiting when its channel went quiet, or the agent into focus, must not be batched after all. */
export function demoteChatter({ inbox, profile, inFlight }: Recipient): Change[] {
  return inbox
    .where(({ lane, key }) => lane === "ambient" && !inFlight.has(key))
    .flatMap((mail): Change[] => {
      const mode = mail.route.kind === "channel" ? modeOf(mail.route.channel, profile, inbox.preferences) : "normal";
      const lane = laneForPost({ mentioned: false, historical: false }, inbox.preferences.attention, mode);
      if (lane === "drop") return [{ type: "finish", keys: [mail.key], shown: false, leases: leasesOf([mail]) }];
      return lane === "quiet" ? [{ type: "hold", mail: { ...mail, lane } }] : [];
    });
}

export function modeOf(channel: string, profile: Profile, { modes }: Preferences): ChannelMode {
  const chosen = modes.find(([name]) => name === channel)?.[1];
  return chosen ?? (profile.muted.includes(channel) ? "muted" : profile.quiet.includes(channel) ? "quiet" : "normal");
}

export function leasesOf(mails: Iterable<Mail>): Lease[] {
  return [...mails].flatMap((mail) => mail.lease ?? []);
}

function isAnotherCopy(held: Lease, arriving: Lease): boolean {
  if (held.source !== arriving.source) return true;
  return isSameConsumer(held, arriving) && readHandle(held).seq !== readHandle(arriving).seq;
}

function makeRoom({ lane }: Mail, { inbox, inFlight }: Recipient): Change[] {
  const inLane = inbox.where((mail) => mail.lane === lane);
  const excess = Math.max(inLane.length + 1 - LANE_CAPS[lane], 0);
  const oldest = inLane.filter(({ key }) => !inFlight.has(key)).slice(0, excess);
  if (oldest.length === 0) return [];
  return [
    { type: "finish", keys: oldest.map(({ key }) => key), shown: false, leases: leasesOf(oldest) },
    { type: "overflow", count: inbox.overflowed + oldest.length },
  ];
}

/** An empty id is never a dedup key, but a redelivery of the same stored copy is still the same message. */
export function keyOf(id: string, lease: Lease | undefined): string {
  if (id !== "") return id.length > MAX_KEY_LENGTH ? `long:${digest(id)}` : id;
  if (!lease) return `live:${randomUUID()}`;
  const { storedAt, seq } = readHandle(lease);
  return `${lease.source}:${storedAt}:${seq}`;
}
