import { AckPolicy, JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { TimeoutError } from "@nats-io/nats-core";
import { isDenial } from "./advice.ts";
import type { Wire } from "./dial.ts";
import { type BucketKind, bucketName, type StreamKind, streamName } from "./subjects.ts";

/**
 * A consumer of the DM stream that reads nothing, and says that the stream is ours to trim. It ends with the stream. A mark
 * in the stream's own settings would make Cotal's peers refuse it, and 2.9 has no metadata.
 */
export const OUR_MARK = "cotal-pi-trims";

export async function markAsOurs({ jsm, space }: Wire): Promise<void> {
  const stream = streamName(space, "DM");
  if (await unlessMissing(jsm.consumers.info(stream, OUR_MARK))) return;
  const filter_subject = `${space.prefix}.inst.${OUR_MARK}`;
  await unlessMissing(
    jsm.consumers.add(stream, { durable_name: OUR_MARK, filter_subject, ack_policy: AckPolicy.Explicit }),
  );
}

export async function unlessMissing<T>(request: Promise<T>): Promise<T | undefined> {
  try {
    return await request;
  } catch (error) {
    const missing: number[] = [JetStreamApiCodes.StreamNotFound, JetStreamApiCodes.ConsumerNotFound];
    if (error instanceof JetStreamApiError && missing.includes(error.code)) return undefined;
    throw error;
  }
}

/** A cluster drops requests about a stream or consumer that has no leader yet, as when two hosts create it at once. */
export async function despiteElections<T>({ nc }: Wire, request: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof TimeoutError) || !nc.info?.cluster || tries === 3) throw error;
    }
  }
}

type Rows = AsyncIterable<[key: string, entry: { json: () => unknown }]>;

/** Reads a whole bucket. Deleted keys and values that are not JSON are left out. */
export async function readBucket(wire: Wire, kind: BucketKind): Promise<Map<string, unknown>> {
  const rows = new Map<string, unknown>();
  for await (const [key, entry] of (wire.mayDirectGet ? byDirectGet : byConsumer)(wire, bucketName(wire.space, kind))) {
    try {
      rows.set(key, entry.json());
    } catch {
      rows.delete(key);
    }
  }
  return rows;
}

async function* byDirectGet({ jsm }: Wire, bucket: string): Rows {
  const prefix = `$KV.${bucket}.`;
  const seen = new Set<string>();
  for (let seq = 1, repeats = 0; repeats <= seen.size;) {
    const row = await jsm.direct.getMessage(`KV_${bucket}`, { seq, next_by_subj: `${prefix}>` });
    if (!row) return;
    // Over a slow link heartbeats arrive faster than we step. Once every key has come round again, we have them all.
    if (seen.has(row.subject)) repeats++;
    seen.add(row.subject);
    seq = row.seq + 1;
    yield [row.subject.slice(prefix.length), row];
  }
}

/** The second choice, because an agent may not delete the consumer, which then costs the broker until it expires. */
async function* byConsumer({ js }: Wire, bucket: string): Rows {
  for await (const entry of await (await new Kvm(js).open(bucket)).history()) yield [entry.key, entry];
}

/** How one stream or bucket of a space is kept. */
export interface Replication {
  name: string;
  replicas: number;
  isOnCluster: boolean;
}

const KINDS: StreamKind[] = ["CHAT", "DM", "TASK", "INBOX", "DLV"];

const COTAL_AND_REPLICAS =
  "Cotal's own peers may refuse streams that have more replicas than the one that they create. Cotal's event plane needs the chat stream to have one replica, so agent events may not work in this space.";

/** Leaves out what does not exist, and what the creds may not ask about. `ours` names the buckets that Cotal does not have. */
export async function readReplication({ jsm, space, authenticated }: Wire, ours: string[]): Promise<Replication[]> {
  const streams = (authenticated ? (["CHAT", "TASK"] as const) : KINDS).map((kind) => streamName(space, kind));
  const buckets = [bucketName(space, "presence"), bucketName(space, "channels"), ...ours].map((name) => `KV_${name}`);
  const infos = await Promise.all(
    [...streams, ...buckets].map((name) =>
      unlessMissing(jsm.streams.info(name)).catch((error: unknown) =>
        isDenial(error) ? undefined : Promise.reject(error),
      ),
    ),
  );
  return infos.flatMap((info) =>
    info
      ? { name: info.config.name, replicas: info.config.num_replicas, isOnCluster: Boolean(info.cluster?.name) }
      : [],
  );
}

/** What a person who asked for `wanted` replicas should know of the replicas that a space has. */
export function warningsForAsked(kept: Replication[], wanted: number): string[] {
  const others = kept.filter(({ replicas }) => replicas !== wanted);
  const found = others.map(({ name, replicas }) => `${name} has ${replicas}`).join(", ");
  return [
    ...(others.length > 0 ? [`Replicas apply only to what is created, and ${found}. ${howToChange(wanted)}`] : []),
    ...(kept.some(({ replicas }) => replicas > 1) ? [COTAL_AND_REPLICAS] : []),
  ];
}

/** What `doctor` says of the replicas that a space has. `isCluster` matters only while the space has no streams. */
export function warningsForDoctor(kept: Replication[], isCluster: boolean): string[] {
  if (kept.length === 0)
    return isCluster
      ? ["This is a cluster, and the space has no streams yet. Start its first seat with --replicas 3."]
      : [];
  const single = kept.filter(({ replicas, isOnCluster }) => isOnCluster && replicas === 1).map(({ name }) => name);
  const risk = `This is a cluster, but only one node keeps ${single.join(", ")}. Losing that node stops the mail, or loses it.`;
  return [
    ...(single.length > 0 ? [`${risk} ${howToChange(3)} For a new space, give --replicas 3 to up or spawn.`] : []),
    ...(kept.some(({ replicas }) => replicas > 1) ? [COTAL_AND_REPLICAS] : []),
  ];
}

function howToChange(replicas: number): string {
  return `Change each with NATS's own tool: "nats stream edit NAME --replicas ${replicas}".`;
}

// "No message found" and its like, in the words of several versions: another host's daemon was quicker.
const ALREADY_GONE = [10037, 10043, 10057];

export async function unlessGone<T>(request: Promise<T>): Promise<T | undefined> {
  try {
    return await request;
  } catch (error) {
    const isGone = error instanceof JetStreamApiError && ALREADY_GONE.includes(error.code);
    if (isGone && /not found|no message|deleted/i.test(error.message)) return undefined;
    throw error;
  }
}
