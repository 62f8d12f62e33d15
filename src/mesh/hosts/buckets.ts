import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import { type KV, type KvEntry, Kvm } from "@nats-io/kv";
import * as v from "valibot";
import { isDenial } from "../advice.ts";
import type { Wire } from "../dial.ts";
import { unlessMissing } from "../streams.ts";
import { type Space, streamName } from "../subjects.ts";

export type HostBucketKind = "hosts" | "tasks";

/** A key that is missing, deleted or unreadable has no value. One that has never been written has revision 0. */
export interface Stored<T> {
  value: T | undefined;
  revision: number;
  /** By the broker's clock. */
  at: number;
}

/** Whatever has not been written for this long is dropped, which bounds both buckets. */
const KEEP_MS = 7 * 86_400_000;
const WRITE_MS = 3000;
// The account may have no more streams, no more storage or none without a size limit, or the server is no cluster.
const LASTING_REFUSALS = [10_002, 10_027, 10_047, 10_074, 10_113];

export function hostBucketName({ token }: Space, kind: HostBucketKind): string {
  return `cotalpi_${kind}_${token}`;
}

/** Whether asking again would be in vain. */
export function isRefusal(error: unknown): boolean {
  return isDenial(error) || (error instanceof JetStreamApiError && LASTING_REFUSALS.includes(error.code));
}

/** Creds say what they grant, so no broker has to log a violation for us to find out. */
export function grantsHostBuckets(mayPublish: Wire["mayPublish"], space: Space): boolean {
  return (["hosts", "tasks"] as const).every((kind) => mayPublish(`$KV.${hostBucketName(space, kind)}.key`));
}

export async function hasHostBuckets({ jsm, space }: Wire, kind: HostBucketKind = "hosts"): Promise<boolean> {
  return (await unlessMissing(jsm.streams.info(`KV_${hostBucketName(space, kind)}`))) !== undefined;
}

/** Gives whether any was missing. They get as many replicas as the mail has, or the loss of a node could stop all work. */
export async function ensureHostBuckets(wire: Wire): Promise<boolean> {
  let wasMissing = false;
  for (const kind of ["tasks", "hosts"] as const) {
    if (await hasHostBuckets(wire, kind)) continue;
    const mail = await unlessMissing(wire.jsm.streams.info(streamName(wire.space, "DM")));
    const replicas = Math.max(wire.replicas ?? 1, mail?.config.num_replicas ?? 1);
    await new Kvm(wire.js).create(hostBucketName(wire.space, kind), { history: 1, ttl: KEEP_MS, replicas });
    wasMissing = true;
  }
  return wasMissing;
}

/** One of our buckets on one wire. Every read goes to the stream's leader, since a replica may lag. */
export class Bucket {
  readonly #bucket: Promise<KV>;

  constructor({ js, space }: Wire, kind: HostBucketKind) {
    this.#bucket = new Kvm(js).open(hostBucketName(space, kind), { allow_direct: false });
  }

  async read<T>(key: string, schema: v.GenericSchema<unknown, T>): Promise<Stored<T>> {
    const entry = await (await this.#bucket).get(key);
    return entry ? decode(entry, schema) : { value: undefined, revision: 0, at: 0 };
  }

  /** The keys that match a filter, and have a value. */
  async list<T>(filter: string, schema: v.GenericSchema<unknown, T>): Promise<Map<string, Stored<T> & { value: T }>> {
    const found = new Map<string, Stored<T> & { value: T }>();
    for await (const entry of await (await this.#bucket).history({ key: filter })) {
      const { value, ...rest } = decode(entry, schema);
      if (value === undefined) found.delete(entry.key);
      else found.set(entry.key, { value, ...rest });
    }
    return found;
  }

  async put(key: string, value: unknown): Promise<number> {
    return (await this.#bucket).put(key, JSON.stringify(value), { timeout: WRITE_MS });
  }

  /** Writes only if the key is still at that revision, and then gives the new one. */
  async swap(key: string, value: unknown, previousSeq: number): Promise<number | undefined> {
    try {
      return await (await this.#bucket).put(key, JSON.stringify(value), { previousSeq, timeout: WRITE_MS });
    } catch (error) {
      const conflicts: number[] = [JetStreamApiCodes.StreamWrongLastSequence, 10_164];
      if (error instanceof JetStreamApiError && conflicts.includes(error.code)) return undefined;
      throw error;
    }
  }

  async remove(key: string): Promise<void> {
    await (await this.#bucket).delete(key);
  }
}

function decode<T>(entry: KvEntry, schema: v.GenericSchema<unknown, T>): Stored<T> {
  const { success, output } = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), entry.string());
  return { value: success ? output : undefined, revision: entry.revision, at: entry.created.getTime() };
}
