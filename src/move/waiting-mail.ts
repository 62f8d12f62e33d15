// What a broker holds for a seat that is at rest. Reading it takes nothing away, so a failed move loses nothing.
import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { principalOf } from "../api/identity.ts";
import type { Settings } from "../api/seat-record.ts";
import { covers } from "../api/grammar.ts";
import { composeProfile } from "../config/profile.ts";
import { MAX_BODY_CHARS } from "../mailbox/batch-text.ts";
import { Bodies } from "../mailbox/bodies.ts";
import type { Inbox } from "../mailbox/inbox.ts";
import { admit } from "../mailbox/intake.ts";
import type { Wire } from "../mesh/dial.ts";
import { decodeMessage, type Message } from "../mesh/envelope.ts";
import { chatEnd, readChat } from "../mesh/history.ts";
import { mayReplay, readRegistry, settingsOf } from "../mesh/registry.ts";
import { consumerName, streamName } from "../mesh/subjects.ts";
import { unlessMissing } from "../mesh/topology.ts";

export interface Reading {
  wire: Wire;
  settings: Settings;
  /** A copy of the seat's, and the folder for its long messages. */
  inbox: Inbox;
  bodies: string;
  isOperator: (principal: string) => boolean;
}

/** Puts the mail into the inbox as the seat itself would, which also drops what it has already. */
export async function takeInWaitingMail({ wire, settings, inbox, bodies: folder, isOperator }: Reading): Promise<void> {
  const { spec, identity } = settings;
  const profile = composeProfile(spec.name, [spec.overrides, spec.persona, spec.fallbacks]);
  const recipient = { principal: principalOf(identity), profile, inbox, inFlight: new Set<string>() };
  const bodies = new Bodies(folder, inbox);
  const takeIn = (message: Message): void => {
    const arrival = {
      message,
      historical: false,
      fromOperator: isOperator(message.from.id) || undefined,
      now: Date.now(),
    };
    for (const change of admit(arrival, recipient)) {
      const isLong = change.type === "hold" && change.mail.text.length > MAX_BODY_CHARS;
      inbox.apply(isLong ? { ...change, mail: bodies.moveOut(change.mail) } : change);
    }
  };
  const isLocal = spec.mesh.kind === "local";
  for await (const { message, wasDelivered } of unacknowledged(wire, settings)) {
    // One with no id cannot be told from its own copy.
    if (message.id !== "" || (isLocal && !wasDelivered)) takeIn(message);
  }
  if (!isLocal) return;
  const { joined, left } = inbox.preferences;
  const [registry, end] = await Promise.all([readRegistry(wire), chatEnd(wire)]);
  for (const channel of new Set([...profile.subscribe, ...joined])) {
    const cursor = inbox.cursors.get(channel);
    if (!cursor || left.includes(channel) || !covers(profile.allowSubscribe, channel)) continue;
    for await (const stored of readChat(
      wire,
      identity,
      channel,
      cursor.created === end.created ? cursor.seq : 0,
      end.seq,
    )) {
      const post = decodeMessage(stored);
      if (typeof post === "string" || post.route.kind !== "channel") continue;
      if (mayReplay(settingsOf(registry, post.route.channel), Date.now() - stored.time.getTime())) takeIn(post);
    }
  }
}

async function* unacknowledged(
  { jsm, space }: Wire,
  { identity }: Settings,
): AsyncGenerator<{ message: Message; wasDelivered: boolean }> {
  const stream = streamName(space, "DM");
  const consumer = await unlessMissing(jsm.consumers.info(stream, consumerName("dm", identity)));
  const delivered = consumer?.delivered.stream_seq ?? 0;
  const floor = consumer?.num_ack_pending ? consumer.ack_floor.stream_seq : delivered;
  for (let seq = Math.max(floor + 1, consumer?.config.opt_start_seq ?? 0); ;) {
    const query = { seq, next_by_subj: `${space.prefix}.inst.${principalOf(identity)}.>` };
    const stored = await unlessMissing(jsm.streams.getMessage(stream, query)).catch((error: unknown) =>
      error instanceof JetStreamApiError && error.code === JetStreamApiCodes.NoMessageFound
        ? undefined
        : Promise.reject(error),
    );
    if (!stored) return;
    const message = decodeMessage({ subject: stored.subject, data: stored.data, headers: stored.header });
    if (typeof message !== "string") yield { message, wasDelivered: stored.seq <= delivered };
    seq = stored.seq + 1;
  }
}
