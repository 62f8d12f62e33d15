import { AckPolicy, DeliverPolicy, type JsMsg } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import type { Identity } from "../api/identity.ts";
import type { Wire } from "./dial.ts";
import { withinLimits } from "./pull.ts";
import { channelFilter, consumerName, streamName } from "./subjects.ts";
import { unlessMissing } from "./topology.ts";

/** A place in the chat stream. `created` tells a recreated stream, whose numbers start again. */
export interface Cursor {
  created: string;
  seq: number;
}

const PAGE = 256;

export async function chatEnd({ jsm, space }: Wire): Promise<Cursor> {
  const { created, state } = await jsm.streams.info(streamName(space, "CHAT"));
  return { created, seq: state.last_seq };
}

/** Stored posts with `after < seq <= through`. An agent has one history consumer, so reads must not overlap. */
export async function* readChat(
  wire: Wire,
  identity: Identity,
  channel: string,
  after: number,
  through: number,
): AsyncGenerator<JsMsg> {
  if (through <= after) return;
  const stream = streamName(wire.space, "CHAT");
  const name = consumerName("chathist", identity);
  await unlessMissing(wire.jsm.consumers.delete(stream, name));
  const info = await wire.jsm.consumers.add(stream, {
    name,
    filter_subject: channelFilter(wire.space, channel),
    deliver_policy: DeliverPolicy.StartSequence,
    opt_start_seq: after + 1,
    ack_policy: AckPolicy.None,
    mem_storage: true,
    inactive_threshold: nanos(30_000),
  });
  const consumer = wire.js.consumers.getConsumerFromInfo(info);
  for (let pending = info.num_pending; pending > 0;) {
    const before = pending;
    const { batch, expiryMs } = withinLimits(info, Math.min(pending, PAGE), 5000);
    for await (const stored of await consumer.fetch({ max_messages: batch, expires: expiryMs })) {
      pending = stored.seq >= through ? 0 : Math.min(pending - 1, stored.info.pending);
      if (stored.seq <= through) yield stored;
    }
    if (pending === before) throw new Error(`the broker stopped sending the history of #${channel}`);
  }
  await unlessMissing(wire.jsm.consumers.delete(stream, name));
}
