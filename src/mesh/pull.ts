import { AckPolicy, type ConsumerInfo, DeliverPolicy, type JsMsg } from "@nats-io/jetstream";
import { createInbox, millis, type Msg, nanos } from "@nats-io/nats-core";
import type { Identity } from "../api/identity.ts";
import { startTimer } from "../base/time.ts";
import type { Wire } from "./dial.ts";
import { unlessMissing } from "./streams.ts";
import { channelFilter, consumerName, streamName } from "./subjects.ts";

export interface Pull {
  done: Promise<void>;
  cancel: () => void;
}

// A cluster drops pull requests when its leader changes, so there we ask again sooner.
const CLUSTER_EXPIRY_MS = 3000;
const EXPIRY_MS = 30_000;
const GRACE_MS = 2000;
const NO_MORE_MESSAGES = [404, 408];

/** Whether mail may come through more than one server. What stands behind a domain cannot be seen from here. */
export function mayBeCluster({ nc, apiPrefix }: Wire): boolean {
  return nc.info?.cluster !== undefined || apiPrefix !== "$JS.API";
}

/** A broker refuses a pull that asks for more than its consumer allows. Its `max_request_batch` sets such a limit. */
function withinLimits({ config }: ConsumerInfo, batch: number, expiryMs: number): { batch: number; expiryMs: number } {
  return {
    batch: Math.min(batch, config.max_batch || Infinity),
    expiryMs: Math.min(expiryMs, millis(config.max_expires ?? 0) || Infinity),
  };
}

/**
 * One pull request for up to `batch` messages. The client's own `fetch` hides the ack handle, and discards what is
 * on its way when it is cancelled. Cancelling this one drains instead.
 */
export function pull(
  wire: Wire,
  consumer: ConsumerInfo,
  { batch: wanted, wait }: { batch: number; wait: boolean },
  deliver: (message: Msg) => void,
): Pull {
  const { nc, inboxPrefix, apiPrefix } = wire;
  const { batch, expiryMs } = withinLimits(consumer, wanted, mayBeCluster(wire) ? CLUSTER_EXPIRY_MS : EXPIRY_MS);
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const reply = createInbox(inboxPrefix);
  let remaining = batch;
  const subscription = nc.subscribe(reply, {
    callback: (error, message) => {
      if (error) return reject(error);
      if (message.reply) {
        deliver(message);
        if (--remaining === 0) resolve();
      } else if (NO_MORE_MESSAGES.includes(message.headers?.code ?? 0)) resolve();
      else reject(new Error(message.headers?.description || "no responders"));
    },
  });
  void subscription.closed.then(() => resolve());
  nc.publish(
    `${apiPrefix}.CONSUMER.MSG.NEXT.${consumer.stream_name}.${consumer.name}`,
    JSON.stringify(wait ? { batch, expires: nanos(expiryMs) } : { batch, no_wait: true }),
    { reply },
  );
  const timer = startTimer(expiryMs + GRACE_MS, () => reject(new Error("the broker did not answer a pull")));
  return {
    done: promise.finally(() => {
      timer.cancel();
      subscription.unsubscribe();
    }),
    cancel: () => {
      if (!subscription.isClosed() && !subscription.isDraining() && !nc.isClosed()) subscription.drain().catch(reject);
    },
  };
}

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
