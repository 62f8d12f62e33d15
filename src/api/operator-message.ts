import * as v from "valibot";
import { TaskPart } from "./task.ts";

/** A message to the person at the CLI. */
export const OperatorMessage = v.object({
  id: v.string(),
  at: v.string(),
  space: v.string(),
  from: v.object({ id: v.string(), name: v.string(), role: v.optional(v.string()) }),
  text: v.string(),
  replyTo: v.optional(v.string()),
  contextId: v.optional(v.string()),
  /** What its sender said of the task that it answers. */
  task: v.optional(TaskPart),
});
export type OperatorMessage = v.InferOutput<typeof OperatorMessage>;
