import * as v from "valibot";

/** How far a session file has been read for its cost, and what that part adds up to. */
export const Tally = v.object({
  sessionId: v.string(),
  bytes: v.pipe(v.number(), v.integer(), v.minValue(0)),
  /** A checksum of the last bytes that were read, which shows whether the file has been rewritten since. */
  mark: v.number(),
  usd: v.number(),
});
export type Tally = v.InferOutput<typeof Tally>;

/**
 * A seat's total once a new tally is taken in. The same tally twice adds nothing, and a session that has lost entries
 * takes nothing away. A total from before there were tallies already holds some or all of its session's cost.
 */
export function totalWith(totalUsd: number, last: Tally | undefined, tally: Tally): number {
  if (!last) return Math.max(totalUsd, tally.usd);
  return totalUsd + Math.max(tally.usd - (last.sessionId === tally.sessionId ? last.usd : 0), 0);
}
