import type { ConsumerInfo } from "@nats-io/jetstream";
import type { Identity } from "../api/identity.ts";
import type { OperatorMessage } from "../api/operator-message.ts";
import type { Arrival, OperatorInbox } from "../journal/operator-inbox.ts";
import type { Wire } from "../mesh/dial.ts";
import { decodeMessage, type Message } from "../mesh/envelope.ts";
import { leaseOf, readHandle, reclaim, VERDICTS } from "../mesh/lease.ts";
import { pull } from "../mesh/pull.ts";
import { bindOperatorInbox } from "../mesh/topology.ts";

const PAGE = 256;

/** Moves the operator's mail from the broker into the inbox that every command reads. Several commands may do so at once. */
export async function collectMail(inbox: OperatorInbox, wire: Wire, identity: Identity): Promise<ConsumerInfo> {
  const consumer = await bindOperatorInbox(wire, identity);
  await reclaim(wire, consumer, []);
  for (let due = consumer.num_pending + consumer.num_ack_pending; due > 0;) {
    const taken = await take(inbox, wire, consumer, { batch: PAGE, wait: false });
    due = taken === 0 ? 0 : due - taken;
  }
  return consumer;
}

/** Waits a while for one more message. Only one, since a command that is suspended keeps what it is sent. */
export async function awaitMail(
  inbox: OperatorInbox,
  wire: Wire,
  consumer: ConsumerInfo,
  signal: AbortSignal,
): Promise<void> {
  await take(inbox, wire, consumer, { batch: 1, wait: true }, signal);
}

export function toOperatorMessage(
  { id, from, text, replyTo, contextId, task, ts }: Message,
  { space }: Wire,
): OperatorMessage {
  return {
    id,
    at: new Date(ts).toJSON() ?? new Date().toJSON(),
    space: space.name,
    from,
    text,
    replyTo,
    contextId,
    task,
  };
}

/** Acknowledges only what is on the disk. Returns how many messages came. */
async function take(
  inbox: OperatorInbox,
  wire: Wire,
  consumer: ConsumerInfo,
  how: Parameters<typeof pull>[2],
  signal?: AbortSignal,
): Promise<number> {
  const arrivals: Arrival[] = [];
  const verdicts: [handle: string, verdict: string][] = [];
  const { done, cancel } = pull(wire, consumer, how, (raw) => {
    const [message, lease] = [decodeMessage(raw), leaseOf("inbox", consumer, raw)];
    verdicts.push([lease.handle, typeof message === "string" ? VERDICTS.reject : VERDICTS.done]);
    if (typeof message === "string") return;
    const { storedAt, seq } = readHandle(lease);
    arrivals.push({ key: message.id || `${storedAt}:${seq}`, message: toOperatorMessage(message, wire) });
  });
  signal?.addEventListener("abort", cancel);
  await done.finally(() => signal?.removeEventListener("abort", cancel));
  if (arrivals.length > 0) inbox.add(arrivals);
  await Promise.all(verdicts.map(([handle, verdict]) => wire.nc.request(handle, verdict, { timeout: 5000 })));
  return verdicts.length;
}
