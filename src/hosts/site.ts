import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { Failure } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { pause, within } from "../base/time.ts";
import { explainRefusal } from "../mesh/advice.ts";
import type { Connection } from "../mesh/connection.ts";
import type { Wire } from "../mesh/dial.ts";
import { despiteElections } from "../mesh/stream-basics.ts";
import { looksRebooted } from "./place.ts";
import { AwaySeconds, Beat, BEATS_UNTIL_AWAY, DEFAULT_AWAY_MS, KEYS, type Place } from "./records.ts";
import { ensureShelves, isRefusal, Shelf } from "./shelf.ts";
import { Witness } from "./witness.ts";

export interface Shelves {
  wire: Wire;
  hosts: Shelf;
  tasks: Shelf;
}

const RETRY_MS = 500;
const GOODBYE_MS = 700;
const BEATS_AFTER_REBOOT = 3;
// Well inside the time for which the buckets keep a record.
const REWRITE_MS = 86_400_000;

/**
 * One supervisor on one shared mesh. It beats once for all its seats. Whoever takes something from it first writes over
 * its last beat, so as long as each beat follows on its own last one, all that it held is still its own.
 */
export class Site {
  readonly key: string;
  readonly place: Place;
  readonly run = randomUUID();
  /** Ten thousand seats would time each other's requests out. */
  readonly queue = pLimit(32);
  /** What was confirmed in an earlier epoch has to be confirmed again. */
  epoch = 0;
  awayMs = DEFAULT_AWAY_MS;
  /** Why this mesh allows us no buckets. */
  denial: string | undefined;
  /** Another process beats under this key, and has taken over all that was ours. */
  isUsurped = false;
  /** When this site made the buckets, in steady time. */
  foundedAt = -Infinity;
  readonly #connection: Connection;
  readonly #witness = new Witness();
  readonly #listeners = new Set<() => void>();
  readonly #closed = new AbortController();
  readonly #beating: Promise<void>;
  #wake = new AbortController();
  #shelves: Shelves | undefined;
  #problem: Error | undefined;
  #revision: number | undefined;
  #hasBeaten = false;
  #sent = { steady: -Infinity, wall: -Infinity };
  #epochAt = Date.now();

