import * as v from "valibot";

const List = v.optional(v.array(v.string()));

/** What one source says about how a peer presents itself, and which channels it may use. */
export const ProfileLayer = v.object({
  /** An empty one is none, whatever weaker layers say. */
  role: v.optional(v.string()),
  kind: v.optional(v.picklist(["agent", "endpoint"])),
  description: v.optional(v.string()),
  tags: List,
  subscribe: List,
  allowSubscribe: List,
  allowPublish: List,
  quiet: List,
  muted: List,
  /** What Cotal's manager would let the agent ask of it. */
  capabilities: List,
});
export type ProfileLayer = v.InferOutput<typeof ProfileLayer>;

export const THINKING_LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"] as const;

/** A persona file as it was last read. */
export const Persona = v.object({
  ...ProfileLayer.entries,
  name: v.string(),
  model: v.optional(v.string()),
  tools: List,
  disallowedTools: List,
  thinking: v.optional(v.picklist(THINKING_LEVELS)),
  /** Keys of the file that are not applied, and may have been meant as limits. */
  ignored: List,
  path: v.string(),
  body: v.string(),
});
export type Persona = v.InferOutput<typeof Persona>;
