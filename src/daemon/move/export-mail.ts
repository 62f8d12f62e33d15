// Copies the mail that still waits at the broker for a seat that is exported.
import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { covers } from "../../api/grammar.ts";
import { principalOf } from "../../api/identity.ts";
import type { Settings } from "../../api/seat-record.ts";
import type { Home } from "../../config/home.ts";
import { profileOf } from "../../config/profile.ts";
import { MAX_BODY_CHARS } from "../../mail/batch.ts";
import { Bodies } from "../../mail/bodies.ts";
import type { Inbox } from "../../mail/inbox.ts";
import { admit } from "../../mail/intake.ts";
import type { Wire } from "../../mesh/dial.ts";
import { decodeMessage, type Message } from "../../mesh/envelope.ts";
import { chatEnd, readChat } from "../../mesh/pull.ts";
import { mayReplay, readRegistry, settingsOf } from "../../mesh/registry.ts";
import { unlessMissing } from "../../mesh/streams.ts";
import { consumerName, streamName } from "../../mesh/subjects.ts";
import { operatorTest } from "../../store/operator.ts";

/** Puts what the broker holds into a copy of the inbox as the seat itself would, which also drops what it has already. */
export async function addWaitingMail(
  home: Home,
  wire: Wire,
  { spec, identity }: Settings,
  inbox: Inbox,
  bodies: Bodies,
): Promise<void> {
  const [profile, isOperator, isLocal] = [profileOf(spec), operatorTest(home), spec.mesh.kind === "local"];
  const recipient = { principal: principalOf(identity), profile, inbox, inFlight: new Set<string>() };
  const takeIn = (message: Message): void => {
    const fromOperator = isOperator(message.from.id) || undefined;
    for (const change of admit({ message, historical: false, fromOperator, now: Date.now() }, recipient)) {
      const isLong = change.type === "hold" && change.mail.text.length > MAX_BODY_CHARS;
      inbox.apply(isLong ? { ...change, mail: bodies.moveOut(change.mail) } : change);
    }
  };
  // A message with no id cannot be told from its own copy.
  for await (const { message, wasDelivered } of unacknowledged(wire, identity))
    if (message.id !== "" || (isLocal && !wasDelivered)) takeIn(message);
  if (!isLocal) return;
  const { joined, left } = inbox.preferences;
  const [registry, end] = await Promise.all([readRegistry(wire), chatEnd(wire)]);
  for (const channel of new Set([...profile.subscribe, ...joined])) {
    const cursor = inbox.cursors.get(channel);
    if (!cursor || left.includes(channel) || !covers(profile.allowSubscribe, channel)) continue;
    const after = cursor.created === end.created ? cursor.seq : 0;
    for await (const stored of readChat(wire, identity, channel, after, end.seq)) {
      const post = decodeMessage(stored);
      if (typeof post === "string" || post.route.kind !== "channel") continue;
      if (mayReplay(settingsOf(registry, post.route.channel), Date.now() - stored.time.getTime())) takeIn(post);
    }
  }
}

async function* unacknowledged(
  { jsm, space }: Wire,
  identity: Settings["identity"],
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
