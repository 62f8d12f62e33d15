// Taking and releasing the records that say where a seat runs.
import { randomUUID } from "node:crypto";
import { principalOf } from "../api/identity.ts";
import type { Settings } from "../api/seat-record.ts";
import type { Wire } from "../mesh/dial.ts";
import { isSamePlace } from "./place.ts";
import { KEYS, type Place, SeatLease } from "./records.ts";
import { grantsShelves, hasShelves, isRefusal, Shelf } from "./shelf.ts";
import type { Shelves, Site } from "./site.ts";

export type Taken = { life: string } | { holder: SeatLease; beat: number };

/** An identity that we minted goes by one name for ever. One that was given could be given under another name too. */
export function leaseKeys({ spec, identity, ownsInbox }: Settings): string[] {
  return [KEYS.name(spec.name), ...(ownsInbox ? [] : [KEYS.identity(principalOf(identity), identity.lifecycleUid)])];
}

/** It writes even a lease that is ours, so that a claimant who has just read it fails. */
export async function takeLease(site: Site, shelves: Shelves, key: string, settings: Settings): Promise<Taken> {
  const seat = { id: principalOf(settings.identity), name: settings.spec.name };
  for (;;) {
    const { value: last, revision } = await shelves.hosts.read(key, SeatLease);
    if (last?.state === "held" && !isSamePlace(last.place, site.place)) {
      const { leftMs, revision: beat } = await site.untilAway(shelves, last.site);
      if (leftMs > 0) return { holder: last, beat };
    }
    const life = last?.seat.id === seat.id && last.state !== "retired" ? last.life : randomUUID();
    const lease: SeatLease = { seat, place: site.place, site: site.key, run: site.run, state: "held", life };
    if (await shelves.hosts.swap(key, lease, revision)) return { life };
  }
}

/** Leaves alone a lease that is another place's or another seat's. `isDue` is asked once the lease has been read. */
export async function releaseLease(
  site: Site,
  { hosts }: Shelves,
  settings: Settings,
  state: "released" | "retired",
  isDue: (lease: SeatLease) => boolean,
): Promise<void> {
  for (const key of leaseKeys(settings)) {
    const { value: lease, revision } = await hosts.read(key, SeatLease);
    if (lease?.seat.id !== principalOf(settings.identity) || !isSamePlace(lease.place, site.place)) continue;
    if (lease.state !== state && lease.state !== "retired" && isDue(lease))
      await hosts.swap(key, { ...lease, state }, revision);
  }
}

/** The lease on a name, for a reader that has no site. A mesh that has no buckets of ours, or hides them, gives none. */
export async function leaseOnName(wire: Wire, name: string): Promise<SeatLease | undefined> {
  try {
    if (!grantsShelves(wire.mayPublish, wire.space) || !(await hasShelves(wire))) return undefined;
    return (await new Shelf(wire, "hosts").read(KEYS.name(name), SeatLease)).value;
  } catch (error) {
    if (isRefusal(error)) return undefined;
    throw error;
  }
}

/** Where a seat of this home has last run, if that was somewhere else. */
export async function elsewhere(wire: Wire, settings: Settings, here: Place): Promise<Place | undefined> {
  const lease = await leaseOnName(wire, settings.spec.name);
  const isOurs = lease?.seat.id === principalOf(settings.identity) && lease.state !== "retired";
  return isOurs && !isSamePlace(lease.place, here) ? lease.place : undefined;
}
