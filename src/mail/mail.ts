import * as v from "valibot";
import type { ParkCause } from "../api/set-aside.ts";
import type { Message, Sender } from "../mesh/envelope.ts";
import type { Lease } from "../mesh/lease.ts";
import type { Route } from "../mesh/subjects.ts";

/** DMs and role requests are `direct`. Posts are a `mention`, `ambient` chatter, or `quiet` and shown only on request. */
export type Lane = "direct" | "mention" | "ambient" | "quiet";

export interface Mail extends Omit<Message, "mentions"> {
  /** What tells it from other mail: its id, unless that is empty or very long. */
  key: string;
  /** The id of its task, where that is not its key. */
  taskId?: string;
  /** It is from the daemon, about a task. */
  isNote?: boolean;
  lane: Lane;
  receivedAt: number;
  lease?: Lease;
  historical?: boolean;
  /** Its sender has the principal of the person who runs the seat. A name proves nothing. */
  fromOperator?: boolean;
  /** Where the whole text is, when `text` is a preview or has been withheld. */
  file?: string;
  withheld?: boolean;
  /** The text of our own that it replies to. It is looked up for a batch, and is never stored. */
  about?: string;
}

export interface SetAside {
  mail: Mail;
  outcome: "parked" | "looping";
  reason: string;
  cause?: ParkCause;
  at: number;
  /** Where a person can read it. */
  file?: string;
  /** Its sender has yet to be told. */
  owesNotice: boolean;
}

export interface Batch {
  id: string;
  keys: string[];
  text: string;
}

/** What a session says of itself when it opens. */
export interface SessionState {
  inFlight: string[];
  /** The keys of the latest mail that it has read. An older Pi that is still running sends this name. */
  committed: string[];
}

export interface Contact extends Sender {
  /** Their latest message, until it has been answered. */
  open?: Thread;
}

export interface Thread {
  replyTo: string;
  contextId?: string;
}

export function asksForOutcome({ route, task }: Pick<Message, "route" | "task">): boolean {
  return route.kind === "anycast" || (route.kind === "dm" && task?.expectReply === true);
}

export function routeLabel(route: Route): string {
  return route.kind === "dm" ? "DM" : route.kind === "anycast" ? `@${route.role}` : `#${route.channel}`;
}

export const Attention = v.picklist(["open", "dnd", "focus"]);
export type Attention = v.InferOutput<typeof Attention>;

export const ChannelMode = v.picklist(["normal", "quiet", "muted"]);
export type ChannelMode = v.InferOutput<typeof ChannelMode>;

export interface Post {
  mentioned: boolean;
  historical: boolean;
}

/**
 * Where a channel post goes. Under `focus` posts are kept for `cotal_inbox` instead of being dropped and recalled
 * from history, which would miss channels that have no replay. A `hint` is kept so too, and wakes without its text.
 */
export function laneForPost(
  { mentioned, historical }: Post,
  attention: Attention,
  mode: ChannelMode,
): Lane | "hint" | "drop" {
  if (mode === "muted") return "drop";
  if (historical) return "quiet";
  if (mode === "quiet") return mentioned ? "mention" : "quiet";
  if (attention === "focus") return mentioned ? "hint" : "quiet";
  return mentioned ? "mention" : "ambient";
}

/** `idle` and `boundary` may start a turn, `midrun` interrupts work, and `prompt` joins a turn that a person began. */
export const TurnMoment = v.picklist(["idle", "boundary", "midrun", "prompt"]);
export type TurnMoment = v.InferOutput<typeof TurnMoment>;

export function triggers(lane: Lane, moment: TurnMoment, attention: Attention): boolean {
  if (lane !== "ambient") return lane !== "quiet";
  return moment === "prompt" || (moment !== "midrun" && attention === "open");
}

export function joinsBatch(lane: Lane, moment: TurnMoment): boolean {
  return lane === "ambient" ? moment !== "midrun" : lane !== "quiet";
}
