import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { crc32 } from "node:zlib";
import * as v from "valibot";
import type { Tally } from "../api/seat-record.ts";
import { ifPresent } from "../base/files.ts";

const Spent = v.object({
  usage: v.object({ cost: v.object({ total: v.pipe(v.number(), v.finite(), v.minValue(0)) }) }),
});
/** What Pi's own total is made of. It counts abandoned branches too, since they were paid for. */
const PaidEntry = v.pipe(
  v.string(),
  v.parseJson(),
  v.variant("type", [
    v.object({ type: v.literal("message"), message: Spent }),
    v.object({ type: v.picklist(["usage", "compaction", "branch_summary"]), ...Spent.entries }),
  ]),
);
const MARK_BYTES = 1024;

/** Adds up a session's cost, reading only what is new since the last tally. A missing file has no tally. */
export function tallySession(path: string, sessionId: string, last: Tally | undefined): Tally | undefined {
  const file = ifPresent(() => openSync(path, "r"));
  if (file === undefined) return undefined;
  try {
    const markAt = (end: number): number => crc32(read(file, Math.max(end - MARK_BYTES, 0), end));
    const from = last?.sessionId === sessionId && markAt(last.bytes) === last.mark ? last : { bytes: 0, usd: 0 };
    const added = read(file, from.bytes, fstatSync(file).size);
    let { usd } = from;
    let start = 0;
    // A line with no end is still being written.
    for (let end = added.indexOf("\n"); end !== -1; start = end + 1, end = added.indexOf("\n", start))
      usd += costOf(added.subarray(start, end));
    const bytes = from.bytes + start;
    return { sessionId, bytes, mark: markAt(bytes), usd };
  } finally {
    closeSync(file);
  }
}

function costOf(line: Buffer): number {
  const parsed = line.includes('"usage"') && v.safeParse(PaidEntry, line.toString());
  if (!parsed || !parsed.success) return 0;
  return (parsed.output.type === "message" ? parsed.output.message : parsed.output).usage.cost.total;
}

function read(file: number, start: number, end: number): Buffer {
  const buffer = Buffer.allocUnsafe(Math.max(end - start, 0));
  return buffer.subarray(0, readSync(file, buffer, 0, buffer.length, start));
}
