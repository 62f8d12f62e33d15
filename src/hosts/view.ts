// Reads what all hosts have told a mesh of their seats.
import * as v from "valibot";
import { type MeshSeat, SeatSummary } from "../api/mesh-status.ts";
import { readBucket } from "../mesh/bucket.ts";
import type { Wire } from "../mesh/dial.ts";
import { unlessMissing } from "../mesh/stream-basics.ts";
import { bucketName } from "../mesh/subjects.ts";
import { describePlace, looksRebooted } from "./place.ts";
import { Beat, BEATS_UNTIL_AWAY, KEYS } from "./records.ts";
import { grantsShelves, hasShelves, isRefusal, Shelf } from "./shelf.ts";

export interface SiteView {
  beat: Beat;
  /** How long ago it was last heard from, by the broker's clock alone. */
  silentMs: number;
  seats: SeatSummary[];
}

const MISSED_BEATS = 4;
const Text = v.fallback(v.nullish(v.string(), null), null);
const Presence = v.object({
  card: v.object({
    id: v.string(),
    name: v.string(),
    role: Text,
    kind: Text,
    meta: v.fallback(v.object({ host: Text }), { host: null }),
  }),
  status: v.picklist(["idle", "working", "waiting"]),
  condition: v.fallback(v.optional(v.object({ code: v.string(), message: Text })), undefined),
  ts: v.number(),
});
const NEEDS_A_PERSON = ["approval", "input", "auth", "billing"];

/** Gives nothing if the mesh's rights forbid it. */
export async function readSites(wire: Wire): Promise<SiteView[] | undefined> {
  if (!grantsShelves(wire.mayPublish, wire.space)) return undefined;
  try {
    if (!(await hasShelves(wire))) return undefined;
    const shelf = new Shelf(wire, "hosts");
    const summaries = await shelf.list("seat.>", SeatSummary);
    const beats = await shelf.list("beat.*", Beat);
    // The broker tells its time only by stamping a write.
    await shelf.put(KEYS.now, 0);
    const { at: now } = await shelf.read(KEYS.now, v.unknown());
    const bySite = Map.groupBy(summaries, ([key]) => KEYS.beat(key.split(".")[1] ?? ""));
    return [...beats].map(([key, { value: beat, at }]) => ({
      beat,
      silentMs: Math.max(now - (beat.silentSince ?? at), 0),
      seats: (bySite.get(key) ?? []).map(([, { value }]) => value),
    }));
  } catch (error) {
    if (isRefusal(error)) return undefined;
    throw error;
  }
}

/** One row for each seat. What a seat has left behind, on a host that it moved from or before a reboot, is left out. */
export function seatsOf(sites: readonly SiteView[], now: number): MeshSeat[] {
  const isOutdated = (site: SiteView): boolean =>
    isAway(site) &&
    sites.some((other) => other.silentMs < site.silentMs && looksRebooted(site.beat.place, other.beat.place));
  const rows = sites
    .filter((site) => !isOutdated(site))
    .toSorted((a, b) => a.silentMs - b.silentMs)
    .flatMap((site) => site.seats.map((seat) => rowOf(seat, site, now)));
  const isLive = (seat: MeshSeat): boolean => !seat.isHostAway && !isAtRest(seat);
  return [...Map.groupBy(rows, ({ principal }) => principal).values()].flatMap((copies) => {
    const live = copies.filter(isLive);
    // Of the places that a seat has stopped in, the last is where it has spent most.
    const last = copies.toSorted(
      (a, b) => (b.costUsd ?? 0) - (a.costUsd ?? 0) || Number(isAtRest(a)) - Number(isAtRest(b)),
    );
    return live.length > 0 ? live : last.slice(0, 1);
  });
}

/** The agents that are online, which is all that the roster knows. */
export async function seatsOnRoster(wire: Wire): Promise<MeshSeat[]> {
  // A broker may leave a read from a bucket that it does not have unanswered.
  const roster = `KV_${bucketName(wire.space, "presence")}`;
  if (!wire.authenticated && !(await unlessMissing(wire.jsm.streams.info(roster)))) return [];
  return [...(await readBucket(wire, "presence")).values()].flatMap((value) => {
    const { success, output: row } = v.safeParse(Presence, value);
    if (!success || row.card.kind === "endpoint") return [];
    const { card, status: state, condition, ts } = row;
    return {
      name: card.name,
      principal: card.id,
      role: card.role,
      state,
      reason: condition ? (condition.message ?? condition.code) : null,
      needsPerson: NEEDS_A_PERSON.includes(condition?.code ?? ""),
      task: null,
      costUsd: null,
      host: card.meta.host,
      home: null,
      lastHeardAt: new Date(ts).toJSON(),
      isHostAway: false,
    };
  });
}

/** Where no lease prevents it, two hosts can run seats of one name. */
export function nameClashes(seats: readonly MeshSeat[]): string[] {
  const running = seats.filter((seat) => !isAtRest(seat) && !seat.isHostAway);
  return [...Map.groupBy(running, ({ name }) => name.toLowerCase()).values()].flatMap((namesakes) =>
    new Set(namesakes.map(({ principal }) => principal)).size > 1
      ? `Several seats are named "${namesakes[0]?.name}", on ${namesakes.map(({ host }) => host ?? "an unknown host").join(" and ")}. Rename or retire all but one.`
      : [],
  );
}

function rowOf(seat: SeatSummary, site: SiteView, now: number): MeshSeat {
  const { place, hasLeft } = site.beat;
  const isHostAway = isAway(site);
  const where = { host: place.host, home: place.home, lastHeardAt: new Date(now - site.silentMs).toJSON(), isHostAway };
  if (!isHostAway || isAtRest(seat)) return { ...seat, ...where };
  const reason = `Its host ${describePlace(place)} ${hasLeft ? "has shut its supervisor down" : "is silent"}.`;
  return { ...seat, ...where, reason, needsPerson: true };
}

function isAway({ beat, silentMs }: SiteView): boolean {
  return beat.hasLeft === true || silentMs > (beat.awayMs / BEATS_UNTIL_AWAY) * MISSED_BEATS;
}

function isAtRest({ state }: Pick<MeshSeat, "state">): boolean {
  return state === "stopped" || state === "retired";
}
