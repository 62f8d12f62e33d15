import { listFolder } from "../base/files.ts";
import { markFor, SEAT_MARKER } from "../pi/process-tree.ts";
import { seatPaths } from "../seat/store.ts";
import type { Context } from "./context.ts";

/** The id of the seat whose agent is running this command, if one is. */
export function ownSeat({ home, env }: Context): string | undefined {
  const mark = env[SEAT_MARKER];
  return mark ? listFolder(home.seats).find((id) => markFor(seatPaths(home, id).folder) === mark) : undefined;
}
