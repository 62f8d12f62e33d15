import type { ConsumerInfo } from "@nats-io/jetstream";
import { createInbox, type Msg, millis, nanos } from "@nats-io/nats-core";
import { startTimer } from "../base/time.ts";
import type { Wire } from "./dial.ts";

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
export function withinLimits(
  { config }: ConsumerInfo,
  batch: number,
  expiryMs: number,
): { batch: number; expiryMs: number } {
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
