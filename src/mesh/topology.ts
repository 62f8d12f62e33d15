import {
  AckPolicy,
  type ConsumerConfig,
  type ConsumerInfo,
  DeliverPolicy,
  DiscardPolicy,
  JetStreamApiCodes,
  JetStreamApiError,
  RetentionPolicy,
  StorageType,
  type StoredMsg,
  type StreamConfig,
  type StreamInfo,
} from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { nanos } from "@nats-io/nats-core";
import { Failure } from "../api/errors.ts";
import { type Identity, principalOf } from "../api/identity.ts";
import type { Wire } from "./dial.ts";
import { decodeMessage, type Message } from "./envelope.ts";
import { despiteElections, markAsOurs, unlessGone, unlessMissing } from "./streams.ts";
import { bucketName, consumerName, parseSubject, type StreamKind, streamName } from "./subjects.ts";
import { trimAfter } from "./trim.ts";

/** An inbox has acknowledged all its mail through `seq`, in the stream that there was at the broker's time `at`. */
export interface InboxPlace {
  at: string;
  seq: number;
}

export const PRESENCE_TTL_MS = 6000;
const MINUTE_MS = 60_000;
const RECHECK_MS = 2000;
// The same as for the inboxes of Cotal's own peers.
const PASSING_MS = 10 * MINUTE_MS;

const STREAMS: [StreamKind, token: string, Partial<StreamConfig>][] = [
  ["CHAT", "chat", { max_msgs_per_subject: 1000, allow_direct: true }],
  ["DM", "inst", {}],
  ["TASK", "svc", { retention: RetentionPolicy.Workqueue }],
  ["INBOX", "dinbox", { max_msgs_per_subject: 1000, duplicate_window: nanos(120 * MINUTE_MS) }],
  ["DLV", "dlv", { max_msgs_per_subject: 1000, duplicate_window: nanos(120 * MINUTE_MS) }],
];
const DURABLE = { ack_policy: AckPolicy.Explicit, ack_wait: nanos(MINUTE_MS), deliver_policy: DeliverPolicy.All };

const checks = new WeakMap<Wire, { at: number; done: Promise<void> }>();

/** Creates what an open mesh lacks, and never updates: its operator may have changed limits or replicas. */
export function ensureSpace(wire: Wire): Promise<void> {
  if (wire.authenticated) return Promise.resolve();
  // Every seat on a shared wire asks at the same moment.
  let check = checks.get(wire);
  if (!check || Date.now() - check.at > RECHECK_MS)
    checks.set(wire, (check = { at: Date.now(), done: despiteElections(wire, () => createMissing(wire)) }));
  return check.done;
}

/**
 * A new lifecycle gets only later mail. `joinedAt` is when this one first had an inbox, by the broker's clock: a stream
 * that is younger has replaced a lost one, and all that it holds is news.
 */
export function bindInbox(wire: Wire, identity: Identity, joinedAt = Infinity): Promise<ConsumerInfo> {
  // There is no inactive_threshold, unlike Cotal's 600 s: mail must outlast any outage.
  return bindDms(wire, identity, {}, ({ created, state }) => (Date.parse(created) > joinedAt ? 0 : state.last_seq));
}

/** An inbox that the broker deletes when nobody reads it. Given the place of an earlier one, it goes on from there. */
export function bindPassingInbox(wire: Wire, identity: Identity, earlier?: InboxPlace): Promise<ConsumerInfo> {
  return bindDms(wire, identity, { inactive_threshold: nanos(PASSING_MS) }, ({ created, state }) => {
    if (!earlier) return state.last_seq;
    return Date.parse(created) > Date.parse(earlier.at) || earlier.seq > state.last_seq ? 0 : earlier.seq;
  });
}

export function placeOf({ created, config, ack_floor }: ConsumerInfo): InboxPlace {
  return { at: created, seq: Math.max(ack_floor.stream_seq, (config.opt_start_seq ?? 1) - 1) };
}

export function findInbox(wire: Wire, identity: Identity): Promise<ConsumerInfo | undefined> {
  return unlessMissing(wire.jsm.consumers.info(streamName(wire.space, "DM"), consumerName("dm", identity)));
}

/** The operator's identity is made up for its home, so no mail to it is meant for an earlier lifecycle. */
export function bindOperatorInbox(wire: Wire, identity: Identity): Promise<ConsumerInfo> {
  return bindInbox(wire, identity, 0);
}

export async function countUnread(wire: Wire, identity: Identity): Promise<number> {
  const info = await findInbox(wire, identity);
  if (info || wire.authenticated) return info ? info.num_pending + info.num_ack_pending : 0;
  // After the store was lost, a stopped seat has no consumer until it starts.
  const subjects_filter = inboxFilter(wire, identity);
  const stream = await unlessMissing(wire.jsm.streams.info(streamName(wire.space, "DM"), { subjects_filter }));
  return Object.values(stream?.state.subjects ?? {}).reduce((sum, count) => sum + count, 0);
}

export async function deleteInbox(wire: Wire, identity: Identity): Promise<void> {
  const inbox = await findInbox(wire, identity);
  if (inbox && (await unlessMissing(wire.jsm.consumers.delete(inbox.stream_name, inbox.name))))
    await trimAfter(wire, inbox);
}

