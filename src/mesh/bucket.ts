import type { Wire } from "./dial.ts";
import { type BucketKind, bucketName } from "./subjects.ts";

/**
 * Reads a whole bucket by Direct Get. A watch would cost the broker for as long as it lives, and an agent's creds
 * may not delete one. Deleted keys and values that are not JSON are left out.
 */
export async function readBucket({ jsm, space }: Wire, kind: BucketKind): Promise<Map<string, unknown>> {
  const bucket = bucketName(space, kind);
  const prefix = `$KV.${bucket}.`;
  const rows = new Map<string, unknown>();
  const firstSeen = new Set<string>();
  for (let seq = 1, repeats = 0; repeats <= firstSeen.size;) {
    const row = await jsm.direct.getMessage(`KV_${bucket}`, { seq, next_by_subj: `${prefix}>` });
    if (!row) break;
    const key = row.subject.slice(prefix.length);
    // Over a slow link heartbeats arrive faster than we step. Once every key has come round again, we have them all.
    if (firstSeen.has(key)) repeats++;
    firstSeen.add(key);
    seq = row.seq + 1;
    try {
      rows.set(key, row.json());
    } catch {
      rows.delete(key);
    }
  }
  return rows;
}
