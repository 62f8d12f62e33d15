import { randomUUID } from "node:crypto";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { connect, type Msg, type NodeConnectionOptions } from "@nats-io/transport-node";

export interface Envelope {
  id: string;
  ts: number;
  space: string;
  from: { id: string; name: string; role?: string };
  to?: string;
  channel?: string;
  toService?: string;
  parts: { kind: string; text: string }[];
  mentions?: string[];
  replyTo?: string;
  contextId?: string;
}

export type BarePeer = Awaited<ReturnType<typeof barePeer>>;

/** A Cotal peer made of the NATS client and the wire's rules alone. It shares no code with `src/mesh`. */
export async function barePeer(options: NodeConnectionOptions, { space = "main", name = "tester" } = {}) {
  const nc = await connect({ maxReconnectAttempts: -1, reconnectTimeWait: 50, reconnectJitter: 10, ...options });
  const js = jetstream(nc);
  const jsm = await jetstreamManager(nc, { checkAPI: false });
  const id = `local.${randomUUID().replaceAll("-", "")}`;
  const dms: Envelope[] = [];
  const posts: Envelope[] = [];
  nc.subscribe(`cotal.${space}.inst.${id}.*.*`, { callback: (_, message) => void dms.push(...envelopeIn(message)) });
  nc.subscribe(`cotal.${space}.chat.>`, { callback: (_, message) => void posts.push(...envelopeIn(message)) });
  await nc.flush();

  const send = async (subject: string, text: string, fields: Partial<Envelope>) => {
    const envelope = {
      id: randomUUID(),
      ts: Date.now(),
      space,
      from: { id, name },
      parts: [{ kind: "text", text }],
      ...fields,
    };
    await js.publish(`cotal.${space}.${subject}`, JSON.stringify(envelope), { msgID: envelope.id || undefined });
    return envelope.id;
  };
  const inbox = ({ principal, lifecycleUid }: { principal: string; lifecycleUid: string }) =>
    jsm.consumers.info(`DM_${space}`, `dm_${principal.replace(".", "-")}-${lifecycleUid}`);

  return {
    nc,
    js,
    jsm,
    id,
    dms,
    posts,
    inbox,
    dm: ({ principal }: { principal: string }, text: string, fields: Partial<Envelope> = {}) =>
      send(`inst.${principal}.${id}`, text, { to: principal, ...fields }),
    post: (channel: string, text: string, fields: Partial<Envelope> = {}) =>
      send(`chat.${id}.${channel}`, text, { channel, ...fields }),
    anycast: (role: string, text: string, fields: Partial<Envelope> = {}) =>
      send(`svc.${role}.${id}`, text, { toService: role, ...fields }),
    /** The DMs that the broker does not count as acknowledged, whether delivered or not. */
    unacked: async (seat: { principal: string; lifecycleUid: string }) => {
      const { num_ack_pending, num_pending } = await inbox(seat);
      return num_ack_pending + num_pending;
    },
    presence: async (principal: string) => {
      const entry = await (await new Kvm(js).open(`cotal_presence_${space}`)).get(principal);
      return entry ? JSON.parse(entry.string()) : undefined;
    },
  };
}

/** Some tests publish garbage on purpose. */
function envelopeIn(message: Msg): Envelope[] {
  try {
    return [message.json()];
  } catch {
    return [];
  }
}
