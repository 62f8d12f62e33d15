import type { ConsumerInfo } from "@nats-io/jetstream";
import type { Msg } from "@nats-io/nats-core";
import type { Wire } from "./dial.ts";

export type Source = "inbox" | "role" | "backstop";

/** Our hold on a durable message. Its handle works from any connection, so it can be saved and used by a successor. */
export interface Lease {
  source: Source;
  handle: string;
  /** The consumer's creation time. On a recreated consumer the same handle would acknowledge another message. */
  created: string;
}

export const ACK_PAYLOADS = { done: "+ACK", giveBack: "-NAK", renew: "+WPI", reject: "+TERM" } as const;
export type AckKind = keyof typeof ACK_PAYLOADS;

// The DM stream is shared by every peer, so the range since our last ack can be long. The rest returns after ack_wait.
const MAX_RECLAIM_SPAN = 20_000;
// A broker stamps a consumer twice, up to a few milliseconds apart, and reports the second time once it has restarted.
const CREATION_SLACK_MS = 50;

export function leaseOf(source: Source, info: ConsumerInfo, { reply = "" }: Msg): Lease {
  return { source, handle: reply, created: info.created };
}

export function isSameConsumer(one: { created: string }, other: { created: string }): boolean {
  return Math.abs(Date.parse(one.created) - Date.parse(other.created)) <= CREATION_SLACK_MS;
}

/**
 * A handle is `$JS.ACK.<stream>.<consumer>.<count>.<stream seq>.<consumer seq>.<time>.<pending>`, or has a domain and
 * account first.
 */
export function readHandle({ handle }: Lease): { count: number; seq: number; storedAt: string; pending: number } {
  const tokens = handle.split(".");
  const [count = 0, seq = 0, , storedAt = "", pending = 0] = tokens.slice(tokens.length > 9 ? 6 : 4);
  return { count: Number(count), seq: Number(seq), storedAt, pending: Number(pending) };
}

/**
 * Naks what a consumer that is ours alone has delivered and we do not hold: it died between socket and spool, or a
 * killed broker forgot its ack. It then comes back now, and in order, instead of after `ack_wait`.
 */
export async function reclaim({ nc }: Wire, info: ConsumerInfo, held: readonly Lease[]): Promise<void> {
  if (info.num_ack_pending === 0) return;
  const { stream_seq: last, consumer_seq: delivery } = info.delivered;
  const ours = new Set(held.filter((lease) => isSameConsumer(lease, info)).map((lease) => readHandle(lease).seq));
  const handles: string[] = [];
  for (let seq = Math.max(info.ack_floor.stream_seq, last - MAX_RECLAIM_SPAN) + 1; seq <= last; seq++) {
    if (!ours.has(seq)) handles.push(`$JS.ACK.${info.stream_name}.${info.name}.1.${seq}.${delivery}.0.0`);
  }
  const final = handles.pop();
  for (const handle of handles) nc.publish(handle, ACK_PAYLOADS.giveBack);
  // Acks and pulls take different queues in the broker. An answer to the last nak proves that all are in.
  if (final) await nc.request(final, ACK_PAYLOADS.giveBack, { timeout: 5000 });
}
