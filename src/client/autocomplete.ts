import type { Context } from "./daemon-client.ts";
import { storedStatus } from "./stored-seats.ts";

/** From the records, because a Tab must not start a daemon. */
export async function autocomplete({ home }: Context): Promise<{ seats: string[] }> {
  return { seats: [...new Set(storedStatus(home).seats.map(({ name }) => name))] };
}
