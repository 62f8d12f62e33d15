import * as v from "valibot";

/** How a dialog was closed that nobody answered. */
export const DIALOG_TIMED_OUT = "denied: nobody answered in time";

export const Dialog = v.object({
  id: v.string(),
  kind: v.picklist(["confirm", "select", "input", "editor"]),
  question: v.string(),
  /** Empty where any text will do. */
  choices: v.array(v.string()),
  expiresAt: v.nullable(v.string()),
});
export type Dialog = v.InferOutput<typeof Dialog>;
