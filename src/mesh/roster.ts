import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { readBucket } from "./bucket.ts";
import type { Wire } from "./dial.ts";
import type { Sender } from "./envelope.ts";
import { isPrincipal } from "./subjects.ts";
import { PRESENCE_TTL_MS } from "./topology.ts";

const Row = v.object({
  card: v.object({ id: v.string(), name: v.pipe(v.string(), v.trim(), v.nonEmpty()), role: v.optional(v.string()) }),
  status: v.picklist(["idle", "waiting", "working", "offline"]),
  ts: v.pipe(v.number(), v.finite()),
  activity: v.optional(v.string()),
  channels: v.fallback(v.optional(v.array(v.string())), undefined),
  channelModes: v.fallback(v.optional(v.record(v.string(), v.string())), undefined),
  attention: v.optional(v.string()),
  condition: v.optional(v.object({ code: v.string() })),
});
export type RosterRow = v.InferOutput<typeof Row>;

export async function readRoster(wire: Wire): Promise<RosterRow[]> {
  return [...(await readBucket(wire, "presence"))].flatMap(([key, value]) => {
    const { success, output: row } = v.safeParse(Row, value);
    if (!success || row.card.id !== key || !isPrincipal(key)) return [];
    return Date.now() - row.ts > PRESENCE_TTL_MS ? { ...row, status: "offline" as const } : row;
  });
}

/** An id wins, then one live peer of that name, then one that is offline or known from earlier mail. */
export function resolvePeer(
  target: string,
  roster: readonly RosterRow[],
  contacts: readonly Sender[],
): Sender | undefined {
  const wanted = target.trim();
  const live = roster.filter((row) => row.status !== "offline").map((row) => row.card);
  const known = [...new Map([...contacts, ...roster.map((row) => row.card)].map((peer) => [peer.id, peer])).values()];
  const named = (peers: Sender[]): Sender[] => peers.filter((peer) => peer.name.toLowerCase() === wanted.toLowerCase());
  const matches =
    [known.filter((peer) => peer.id === wanted), named(live), named(known)].find((found) => found.length > 0) ?? [];
  if (matches.length <= 1) return matches[0];
  throw new Failure(
    "ambiguous_name",
    `Several peers are named "${wanted}". Use one of these ids: ${matches.map((peer) => peer.id).join(", ")}.`,
  );
}
