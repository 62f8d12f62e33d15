import type { Identity } from "./identity.ts";

/** The kind of the one part that a message on an event channel has. */
export const FRAME_KIND = "ag-ui.frame";

/** Where an agent tells Cotal's views what it is doing. */
export function eventChannel({ owner, actor }: Pick<Identity, "owner" | "actor">): string {
  return `events.${owner}.${actor}`;
}