export function bindRole(wire: Wire, role: string): Promise<ConsumerInfo> {
  const filter_subject = `${wire.space.prefix}.svc.${role}.>`;
  return bindOrCreate(wire, streamName(wire.space, "TASK"), `svc_${role}`, async () => ({ filter_subject }));
}

/** Missing when the agent may read no channel. */
export function bindBackstop(wire: Wire, identity: Identity): Promise<ConsumerInfo | undefined> {
  return unlessMissing(wire.jsm.consumers.info(streamName(wire.space, "DLV"), consumerName("dlv", identity)));
}

function inboxFilter({ space }: Wire, identity: Identity): string {
  return `${space.prefix}.inst.${principalOf(identity)}.>`;
}

/** `after` says where in the stream a new consumer starts. */
function bindDms(
  wire: Wire,
  identity: Identity,
  config: Partial<ConsumerConfig>,
  after: (stream: StreamInfo) => number,
): Promise<ConsumerInfo> {
  const stream = streamName(wire.space, "DM");
  return bindOrCreate(wire, stream, consumerName("dm", identity), async () => {
    const last = after(await wire.jsm.streams.info(stream));
    const start = last > 0 ? { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: last + 1 } : {};
    return { filter_subject: inboxFilter(wire, identity), ...config, ...start };
  });
}

async function bindOrCreate(
  wire: Wire,
  stream: string,
  name: string,
  config: () => Promise<Partial<ConsumerConfig>>,
): Promise<ConsumerInfo> {
  const existing = await despiteElections(wire, () => unlessMissing(wire.jsm.consumers.info(stream, name)));
  if (existing) return existing;
  if (wire.authenticated)
    throw new Failure("mesh_denied", `The mesh has no consumer ${name}. Mint this agent's creds with --provision.`);
  await ensureSpace(wire);
  const whole = { durable_name: name, ...DURABLE, ...(await despiteElections(wire, config)) };
  return despiteElections(wire, () => wire.jsm.consumers.add(stream, whole));
}

async function createMissing(wire: Wire): Promise<void> {
  const { js, jsm, space, replicas = 1 } = wire;
  const buckets = new Kvm(js);
  await Promise.all([
    ...STREAMS.map(async ([kind, token, particular]) => {
      const name = streamName(space, kind);
      if (await unlessMissing(jsm.streams.info(name))) return;
      await jsm.streams.add({
        name,
        subjects: [`${space.prefix}.${token}.>`],
        retention: RetentionPolicy.Limits,
        storage: StorageType.File,
        discard: DiscardPolicy.Old,
        num_replicas: replicas,
        max_msgs_per_subject: -1,
        duplicate_window: nanos(2 * MINUTE_MS),
        allow_direct: false,
        ...particular,
      });
      // A cluster may drop a request while the new stream elects its leader, and there is no later chance to know.
      if (kind === "DM") await markAsOurs(wire).catch(() => markAsOurs(wire));
    }),
    buckets.create(bucketName(space, "presence"), {
      history: 1,
      ttl: PRESENCE_TTL_MS,
      storage: StorageType.Memory,
      replicas,
    }),
    buckets.create(bucketName(space, "channels"), { history: 1, replicas }),
  ]);
}

/** The role requests that nobody has acknowledged, oldest first. Reading them takes none from its queue. */
export async function* readBacklog(
  { jsm, space }: Wire,
  after = 0,
  subject = `${space.prefix}.svc.>`,
): AsyncGenerator<Message & { seq: number }> {
  const next = (seq: number): Promise<StoredMsg | null | undefined> => {
    const query = { seq, next_by_subj: subject };
    return unlessMissing(jsm.streams.getMessage(streamName(space, "TASK"), query)).catch((error: unknown) =>
      error instanceof JetStreamApiError && error.code === JetStreamApiCodes.NoMessageFound
        ? undefined
        : Promise.reject(error),
    );
  };
  for (let stored = await next(after + 1); stored; stored = await next(stored.seq + 1)) {
    const message = decodeMessage({ subject: stored.subject, data: stored.data, headers: stored.header });
    if (typeof message !== "string" && message.id) yield { ...message, seq: stored.seq };
  }
}

/** The subjects that hold role requests. Each is one sender's to one role. */
export async function backlogSubjects({
  jsm,
  space,
}: Wire): Promise<{ subject: string; sender?: string; count: number }[]> {
  const info = await unlessMissing(
    jsm.streams.info(streamName(space, "TASK"), { subjects_filter: `${space.prefix}.svc.>` }),
  );
  return Object.entries(info?.state.subjects ?? {}).map(([subject, count]) => ({
    subject,
    sender: parseSubject(subject)?.sender,
    count,
  }));
}

/** Deletes the role requests with these ids, if they still wait. An authenticated mesh lets no agent do that. */
export async function deleteRequests(wire: Wire, ids: ReadonlySet<string>): Promise<void> {
  if (wire.authenticated) return;
  let left = ids.size;
  for await (const { id, seq } of readBacklog(wire)) {
    if (!ids.has(id)) continue;
    await unlessGone(wire.jsm.streams.deleteMessage(streamName(wire.space, "TASK"), seq, false));
    if (--left === 0) return;
  }
}
