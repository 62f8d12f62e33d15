import { oneLine } from "./style.ts";

const NAMES_SHOWN = 30;

export function nameList(seats: readonly { name: string }[]): string {
  const shown = seats.slice(0, NAMES_SHOWN).map(({ name }) => oneLine(name));
  return shown.join(", ") + (seats.length > NAMES_SHOWN ? ` and ${seats.length - NAMES_SHOWN} more` : "");
}
