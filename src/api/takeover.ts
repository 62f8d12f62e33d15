import * as v from "valibot";

/** Raise it when a supervisor could no longer take over a Pi that runs the extension of the last release. */
export const LINK_VERSION = 1;

/** A Pi's first words to a new supervisor. */
export const Rejoined = v.object({
  link: v.literal(LINK_VERSION),
  /** Missing if no supervisor ever let it work, or if it has given up waiting for one. */
  pid: v.optional(v.number()),
  /** The file that it has loaded as our extension. */
  extension: v.string(),
  lastPromptAt: v.number(),
  tools: v.array(v.object({ id: v.string(), name: v.string(), forMs: v.number() })),
  awaitingProvider: v.boolean(),
});
export type Rejoined = v.InferOutput<typeof Rejoined>;
