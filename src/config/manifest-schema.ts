import * as v from "valibot";
import { Channel, listOf, Name, Role, Text } from "../api/grammar.ts";

const MAX_AGENTS = 2000;

const oneOf = <const T extends string[]>(...words: T): v.PicklistSchema<T, string> =>
  v.picklist(words, `must be ${words.join(" or ")}`);
const Lowered = v.pipe(Text, v.toLowerCase());
const Flag = v.pipe(
  Lowered,
  oneOf("true", "false"),
  v.transform((word) => word === "true"),
);
const upTo = (length: number): v.GenericSchema<unknown, string> =>
  v.pipe(v.string("must be text"), v.trim(), v.maxLength(length, `must have at most ${length} characters`));

/** As in Cotal, a key that is not known is an error. */
function closed<const T extends v.ObjectEntries>(
  entries: T,
): v.StrictObjectSchema<T, v.ErrorMessage<v.StrictObjectIssue>> {
  return v.strictObject(entries, ({ expected }) => {
    if (expected === "never") return `is not a key here. They are: ${Object.keys(entries).join(", ")}`;
    return expected === "Object" ? "must be `key: value` pairs" : "is missing";
  });
}

const mapOf = <T>(
  key: v.GenericSchema<string, string>,
  value: v.GenericSchema<unknown, T>,
): v.GenericSchema<unknown, Record<string, T>> =>
  v.pipe(
    v.unknown(),
    v.check((given) => !Array.isArray(given), "must be `name: settings` pairs, not a list"),
    v.record(key, value, "must be `name: settings` pairs"),
  );

const REPLAY = {
  replay: v.optional(Flag),
  replayWindow: v.optional(v.pipe(Text, v.regex(/^\d+[smhd]$/, "must be a number and a unit, such as 30m, 12h or 7d"))),
  deliveryClass: v.optional(oneOf("durable", "live")),
};
const AgentNames = v.optional(listOf(Name));
const Permissions = v.optional(oneOf("reject", "include"));

const ChannelEntry = closed({
  description: v.optional(upTo(200)),
  instructions: v.optional(upTo(2000)),
  ...REPLAY,
  subscribe: AgentNames,
  allowSubscribe: AgentNames,
  allowPublish: AgentNames,
});

const AgentEntry = closed({
  persona: v.optional(Text),
  agent: v.optional(Text),
  role: v.optional(Role),
  description: v.optional(Text),
  model: v.optional(Text),
  variant: v.optional(Text),
  launchOptions: v.optional(v.unknown()),
  instructions: v.optional(Text),
  prompt: v.optional(Text),
  cwd: v.optional(Text),
  events: v.optional(Flag),
  capabilities: v.optional(
    v.pipe(
      listOf(Text),
      v.check((names) => !names.includes("admin"), "a manifest cannot grant admin"),
    ),
  ),
  personaPermissions: Permissions,
  continuity: v.optional(oneOf("none", "exact")),
});
export type AgentEntry = v.InferOutput<typeof AgentEntry>;

const Agent = v.pipe(
  v.unknown(),
  v.transform((given) => (typeof given === "string" ? { persona: given } : (given ?? {}))),
  AgentEntry,
);

/** Cotal's `cotal.yaml`. */
export const Manifest = closed({
  apiVersion: oneOf("cotal/v1"),
  kind: oneOf("Mesh"),
  space: Text,
  broker: v.optional(
    closed({
      servers: v.optional(listOf(Text)),
      host: v.optional(Text),
      auth: v.optional(v.pipe(Lowered, oneOf("true", "static", "false", "user"))),
      idp: v.optional(Text),
    }),
    {},
  ),
  runtime: v.optional(Text),
  agent: v.optional(Text),
  personaPermissions: Permissions,
  defaults: v.optional(closed(REPLAY)),
  channels: mapOf(Channel, v.nullish(ChannelEntry, {})),
  agents: v.optional(
    v.pipe(
      mapOf(Name, Agent),
      v.check((agents) => Object.keys(agents).length <= MAX_AGENTS, `must have at most ${MAX_AGENTS} entries`),
    ),
    {},
  ),
});
export type Manifest = v.InferOutput<typeof Manifest>;
