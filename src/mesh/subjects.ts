import { type Identity, principalOf } from "../api/identity.ts";

export type Route =
  { kind: "channel"; channel: string } | { kind: "dm"; to: string } | { kind: "anycast"; role: string };

export interface Space {
  /** As the user wrote it, for envelopes. */
  name: string;
  /** As it appears in subjects, streams and buckets. */
  token: string;
  prefix: string;
}

export type StreamKind = "CHAT" | "DM" | "TASK" | "INBOX" | "DLV";
export type BucketKind = "presence" | "channels";

export function spaceNamed(name: string): Space {
  const token = name.trim().replace(/[^\w-]/g, "_") || "_";
  return { name, token, prefix: `cotal.${token}` };
}

export function streamName(space: Space, kind: StreamKind): string {
  return `${kind}_${space.token}`;
}

export function bucketName(space: Space, kind: BucketKind): string {
  return `cotal_${kind}_${space.token}`;
}

export function consumerName(kind: "dm" | "dlv" | "chathist", { owner, actor, lifecycleUid }: Identity): string {
  return `${kind}_${owner}-${actor}-${lifecycleUid}`;
}

export function channelFilter(space: Space, channel: string): string {
  return `${space.prefix}.chat.*.*.${channel}`;
}

export function subjectFor({ prefix }: Space, sender: Identity, route: Route): string {
  const from = principalOf(sender);
  switch (route.kind) {
    case "channel":
      return `${prefix}.chat.${from}.${route.channel}`;
    case "dm":
      return `${prefix}.inst.${route.to}.${from}`;
    case "anycast":
      return `${prefix}.svc.${route.role}.${from}`;
  }
}

export function parseSubject(subject: string): { sender: string; route: Route } | undefined {
  const [root, , kind, ...rest] = subject.split(".");
  const span = (from: number, to?: number): string => rest.slice(from, to).join(".");
  if (root !== "cotal") return undefined;
  if (kind === "chat" && rest.length >= 3) return { sender: span(0, 2), route: { kind: "channel", channel: span(2) } };
  if (kind === "inst" && rest.length === 4) return { sender: span(2), route: { kind: "dm", to: span(0, 2) } };
  if (kind === "svc" && rest.length === 3) return { sender: span(1), route: { kind: "anycast", role: span(0, 1) } };
  return undefined;
}

export function isPrincipal(text: string): boolean {
  return /^(?:local|u_[a-z2-7]{26})\.\w+$/.test(text);
}

/** The kind of the one part that a message on an event channel has. */
export const FRAME_KIND = "ag-ui.frame";

/** Where an agent tells Cotal's views what it is doing. */
export function eventChannel({ owner, actor }: Pick<Identity, "owner" | "actor">): string {
  return `events.${owner}.${actor}`;
}
