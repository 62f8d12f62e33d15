import type { Profile } from "../config/profile.ts";
import type { Presence } from "../mesh/presence.ts";
import { idForModel, label } from "./batch.ts";
import type { Preferences } from "./inbox.ts";
import { modeOf, type Recipient } from "./intake.ts";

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

const MAX_NAMED = 10;

/** A line for the model on who has had no answer, if anyone. `answered` holds the keys in flight that have had one. */
export function whoWaits({ inbox, inFlight }: Recipient, answered: ReadonlySet<string>): string | undefined {
  const beingRead = inbox.where(({ key, lane }) => lane === "direct" && inFlight.has(key) && !answered.has(key));
  const read = [...inbox.contacts.values()].flatMap(({ name, open }) =>
    open && inbox.finished.get(open.replyTo) ? { from: { name }, id: open.replyTo } : [],
  );
  const names = [...read, ...beingRead]
    .slice(-MAX_NAMED)
    .map(({ from, id }) => `${label(from.name)} (id ${idForModel(id)})`);
  return names.length > 0 ? `Cotal mail not yet answered at this point: ${names.join(", ")}.` : undefined;
}
