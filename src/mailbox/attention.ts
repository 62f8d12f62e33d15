import * as v from "valibot";
import type { Lane } from "./mail.ts";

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

/** `idle` and `boundary` may start a turn, `midrun` interrupts work, and `prompt` rides on a turn that a person began. */
export const Moment = v.picklist(["idle", "boundary", "midrun", "prompt"]);
export type Moment = v.InferOutput<typeof Moment>;

export function triggers(lane: Lane, moment: Moment, attention: Attention): boolean {
  if (lane !== "ambient") return lane !== "quiet";
  return moment === "prompt" || (moment !== "midrun" && attention === "open");
}

export function ridesAlong(lane: Lane, moment: Moment): boolean {
  return lane === "ambient" ? moment !== "midrun" : lane !== "quiet";
}
