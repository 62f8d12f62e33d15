import { oneLine } from "./style.ts";

const NAMES_SHOWN = 30;

/** A name that seats of several teams have stands once, with their number. */
export function nameList(seats: readonly { name: string }[]): string {
  const groups = [...Map.groupBy(seats, ({ name }) => name)];
  const shown = groups
    .slice(0, NAMES_SHOWN)
    .map(([name, { length }]) => oneLine(name) + (length > 1 ? ` (${length} seats)` : ""));
  const more = groups.slice(NAMES_SHOWN).reduce((sum, [, { length }]) => sum + length, 0);
  return shown.join(", ") + (more > 0 ? ` and ${more} more` : "");
}
