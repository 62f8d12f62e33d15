import * as v from "valibot";

/** A message to the person at the CLI. */
export const OperatorMessage = v.object({
  id: v.string(),
  at: v.string(),
  space: v.string(),
  from: v.object({ id: v.string(), name: v.string(), role: v.optional(v.string()) }),
  text: v.string(),
  replyTo: v.optional(v.string()),
  contextId: v.optional(v.string()),
});
export type OperatorMessage = v.InferOutput<typeof OperatorMessage>;
