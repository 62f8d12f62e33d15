import { Failure, type Problem } from "../api/errors.ts";
import { principalOf } from "../api/identity.ts";
import type { Settings } from "../api/seat-record.ts";
import { describe, type Warn } from "../base/errors.ts";
import { pause, within } from "../base/time.ts";
import { readRoster } from "../mesh/roster.ts";
import { leaseKeys, releaseLease, takeLease } from "./leases.ts";
import { describePlace } from "./place.ts";
import type { SeatLease } from "./records.ts";
import type { Shelves, Site } from "./site.ts";

/** `isProved` says that the holder has been heard from since we first asked. */
export type Rival = Problem & { isProved: boolean };

const RELEASE_MS = 1500;
// The seats of a local mesh take their leases only once our buckets exist, and so need a head start.
const HEAD_START_MS = 2000;

/** One seat's hold on its name and identity, from its start to its stop. It keeps trying while another has them. */
export class Tenure {
  readonly site: Site;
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

  constructor(site: Site, settings: Settings, onChange: () => void, warn: Warn) {
    this.site = site;
    this.#settings = settings;
    this.#onChange = onChange;
    this.#warn = warn;
    this.#unlisten = site.listen(() => this.#look());
    queueMicrotask(() => this.#look());
  }

  /** Whether nobody else can have the lease now. */
  get isConfirmed(): boolean {
    return this.#epoch === this.site.epoch && this.site.isSure;
  }

  /** Resolves once `isDone` holds, or the mesh cannot say, or this has ended. */
  async until(isDone: () => unknown, signal?: AbortSignal): Promise<void> {
    const isOver = (): boolean => this.#isEnded || this.site.isOffline || this.site.denial !== undefined;
    while (!isDone() && !isOver() && !signal?.aborted) await this.#looked.promise;
  }

  /** Throws unless the seat may read its mail. A mesh that refuses us will tell the seat's own dial why. */
  async requireLease(): Promise<void> {
    await this.until(() => this.life ?? this.rival ?? this.site.problem);
    const { problem, denial } = this.site;
    if (this.rival) throw new Failure(this.rival.code, this.rival.message);
    if (this.life ?? denial ?? (problem instanceof Failure && problem.code === "mesh_denied")) return;
    throw problem ?? new Failure("mesh_unreachable", "The seat has left its mesh.");
  }

  /** During an outage the release waits for the broker, but the seat does not. */
  async end(state: "released" | "retired", isWanted: () => boolean): Promise<void> {
    this.#isEnded = true;
    this.#unlisten();
    this.#looked.resolve();
    const { site } = this;
    const release = (): Promise<boolean> =>
      site.queue(async () => {
        const { shelves } = site;
        if (!shelves) return false;
        const work = releaseLease(site, shelves, this.#settings, state, () => !isWanted()).then(() => true);
        return (await within(RELEASE_MS, work).catch((error: unknown) => this.#failed(error))) === true;
      });
    await within(RELEASE_MS, this.#asking ?? Promise.resolve());
    if (site.denial !== undefined || (await release())) return;
    const unlisten = site.listen(() => void release().then((isDone) => isDone && unlisten()));
  }

  #look(): void {
    const { site } = this;
    if (this.#isEnded) return;
    if (site.isUsurped) this.rival = { ...heldByClone(site), isProved: true };
    else if (site.shelves && this.#epoch !== site.epoch)
      this.#asking ??= site
        .queue(() => this.#ask())
        .catch((error: unknown) => this.#failed(error))
        .finally(() => {
          this.#asking = undefined;
          this.#tell(true);
        });
    this.#tell(site.isUsurped || site.denial !== undefined);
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
    const { shelves, epoch } = this.site;
    if (!shelves || this.#isEnded) return;
    if (this.life === undefined) await this.#giveHeadStart(shelves);
    let life: string | undefined;
    for (const key of leaseKeys(this.#settings)) {
      const taken = await takeLease(this.site, shelves, key, this.#settings);
      if ("holder" in taken) {
        const isProved = taken.beat > (this.#firstBeat ??= taken.beat);
        this.rival = { ...heldBy(taken.holder, principalOf(this.#settings.identity)), isProved };
        return;
      }
      life ??= taken.life;
    }
    [this.life, this.rival, this.#epoch] = [life, undefined, epoch];
  }

  async #giveHeadStart({ wire }: Shelves): Promise<void> {
    const leftMs = this.site.foundedAt + HEAD_START_MS - performance.now();
    if (leftMs <= 0) return;
    const { spec, identity } = this.#settings;
    // A mesh that is as new as the buckets has no roster yet.
    const roster = await readRoster(wire).catch(() => []);
    const namesakes = roster.filter(({ card }) => card.name.toLowerCase() === spec.name.toLowerCase());
    if (namesakes.some(({ card, status }) => status !== "offline" && card.id !== principalOf(identity)))
      await pause(leftMs);
  }

  /** An outage has a report of its own, and the next beat tries again. */
  #failed(error: unknown): undefined {
    if (!this.site.problem) this.#warn(`Its lease could not be read or written: ${describe(error)}`);
    return undefined;
  }
}

function heldBy({ seat, place }: SeatLease, principal: string): Problem {
  return seat.id === principal
    ? { code: "identity_in_use", message: `This seat runs on ${describePlace(place)}.` }
    : { code: "name_in_use", message: `The name "${seat.name}" is in use on ${describePlace(place)}.` };
}

function heldByClone({ place }: Site): Problem {
  return { code: "identity_in_use", message: `This seat runs on a clone of ${describePlace(place)}.` };
}
