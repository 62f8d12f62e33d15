import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { type Identity, principalOf } from "../api/identity.ts";
import { describe } from "../base/errors.ts";
import type { Profile } from "../config/profile.ts";
import type { Wire } from "./dial.ts";
import type { Sender } from "./envelope.ts";
import { readBucket } from "./streams.ts";
import { bucketName, isPrincipal } from "./subjects.ts";
import { ensureSpace, PRESENCE_TTL_MS } from "./topology.ts";

export const CONDITION_CODES = [
  "rate_limit",
  "overloaded",
  "auth",
  "billing",
  "context",
  "model",
  "request",
  "server",
  "retrying",
  "approval",
  "input",
  "failed",
] as const;
export type ConditionCode = (typeof CONDITION_CODES)[number];

export interface Presence {
  status: "idle" | "working" | "waiting";
  activity?: string;
  condition?: { code: ConditionCode; message?: string };
  attention?: string;
  /** The channels that it has joined. This is our own addition, which other peers ignore. */
  channels?: string[];
  channelModes?: Record<string, string>;
  meta?: { model?: string; cwd?: string; sessionId?: string };
}

export type Card = Pick<Profile, "name" | "role" | "kind" | "description" | "tags">;

const BEAT_MS = 2000;
// A change is published a moment late, so that it does not compete with the provider request that caused it.
const CHANGE_DELAY_MS = 30;

const HOST = hostname();

// One timer for every peer in the process: a timer each costs six times the CPU at a thousand seats.
const beating = new Set<Heartbeat>();
let ticker: NodeJS.Timeout | undefined;

export class Heartbeat {
  /** Why the last put failed. It shows a frozen broker long before the connection's pings do. */
  problem: string | undefined;
  readonly #identity: Identity;
  readonly #card: Card;
  /** A launcher tells a new launch from the last by this, and one daemon may serve both. */
  readonly #runtime = { id: randomUUID(), startedAt: Date.now(), source: "endpoint-process" };
  #presence: Presence = { status: "idle" };
  #statusSince = Date.now();
  #wire: Wire | undefined;
  #changePending = false;
  #activeAt: number | undefined;
  #isWithheld = false;
  #hasBeaten = false;
  /** The record without its time. Building it for every beat would be most of what a sleeping seat costs. */
  #untimed: string | undefined;

  constructor(identity: Identity, { name, role, kind, description, tags }: Card) {
    this.#identity = identity;
    this.#card = { name, role, kind, description, tags };
  }

  /** Rejects if the first put fails, but keeps beating. */
  async start(wire: Wire): Promise<void> {
    this.#wire = wire;
    beating.add(this);
    ticker ??= setInterval(() => Heartbeat.#beatAll(), BEAT_MS).unref();
    await this.#beat();
    if (this.problem) throw new Failure("mesh_unreachable", this.problem);
  }

  /**
   * Only one heartbeat on each wire asks for confirmation, and its result counts for all. That spares a reply and a
   * timer for each seat.
   */
  static #beatAll(): void {
    const shown = beating.values().filter((heartbeat) => !heartbeat.#isWithheld);
    for (const [wire, [first, ...rest]] of Map.groupBy(shown, (heartbeat) => heartbeat.#wire)) {
      if (!wire || !first) continue;
      if (!first.problem && !wire.nc.isClosed())
        for (const other of rest) wire.nc.publish(other.#subject(wire), other.#beatRecord());
      void first.#beat().then(() => rest.forEach((other) => (other.problem = first.problem)));
    }
  }

  get isWithheld(): boolean {
    return this.#isWithheld;
  }

  /** Keeps a peer that has not been on the roster yet off it, until `announce`. */
  withhold(): void {
    this.#isWithheld = !this.#hasBeaten;
  }

  /** Ends the withholding. Rejects if the first put fails. */
  async announce(): Promise<void> {
    this.#isWithheld = false;
    if (this.#wire) await this.start(this.#wire);
  }

  /** The next beat carries it. */
  noteWork(): void {
    this.#activeAt = Date.now();
    this.#untimed = undefined;
  }

  update(presence: Presence): void {
    if (JSON.stringify(presence) === JSON.stringify(this.#presence)) return;
    if (presence.status !== this.#presence.status || presence.activity !== this.#presence.activity)
      this.#statusSince = Date.now();
    this.#presence = presence;
    this.#untimed = undefined;
    if (this.#changePending) return;
    this.#changePending = true;
    setTimeout(() => {
      this.#changePending = false;
      void this.#beat();
    }, CHANGE_DELAY_MS).unref();
  }

  pause(): void {
    beating.delete(this);
    this.#wire = undefined;
  }

  async sayGoodbye(): Promise<void> {
    const wire = this.#wire;
    this.pause();
    // Presence that was given over a connection which has since died lapses by itself.
    if (wire && !wire.nc.isClosed() && !this.#isWithheld)
      await this.#put(wire, timed(this.#record({ status: "offline" })));
  }

  async #beat(): Promise<void> {
    const wire = this.#wire;
    if (!wire || this.#isWithheld) return;
    this.#hasBeaten = true;
    try {
      if (this.problem) await ensureSpace(wire);
      if (wire !== this.#wire) return;
      await this.#put(wire, this.#beatRecord());
      this.problem = undefined;
    } catch (error) {
      this.problem = `The broker does not take presence updates: ${describe(error)}.`;
    }
  }

  #beatRecord(): Buffer {
    const since = { statusSince: this.#statusSince, activeAt: this.#activeAt };
    return timed((this.#untimed ??= this.#record({ ...this.#presence, meta: undefined, ...since })));
  }

  async #put(wire: Wire, record: Buffer): Promise<void> {
    await wire.js.publish(this.#subject(wire), record, { timeout: 3000 });
  }

  #subject({ space, kvPrefix }: Wire): string {
    return `${kvPrefix}.${bucketName(space, "presence")}.${principalOf(this.#identity)}`;
  }

  #record(fields: object): string {
    const { owner, actor, lifecycleUid } = this.#identity;
    const id = principalOf(this.#identity);
    const meta = { connector: "pi", host: HOST, ...this.#presence.meta };
    const card = { id, ...this.#card, owner, actor, meta, protocolVersion: "0.4" };
    return JSON.stringify({ card, lifecycleUid, runtime: this.#runtime, ...fields });
  }
}

/** Adds the time to a JSON object. A Buffer comes from Node's pool, which the NATS client's own encoding does not use. */
function timed(record: string): Buffer {
  return Buffer.from(`${record.slice(0, -1)},"ts":${Date.now()}}`);
}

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
