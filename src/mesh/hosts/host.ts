import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { Failure } from "../../api/errors.ts";
import { describe } from "../../base/errors.ts";
import { pause, within } from "../../base/time.ts";
import { explainRefusal } from "../advice.ts";
import type { Connection } from "../connection.ts";
import type { Wire } from "../dial.ts";
import { despiteElections } from "../streams.ts";
import { Bucket, ensureHostBuckets, isRefusal } from "./buckets.ts";
import { AwaySeconds, Beat, BEATS_UNTIL_AWAY, DEFAULT_AWAY_MS, KEYS, looksRebooted, type Place } from "./records.ts";

/**
 * Measures another host's silence without its clock or the broker's. All beats are in one stream, so a beat with a
 * lower revision than one of ours is older than that one. Only the time in which our own beats got through counts, so
 * an outage of the broker makes no host seem silent.
 */
export class SilenceTimer {
  #beats: { revision: number; onlineMs: number }[] = [];
  #lastAt = 0;

  /** `at` is by any steady clock. A gap counts for at most `longestGapMs`, and beats are kept for `keepMs`. */
  note(revision: number, at: number, longestGapMs: number, keepMs: number): void {
    // The bucket has been made anew.
    if (revision <= (this.#beats.at(-1)?.revision ?? 0)) this.#beats = [];
    const onlineMs = (this.#beats.at(-1)?.onlineMs ?? 0) + Math.min(at - this.#lastAt, longestGapMs);
    this.#lastAt = at;
    this.#beats.push({ revision, onlineMs });
    while (onlineMs - (this.#beats[1]?.onlineMs ?? onlineMs) >= keepMs) this.#beats.shift();
  }

  /** For how long, at least, a host whose last beat has this revision has been silent. */
  silenceMs(revision: number): number {
    const next = this.#beats.find((beat) => beat.revision > revision);
    return next ? (this.#beats.at(-1)?.onlineMs ?? 0) - next.onlineMs : 0;
  }
}

export interface HostBuckets {
  wire: Wire;
  hosts: Bucket;
  tasks: Bucket;
}

const RETRY_MS = 500;
const GOODBYE_MS = 700;
const BEATS_AFTER_REBOOT = 3;
// Well inside the time for which the buckets keep a record.
const REWRITE_MS = 86_400_000;

/**
 * This daemon as a host on one shared mesh. It writes one heartbeat for all its seats. Another host overwrites that
 * before it takes a lease or a claim, so while each heartbeat replaces our own last one, we have lost nothing.
 */
export class MeshHost {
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
  /** When this host made the buckets, in steady time. */
  foundedAt = -Infinity;
  readonly #connection: Connection;
  readonly #silence = new SilenceTimer();
  readonly #listeners = new Set<() => void>();
  readonly #closed = new AbortController();
  readonly #beating: Promise<void>;
  #wake = new AbortController();
  #buckets: HostBuckets | undefined;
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

  /**
   * Whether it is too soon for another host to have marked this one as away. It asks both clocks, since the steady one
   * stands still while a laptop sleeps, and the other can be set back.
   */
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

  /** The buckets, but only while this host's heartbeats get through. */
  get buckets(): HostBuckets | undefined {
    return this.isSure && !this.problem && !this.denial ? this.#buckets : undefined;
  }

  /** Hears of each beat, whether or not it got through. Returns how to stop listening. */
  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /**
   * How much longer another host has to stay silent until it is away. At 0 it has been marked so, and what was read
   * before this call may be taken from it by compare-and-set.
   */
  async untilAway(buckets: HostBuckets, host: string): Promise<{ leftMs: number; revision: number }> {
    const { hosts } = buckets;
    const { value: beat, revision, at } = await hosts.read(KEYS.beat(host), Beat);
    if (!beat || beat.silentSince !== undefined) return { leftMs: 0, revision };
    const limitMs = looksRebooted(beat.place, this.place)
      ? (beat.awayMs / BEATS_UNTIL_AWAY) * BEATS_AFTER_REBOOT
      : beat.awayMs;
    const leftMs = limitMs - this.#silence.silenceMs(revision);
    if (leftMs > 0) return { leftMs, revision };
    const marked = await hosts.swap(KEYS.beat(host), { ...beat, silentSince: at }, revision);
    return marked ? { leftMs: 0, revision } : this.untilAway(buckets, host);
  }

  async close(): Promise<void> {
    const buckets = this.buckets;
    this.#closed.abort();
    this.#wake.abort();
    const sayGoodbye = async (): Promise<unknown> => {
      await this.#beating;
      return buckets?.hosts.swap(KEYS.beat(this.key), { ...this.#beatNow(), hasLeft: true }, this.#revision ?? 0);
    };
    if (buckets)
      await within(GOODBYE_MS, sayGoodbye()).catch((error: unknown) =>
        console.error(`The other hosts could not be told that this one leaves: ${describe(error)}`),
      );
  }

  async #keepBeating(): Promise<void> {
    while (!this.#closed.signal.aborted) {
      const { signal } = (this.#wake = new AbortController());
      const { wire } = this.#connection;
      // A denial lasts as long as its wire, since rights come with the handshake.
      if (wire && !this.isUsurped && !(this.denial && wire === this.#buckets?.wire)) await this.#tryBeat(wire);
      if (this.#closed.signal.aborted) return;
      for (const listener of this.#listeners) listener();
      await pause(this.#problem ? Math.min(RETRY_MS, this.beatMs) : this.beatMs, signal);
    }
  }

  async #tryBeat(wire: Wire): Promise<void> {
    try {
      await this.#beat(wire === this.#buckets?.wire && !this.#problem ? this.#buckets : await this.#open());
      this.#problem = this.denial = undefined;
    } catch (cause) {
      if (isRefusal(cause) && !this.denial)
        console.error(`Space ${wire.space.name} allows no leases and no summaries: ${describe(cause)}`);
      if (isRefusal(cause)) this.denial = describe(cause);
      const message = `The broker does not take this host's sign of life: ${explainRefusal(cause)}`;
      this.#problem = isRefusal(cause) ? undefined : new Failure("mesh_unreachable", message, { cause });
    }
  }

  async #open(): Promise<HostBuckets> {
    const wire = await this.#connection.ready();
    const buckets = (this.#buckets = { wire, hosts: new Bucket(wire, "hosts"), tasks: new Bucket(wire, "tasks") });
    if (await despiteElections(wire, () => ensureHostBuckets(wire))) this.foundedAt = performance.now();
    const { value: seconds, at } = await buckets.hosts.read(KEYS.away, AwaySeconds);
    // The setting is written again from time to time, or it would expire like any other record.
    if (seconds && Date.now() - at > REWRITE_MS) await buckets.hosts.put(KEYS.away, seconds);
    this.awayMs = seconds ? seconds * 1000 : DEFAULT_AWAY_MS;
    return buckets;
  }

  async #beat({ hosts }: HostBuckets): Promise<void> {
    if (Date.now() - this.#epochAt > REWRITE_MS) {
      await this.#open();
      this.#beginEpoch();
    }
    for (const key = KEYS.beat(this.key); ;) {
      const sent = { steady: performance.now(), wall: Date.now() };
      const written = this.#revision === undefined ? undefined : await hosts.swap(key, this.#beatNow(), this.#revision);
      if (written !== undefined) {
        [this.#revision, this.#sent, this.#hasBeaten] = [written, sent, true];
        return this.#silence.note(written, performance.now(), 2 * this.beatMs, 2 * this.awayMs);
      }
      const { value: last, revision } = await hosts.read(key, Beat);
      // The stored heartbeat may be our own, if the write succeeded and only its confirmation was lost.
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
