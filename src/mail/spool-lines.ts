import * as v from "valibot";
import { ParkCause } from "../api/set-aside.ts";
import { TaskPart } from "../api/task-record.ts";
import type { Change } from "./inbox.ts";
import { Attention, ChannelMode } from "./mail.ts";

const Keys = v.array(v.string());
const Maybe = v.optional(v.string());
const Flag = v.optional(v.boolean());
const sender = { id: v.string(), name: v.string(), role: Maybe };
const Lease = v.object({ source: v.picklist(["inbox", "role", "backstop"]), handle: v.string(), created: v.string() });

// Loose, so that rewriting a spool keeps a field that a later release has added.
const Mail = v.looseObject({
  id: v.string(),
  ts: v.number(),
  from: v.object(sender),
  route: v.variant("kind", [
    v.object({ kind: v.literal("channel"), channel: v.string() }),
    v.object({ kind: v.literal("dm"), to: v.string() }),
    v.object({ kind: v.literal("anycast"), role: v.string() }),
  ]),
  text: v.string(),
  replyTo: Maybe,
  contextId: Maybe,
  chain: v.optional(v.number()),
  task: v.optional(TaskPart),
  key: v.string(),
  taskId: Maybe,
  isNote: Flag,
  lane: v.picklist(["direct", "mention", "ambient", "quiet"]),
  receivedAt: v.number(),
  lease: v.optional(Lease),
  historical: Flag,
  fromOperator: Flag,
  file: Maybe,
  withheld: Flag,
});

export const Preferences = v.object({
  attention: Attention,
  modes: v.array(v.tuple([v.string(), ChannelMode])),
  joined: v.array(v.string()),
  left: v.array(v.string()),
});

const SetAside = v.object({
  mail: Mail,
  outcome: v.picklist(["parked", "looping"]),
  reason: v.string(),
  cause: v.optional(ParkCause),
  at: v.number(),
  file: Maybe,
  owesNotice: v.boolean(),
});

/** Every line of a spool but the one that gives its version. */
export const SpoolLine: v.GenericSchema<unknown, Change> = v.variant("type", [
  v.object({ type: v.literal("hold"), mail: Mail }),
  v.object({ type: v.literal("finish"), keys: Keys, shown: v.boolean(), leases: v.optional(v.array(Lease)) }),
  v.object({ type: v.literal("forget"), keys: Keys }),
  v.object({ type: v.literal("setAside"), entry: SetAside }),
  v.object({ type: v.literal("overflow"), count: v.number() }),
  v.object({
    type: v.literal("cursor"),
    channel: v.string(),
    cursor: v.optional(v.object({ created: v.string(), seq: v.number() })),
  }),
  v.object({
    type: v.literal("contact"),
    contact: v.looseObject({ ...sender, open: v.optional(v.object({ replyTo: v.string(), contextId: Maybe })) }),
  }),
  v.object({ type: v.literal("preferences"), preferences: Preferences }),
]);
