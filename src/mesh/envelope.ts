import type { MsgHdrs } from "@nats-io/nats-core";
import * as v from "valibot";
import { isConcrete } from "../api/grammar.ts";
import { TaskPart } from "../api/task-record.ts";
import { FRAME_KIND, isPrincipal, parseSubject, type Route, type Space } from "./subjects.ts";

export interface Sender {
  id: string;
  name: string;
  role?: string;
}

export interface Message {
  id: string;
  ts: number;
  from: Sender;
  route: Route;
  text: string;
  mentions: string[];
  replyTo?: string;
  contextId?: string;
  /** Its place in a run of messages that each answer the last, if its sender counts that. */
  chain?: number;
  task?: TaskPart;
}

export type Draft = Pick<Message, "route" | "text" | "replyTo" | "contextId" | "chain" | "task"> & {
  mentions?: string[];
};

export type Rejection =
  | "malformed-subject"
  | "malformed-json"
  | "malformed-frame"
  | "sender-mismatch"
  | "bad-owner"
  | "bad-envelope"
  | "stored-origin"
  /** No fault, but no mail either: it tells a viewer what an agent is doing. */
  | "event-frame";

export interface RawMessage {
  subject: string;
  data: Uint8Array;
  headers?: MsgHdrs;
}

// A field that the wire gives no rejection rule for counts as absent when it is malformed.
const Label = v.fallback(v.optional(v.pipe(v.string(), v.maxLength(512))), undefined);
const Envelope = v.object({
  id: v.string(),
  ts: v.fallback(v.pipe(v.number(), v.finite()), () => Date.now()),
  from: v.fallback(v.optional(v.object({ id: v.string(), name: Label, role: Label })), undefined),
  channel: v.fallback(v.optional(v.string()), undefined),
  parts: v.fallback(v.array(v.unknown()), []),
  mentions: v.fallback(v.array(v.unknown()), []),
  replyTo: Label,
  contextId: Label,
});
const Frame = v.strictObject({
  version: v.literal(1),
  channel: v.pipe(v.string(), v.check(isConcrete)),
  msg: Envelope,
});
const Part = v.variant("kind", [
  v.object({ kind: v.literal("text"), text: v.string() }),
  v.object({ kind: v.literal("data"), data: v.unknown() }),
  v.object({
    kind: v.literal("artifact"),
    name: v.string(),
    mediaType: v.string(),
    digest: v.string(),
    size: v.number(),
  }),
]);

const AnyPart = v.object({ kind: v.pipe(v.string(), v.regex(/^[\w.-]{1,80}$/)) });
const MAX_NAMED_KINDS = 5;

const TASK_KIND = "cotal-pi.task";
const TaskExtension = v.object({ kind: v.literal(TASK_KIND), ...TaskPart.entries });

/** A header, so that the envelope stays just what any Cotal peer would write. */
export const CHAIN_HEADER = "Cotal-Pi-Chain";
/** Every role request is a task, so it needs no part. This only says that its sender understands outcomes. */
export const OUTCOMES_HEADER = "Cotal-Pi-Outcomes";
const STORED_ORIGIN = /^nats-(?:stream|subject|sequence|time-stamp)$/i;
const utf8 = new TextDecoder("utf-8", { fatal: true });

export function encodeMessage(
  space: Space,
  id: string,
  from: Sender,
  { route, text, mentions = [], replyTo, contextId, task }: Draft,
): Uint8Array {
  const target =
    route.kind === "channel"
      ? { channel: route.channel }
      : route.kind === "dm"
        ? { to: route.to }
        : { toService: route.role };
  const names = [...new Set(mentions.map((name) => name.trim().toLowerCase()))];
  const envelope = {
    id,
    ts: Date.now(),
    space: space.name,
    from,
    ...target,
    parts: [{ kind: "text", text }, ...(task && route.kind === "dm" ? [{ kind: TASK_KIND, ...task }] : [])],
    // An empty id names no message.
    replyTo: replyTo || undefined,
    contextId,
  };
  return Buffer.from(JSON.stringify(names.length > 0 ? { ...envelope, mentions: names } : envelope));
}

/** The subject decides sender, kind and route, because the broker vouches for the subject and not for the body. */
export function decodeMessage(raw: RawMessage): Message | Rejection {
  if (raw.headers?.keys().some((key) => STORED_ORIGIN.test(key))) return "stored-origin";
  const subject = parseSubject(raw.subject);
  if (!subject) return "malformed-subject";
  const message = decodeBody(raw, Envelope, "bad-envelope", (envelope) =>
    envelope.from?.id === subject.sender ? toMessage(envelope, subject.route) : "sender-mismatch",
  );
  if (typeof message !== "string" && message.route.kind === "anycast" && raw.headers?.has(OUTCOMES_HEADER))
    message.task = { expectReply: true };
  const chain = raw.headers?.get(CHAIN_HEADER) ?? "";
  return typeof message !== "string" && /^[1-9]\d{0,8}$/.test(chain) ? { ...message, chain: Number(chain) } : message;
}

/** The delivery daemon's copy of a channel post. */
export function decodeFrame(raw: RawMessage): Message | Rejection {
  if (raw.headers?.get("Cotal-Delivery-Frame") !== "1") return "malformed-frame";
  return decodeBody(raw, Frame, "malformed-frame", ({ channel, msg }) =>
    msg.channel === channel ? toMessage(msg, { kind: "channel", channel }) : "malformed-frame",
  );
}

function decodeBody<T>(
  raw: RawMessage,
  schema: v.GenericSchema<unknown, T>,
  misfit: Rejection,
  accept: (body: T) => Message | Rejection,
): Message | Rejection {
  try {
    const body = v.safeParse(schema, JSON.parse(utf8.decode(raw.data)));
    return body.success ? accept(body.output) : misfit;
  } catch {
    // Also data nested too deeply to be written out again.
    return "malformed-json";
  }
}

function toMessage(
  { id, ts, from, parts, mentions, replyTo, contextId }: v.InferOutput<typeof Envelope>,
  route: Route,
): Message | Rejection {
  if (!from) return "sender-mismatch";
  if (!isPrincipal(from.id)) return "bad-owner";
  const texts = parts.flatMap(partText);
  const unknown = texts.some((text) => text.trim()) ? [] : unknownKinds(parts);
  if (route.kind === "channel" && unknown.includes(FRAME_KIND)) return "event-frame";
  const extension = parts.find((part) => v.is(TaskExtension, part));
  return {
    id,
    ts,
    from: { id: from.id, name: from.name?.trim() || from.id, role: from.role },
    route,
    text:
      unknown.length > 0
        ? `(no text, only parts that cannot be shown: ${unknown.slice(0, MAX_NAMED_KINDS).join(", ")})`
        : texts.join("\n"),
    mentions: mentions.filter((name) => typeof name === "string"),
    replyTo,
    contextId,
    ...(extension ? { task: v.parse(TaskPart, extension) } : {}),
  };
}

function unknownKinds(parts: unknown[]): string[] {
  const unknown = parts.filter((part) => !v.is(Part, part) && !v.is(TaskExtension, part));
  return [...new Set(unknown.map((part) => (v.is(AnyPart, part) ? part.kind : "unnamed")))];
}

function partText(part: unknown): string[] {
  if (!v.is(Part, part)) return [];
  if (part.kind === "text") return [part.text];
  if (part.kind === "data") return [JSON.stringify(part.data) ?? "null"];
  return [`(artifact ${part.name}, ${part.mediaType}, ${part.size} bytes, ${part.digest})`];
}
