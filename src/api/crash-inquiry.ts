import * as v from "valibot";

/** The search for a message that kills its reader. It begins where the seat would otherwise retire. */
export const CrashInquiry = v.object({
  /** The mail that was in flight, and that has been neither read nor parked since. */
  suspects: v.array(v.string()),
  /** Pi has finished a turn without the suspects, so it does not crash whatever it reads. */
  isPiSound: v.boolean(),
  /** A suspect that then killed Pi on its own, and that has yet to be parked. */
  culprit: v.optional(v.object({ key: v.string(), reason: v.string() })),
  /** How often the search has spared the seat since any mail was last read. */
  reprieves: v.number(),
});
export type CrashInquiry = v.InferOutput<typeof CrashInquiry>;
