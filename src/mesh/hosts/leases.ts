// Taking and releasing the records that say where a seat runs.
import { randomUUID } from "node:crypto";
import { Failure, type Problem } from "../../api/errors.ts";
import { principalOf } from "../../api/identity.ts";
import type { Settings } from "../../api/seat-record.ts";
import { describe, type Warn } from "../../base/errors.ts";
import { pause, within } from "../../base/time.ts";
import type { Wire } from "../dial.ts";
import { readRoster } from "../presence.ts";
import { Bucket, grantsHostBuckets, hasHostBuckets, isRefusal } from "./buckets.ts";
import type { HostBuckets, MeshHost } from "./host.ts";
import { describePlace, isSamePlace, KEYS, LeaseRecord, type Place } from "./records.ts";

export type Taken = { life: string } | { holder: LeaseRecord; beat: number };

/** An identity that we minted goes by one name for ever. One that was given could be given under another name too. */
export function leaseKeys({ spec, identity, ownsInbox }: Settings): string[] {
  return [KEYS.name(spec.name), ...(ownsInbox ? [] : [KEYS.identity(principalOf(identity), identity.lifecycleUid)])];
}

/** It rewrites even a lease that is ours, so that the compare-and-set of a host that has just read it fails. */
export async function takeLease(host: MeshHost, buckets: HostBuckets, key: string, settings: Settings): Promise<Taken> {
  const seat = { id: principalOf(settings.identity), name: settings.spec.name };
  for (;;) {
    const { value: last, revision } = await buckets.hosts.read(key, LeaseRecord);
    if (last?.state === "held" && !isSamePlace(last.place, host.place)) {
      const { leftMs, revision: beat } = await host.untilAway(buckets, last.site);
      if (leftMs > 0) return { holder: last, beat };
    }
    const life = last?.seat.id === seat.id && last.state !== "retired" ? last.life : randomUUID();
    const lease: LeaseRecord = { seat, place: host.place, site: host.key, run: host.run, state: "held", life };
    if (await buckets.hosts.swap(key, lease, revision)) return { life };
  }
}

/** Leaves alone a lease that is another place's or another seat's. `isDue` is asked once the lease has been read. */
export async function releaseLease(
  host: MeshHost,
  { hosts }: HostBuckets,
  settings: Settings,
  state: "released" | "retired",
  isDue: (lease: LeaseRecord) => boolean,
): Promise<void> {
  for (const key of leaseKeys(settings)) {
    const { value: lease, revision } = await hosts.read(key, LeaseRecord);
    if (lease?.seat.id !== principalOf(settings.identity) || !isSamePlace(lease.place, host.place)) continue;
    if (lease.state !== state && lease.state !== "retired" && isDue(lease))
      await hosts.swap(key, { ...lease, state }, revision);
  }
}

