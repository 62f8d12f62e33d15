import { randomUUID } from "node:crypto";
import { digest } from "../base/text.ts";
import type { Profile } from "../config/profile.ts";
import type { Draft, Message } from "../mesh/envelope.ts";
import { isSameConsumer, type Lease, readHandle } from "../mesh/lease.ts";
import type { Route } from "../mesh/subjects.ts";
import { type Change, type Inbox, LANE_CAPS, type Preferences, remember } from "./inbox.ts";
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

// A chain is a run of messages that each answer the last, with no work and no person in between. A long one is a loop.

/** What we last said to one peer or channel, and heard before it. */
interface Exchange {
  said: string;
  heard: string | undefined;
  chain: number;
  at: number;
}

const REMEMBERED = 1000;
const COMPARED_CHARS = 200;
// A shorter text turns up in other messages by chance.
const MIN_QUOTE_CHARS = 12;
// The same question after a longer pause is a poll.
const REFLEX_MS = 5000;

/** Counts the place in its chain of each message that comes or goes. The first is 1. */
export class Chains {
  readonly #sent = new Map<string, { chain: number; said: string }>();
  readonly #exchanges = new Map<string, Exchange>();
  readonly #inFlight: ReadonlySet<string>;
  /** The mail that was being read when work was last done. */
  #workedOn = new Set<string>();
  #hasWorkedSinceSending = false;

  constructor(inFlight: ReadonlySet<string>) {
    this.#inFlight = inFlight;
  }

  get sentIds(): Iterable<string> {
    return this.#sent.keys();
  }

  /** How a message of ours began, if it is among the latest. */
  startOf(id: string): string | undefined {
    return this.#sent.get(id)?.said;
  }

  /** A call of any tool other than the mesh tools counts as work. */
  sawTool(name: string): void {
    if (!name.startsWith("cotal_")) this.interrupt();
  }

  /** Work was done or a person spoke, so the next message begins a new chain. */
  interrupt(): void {
    this.#workedOn = new Set(this.#inFlight);
    this.#hasWorkedSinceSending = true;
  }

  /** If a peer sends no count, it is inferred from the message that it answers, or from text that it repeats. */
  placeOfArrival({ chain, replyTo, text, route, from }: Message, now: number): number {
    if (chain !== undefined) return chain;
    const answered = this.#sent.get(replyTo ?? "");
    if (answered !== undefined) return answered.chain + 1;
    const last = this.#exchanges.get(partnerOf(route, from.id));
    if (!last) return 1;
    const isEcho = last.said.length < MIN_QUOTE_CHARS ? text.trimEnd().endsWith(last.said) : text.includes(last.said);
    const isReflex = gist(text) === last.heard && now - last.at < REFLEX_MS;
    return isEcho || isReflex ? last.chain + 1 : 1;
  }

  /** A message that names none of the mail being read follows from all of it, as when it is passed round a ring. */
  placeOfDraft({ replyTo }: Draft, beingRead: readonly Mail[]): number {
    if (this.#hasWorkedSinceSending) return 1;
    const answered = beingRead.filter(({ id }) => id === replyTo);
    const causes = (answered.length > 0 ? answered : beingRead).filter(({ key }) => !this.#workedOn.has(key));
    return Math.max(0, ...causes.map(({ chain = 1 }) => chain)) + 1;
  }

  /** To be called before the message leaves, since its answer can overtake the broker's confirmation. */
  sending(id: string, { route, text, replyTo, chain = 1 }: Draft, beingRead: readonly Mail[], now: number): void {
    this.#hasWorkedSinceSending = false;
    remember(this.#sent, id, { chain, said: gist(text) }, REMEMBERED);
    if (route.kind === "anycast") return;
    const answered = beingRead.find((mail) => mail.id === replyTo);
    const exchange = { said: gist(text), heard: answered && gist(answered.text), chain, at: now };
    remember(this.#exchanges, partnerOf(route, route.kind === "dm" ? route.to : ""), exchange, REMEMBERED);
  }
}

/**
 * The last two messages before the limit carry a warning, so each of two partners gets one. A limit of 0 means none.
 */
export function loopStage({ chain = 1 }: Pick<Mail, "chain">, limit: number): "free" | "warned" | "held" {
  if (limit === 0 || chain === 1 || chain < limit - 1) return "free";
  return chain > limit ? "held" : "warned";
}

function partnerOf(route: Route, peer: string): string {
  return route.kind === "channel" ? `#${route.channel}` : peer;
}

function gist(text: string): string {
  // A slice would keep the whole string alive.
  return structuredClone(text.trim().slice(0, COMPARED_CHARS));
}