  constructor(key: string, place: Place, connection: Connection) {
    this.key = key;
    this.place = place;
    this.#connection = connection;
    const unwatch = connection.watch(() => this.#wake.abort());
    this.#beating = this.#keepBeating().finally(unwatch);
  }

  get beatMs(): number {
    return this.awayMs / BEATS_UNTIL_AWAY;
  }

  /** Nobody can have found it away yet. The steady clock stands still while a laptop sleeps, and the other can be set back. */
  get isSure(): boolean {
    const { steady, wall } = this.#sent;
    return Math.max(performance.now() - steady, Date.now() - wall) < this.awayMs;
  }

  /** Why the last beat failed. */
  get problem(): Error | undefined {
    return this.#connection.problem ?? this.#problem;
  }

  get isOffline(): boolean {
    return this.#connection.problem !== undefined;
  }

  /** Only while its beats get through. */
  get shelves(): Shelves | undefined {
    return this.isSure && !this.problem && !this.denial ? this.#shelves : undefined;
  }

  /** Hears of each beat, whether or not it got through. Returns how to stop listening. */
  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /**
   * How much longer another site has to stay silent until it is away. At 0 it has been marked so, and what was read
   * before this call may be taken from it by compare-and-set.
   */
  async untilAway(shelves: Shelves, site: string): Promise<{ leftMs: number; revision: number }> {
    const { hosts } = shelves;
    const { value: beat, revision, at } = await hosts.read(KEYS.beat(site), Beat);
    if (!beat || beat.silentSince !== undefined) return { leftMs: 0, revision };
    const limitMs = looksRebooted(beat.place, this.place)
      ? (beat.awayMs / BEATS_UNTIL_AWAY) * BEATS_AFTER_REBOOT
      : beat.awayMs;
    const leftMs = limitMs - this.#witness.silenceMs(revision);
    if (leftMs > 0) return { leftMs, revision };
    const marked = await hosts.swap(KEYS.beat(site), { ...beat, silentSince: at }, revision);
    return marked ? { leftMs: 0, revision } : this.untilAway(shelves, site);
  }

  async close(): Promise<void> {
    const shelves = this.shelves;
    this.#closed.abort();
    this.#wake.abort();
    const sayGoodbye = async (): Promise<unknown> => {
      await this.#beating;
      return shelves?.hosts.swap(KEYS.beat(this.key), { ...this.#beatNow(), hasLeft: true }, this.#revision ?? 0);
    };
    if (shelves)
      await within(GOODBYE_MS, sayGoodbye()).catch((error: unknown) =>
        console.error(`The other hosts could not be told that this one leaves: ${describe(error)}`),
      );
  }

  async #keepBeating(): Promise<void> {
    while (!this.#closed.signal.aborted) {
      const { signal } = (this.#wake = new AbortController());
      const { wire } = this.#connection;
      // A denial lasts as long as its wire, since rights come with the handshake.
      if (wire && !this.isUsurped && !(this.denial && wire === this.#shelves?.wire)) await this.#tryBeat(wire);
      if (this.#closed.signal.aborted) return;
      for (const listener of this.#listeners) listener();
      await pause(this.#problem ? Math.min(RETRY_MS, this.beatMs) : this.beatMs, signal);
    }
  }

  async #tryBeat(wire: Wire): Promise<void> {
    try {
      await this.#beat(wire === this.#shelves?.wire && !this.#problem ? this.#shelves : await this.#open());
      this.#problem = this.denial = undefined;
    } catch (cause) {
      if (isRefusal(cause) && !this.denial)
        console.error(`Space ${wire.space.name} allows no leases and no summaries: ${describe(cause)}`);
      if (isRefusal(cause)) this.denial = describe(cause);
      const message = `The broker does not take this host's sign of life: ${explainRefusal(cause)}`;
      this.#problem = isRefusal(cause) ? undefined : new Failure("mesh_unreachable", message, { cause });
    }
  }

  async #open(): Promise<Shelves> {
    const wire = await this.#connection.ready();
    const shelves = (this.#shelves = { wire, hosts: new Shelf(wire, "hosts"), tasks: new Shelf(wire, "tasks") });
    if (await despiteElections(wire, () => ensureShelves(wire))) this.foundedAt = performance.now();
    const { value: seconds, at } = await shelves.hosts.read(KEYS.away, AwaySeconds);
    // It would expire like any other record.
    if (seconds && Date.now() - at > REWRITE_MS) await shelves.hosts.put(KEYS.away, seconds);
    this.awayMs = seconds ? seconds * 1000 : DEFAULT_AWAY_MS;
    return shelves;
  }

  async #beat({ hosts }: Shelves): Promise<void> {
    if (Date.now() - this.#epochAt > REWRITE_MS) {
      await this.#open();
      this.#beginEpoch();
    }
    for (const key = KEYS.beat(this.key); ;) {
      const sent = { steady: performance.now(), wall: Date.now() };
      const written = this.#revision === undefined ? undefined : await hosts.swap(key, this.#beatNow(), this.#revision);
      if (written !== undefined) {
        [this.#revision, this.#sent, this.#hasBeaten] = [written, sent, true];
        return this.#witness.note(written, performance.now(), 2 * this.beatMs, 2 * this.awayMs);
      }
      const { value: last, revision } = await hosts.read(key, Beat);
      // Our own beat is there if only its confirmation was lost.
      if (last?.run !== this.run || last.silentSince !== undefined) this.#beginEpoch();
      this.isUsurped = last !== undefined && last.run !== this.run && this.#hasBeaten;
      if (this.isUsurped) return;
      this.#revision = revision;
    }
  }

  #beginEpoch(): void {
    this.epoch++;
    this.#epochAt = Date.now();
    this.#sent = { steady: -Infinity, wall: -Infinity };
  }

  #beatNow(): Beat {
    return { place: this.place, run: this.run, awayMs: this.awayMs };
  }
}