/** The lease on a name, for a reader that has no host. A mesh that has no buckets of ours, or hides them, gives none. */
export async function leaseOnName(wire: Wire, name: string): Promise<LeaseRecord | undefined> {
  try {
    if (!grantsHostBuckets(wire.mayPublish, wire.space) || !(await hasHostBuckets(wire))) return undefined;
    return (await new Bucket(wire, "hosts").read(KEYS.name(name), LeaseRecord)).value;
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

/** `isProved` says that the holder has been heard from since we first asked. */
export type Rival = Problem & { isProved: boolean };

const RELEASE_MS = 1500;
// The seats of a local mesh take their leases only once our buckets exist, and so need a head start.
const HEAD_START_MS = 2000;

/**
 * One seat's lease on its name and identity, from its start to its stop. It keeps trying while another seat holds them.
 */
export class NameLease {
  readonly host: MeshHost;
  /** Set once the lease has been ours. */
  life: string | undefined;
  rival: Rival | undefined;
  /** The last time at which the lease was known to be ours. */
  confirmedAt = -Infinity;
  readonly #settings: Settings;
  readonly #onChange: () => void;
  readonly #warn: Warn;
  readonly #unlisten: () => void;
  #epoch = -1;
  #wasConfirmed = false;
  #firstBeat: number | undefined;
  #asking: Promise<void> | undefined;
  #looked = Promise.withResolvers<void>();
  #isEnded = false;

  constructor(host: MeshHost, settings: Settings, onChange: () => void, warn: Warn) {
    this.host = host;
    this.#settings = settings;
    this.#onChange = onChange;
    this.#warn = warn;
    this.#unlisten = host.listen(() => this.#look());
    queueMicrotask(() => this.#look());
  }

  /** Whether nobody else can have the lease now. */
  get isConfirmed(): boolean {
    return this.#epoch === this.host.epoch && this.host.isSure;
  }

  /** Resolves once `isDone` holds, or the mesh cannot say, or this has ended. */
  async until(isDone: () => unknown, signal?: AbortSignal): Promise<void> {
    const isOver = (): boolean => this.#isEnded || this.host.isOffline || this.host.denial !== undefined;
    while (!isDone() && !isOver() && !signal?.aborted) await this.#looked.promise;
  }

  /** Throws unless the seat may read its mail. A mesh that refuses us will tell the seat's own dial why. */
  async requireLease(): Promise<void> {
    await this.until(() => this.life ?? this.rival ?? this.host.problem);
    const { problem, denial } = this.host;
    if (this.rival) throw new Failure(this.rival.code, this.rival.message);
    if (this.life ?? denial ?? (problem instanceof Failure && problem.code === "mesh_denied")) return;
    throw problem ?? new Failure("mesh_unreachable", "The seat has left its mesh.");
  }

  /** During an outage the release waits for the broker, but the seat does not. */
  async end(state: "released" | "retired", isWanted: () => boolean): Promise<void> {
    this.#isEnded = true;
    this.#unlisten();
    this.#looked.resolve();
    const { host } = this;
    const release = (): Promise<boolean> =>
      host.queue(async () => {
        const { buckets } = host;
        if (!buckets) return false;
        const work = releaseLease(host, buckets, this.#settings, state, () => !isWanted()).then(() => true);
        return (await within(RELEASE_MS, work).catch((error: unknown) => this.#failed(error))) === true;
      });
    await within(RELEASE_MS, this.#asking ?? Promise.resolve());
    if (host.denial !== undefined || (await release())) return;
    const unlisten = host.listen(() => void release().then((isDone) => isDone && unlisten()));
  }

  #look(): void {
    const { host } = this;
    if (this.#isEnded) return;
    if (host.isUsurped) this.rival = { ...heldByClone(host), isProved: true };
    else if (host.buckets && this.#epoch !== host.epoch)
      this.#asking ??= host
        .queue(() => this.#ask())
        .catch((error: unknown) => this.#failed(error))
        .finally(() => {
          this.#asking = undefined;
          this.#tell(true);
        });
    this.#tell(host.isUsurped || host.denial !== undefined);
  }

  #tell(isNews: boolean): void {
    const { isConfirmed } = this;
    if (isConfirmed) this.confirmedAt = Date.now();
    const hasChanged = isNews || isConfirmed !== this.#wasConfirmed;
    this.#wasConfirmed = isConfirmed;
    this.#looked.resolve();
    this.#looked = Promise.withResolvers();
    if (hasChanged && !this.#isEnded) this.#onChange();
  }

  async #ask(): Promise<void> {
    const { buckets, epoch } = this.host;
    if (!buckets || this.#isEnded) return;
    if (this.life === undefined) await this.#giveHeadStart(buckets);
    let life: string | undefined;
    for (const key of leaseKeys(this.#settings)) {
      const taken = await takeLease(this.host, buckets, key, this.#settings);
      if ("holder" in taken) {
        const isProved = taken.beat > (this.#firstBeat ??= taken.beat);
        this.rival = { ...heldBy(taken.holder, principalOf(this.#settings.identity)), isProved };
        return;
      }
      life ??= taken.life;
    }
    [this.life, this.rival, this.#epoch] = [life, undefined, epoch];
  }

  async #giveHeadStart({ wire }: HostBuckets): Promise<void> {
    const leftMs = this.host.foundedAt + HEAD_START_MS - performance.now();
    if (leftMs <= 0) return;
    const { spec, identity } = this.#settings;
    // A mesh that is as new as the buckets has no roster yet.
    const roster = await readRoster(wire).catch(() => []);
    const namesakes = roster.filter(({ card }) => card.name.toLowerCase() === spec.name.toLowerCase());
    if (namesakes.some(({ card, status }) => status !== "offline" && card.id !== principalOf(identity)))
      await pause(leftMs);
  }

  /** An outage is reported elsewhere, and the next heartbeat tries again. */
  #failed(error: unknown): undefined {
    if (!this.host.problem) this.#warn(`Its lease could not be read or written: ${describe(error)}`);
    return undefined;
  }
}

function heldBy({ seat, place }: LeaseRecord, principal: string): Problem {
  return seat.id === principal
    ? { code: "identity_in_use", message: `This seat runs on ${describePlace(place)}.` }
    : { code: "name_in_use", message: `The name "${seat.name}" is in use on ${describePlace(place)}.` };
}

function heldByClone({ place }: MeshHost): Problem {
  return { code: "identity_in_use", message: `This seat runs on a clone of ${describePlace(place)}.` };
}
