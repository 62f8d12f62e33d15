import * as v from "valibot";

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
