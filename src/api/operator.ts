import * as v from "valibot";
import { TaskPart } from "./task-record.ts";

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

const Maybe = v.nullable(v.string());

/** What a `--notify` command gets on its stdin. */
export const Notification = v.object({
  /** The same in every copy of one notification. */
  id: v.string(),
  at: v.string(),
  type: v.picklist(["needsPerson", "tasksEnded"]),
  /** Which kind of need it is, as in the report. */
  kind: Maybe,
  seat: Maybe,
  taskId: Maybe,
  text: v.string(),
  /** What a person should run about it. */
  command: v.string(),
});
export type Notification = v.InferOutput<typeof Notification>;
