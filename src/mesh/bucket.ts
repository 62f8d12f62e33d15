import { Kvm } from "@nats-io/kv";
import type { Wire } from "./dial.ts";
import { type BucketKind, bucketName } from "./subjects.ts";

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
