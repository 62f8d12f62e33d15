import type { Profile } from "../config/profile.ts";
import type { Presence } from "../mesh/presence.ts";
import type { Preferences } from "./inbox.ts";
import { modeOf } from "./intake.ts";

/** What the agent has said of itself with `cotal_status`. Its status holds until the real one changes. */
export type Declared = Partial<Pick<Presence, "status" | "activity">>;

export interface SelfReport {
  activity: Pick<Presence, "status" | "condition">;
  declared: Declared;
  meta?: Presence["meta"];
}

export function presenceOf(
  { activity, declared, meta }: SelfReport,
  profile: Profile,
  preferences: Preferences,
): Presence {
  const special = [...profile.quiet, ...profile.muted, ...preferences.modes.map(([channel]) => channel)];
  const modes = special
    .map((channel) => [channel, modeOf(channel, profile, preferences)])
    .filter(([, mode]) => mode !== "normal");
  const { status, condition } = activity;
  const channelModes = modes.length > 0 ? Object.fromEntries(modes) : undefined;
  return { status, condition, ...declared, attention: preferences.attention, channelModes, meta };
}
