// Reads what all hosts have told a mesh of their seats.
import * as v from "valibot";
import { type MeshSeat, type SeatStatus, SeatSummary } from "../../api/status.ts";
import { stateOf, type TaskRecord } from "../../api/task-record.ts";
import type { Need } from "../../api/task.ts";
import { masked } from "../../base/masking.ts";
import type { Wire } from "../dial.ts";
import { readBucket, unlessMissing } from "../streams.ts";
import { bucketName } from "../subjects.ts";
import { Bucket, grantsHostBuckets, hasHostBuckets, isRefusal } from "./buckets.ts";
import type { HostBuckets, MeshHost } from "./host.ts";
import { Beat, BEATS_UNTIL_AWAY, describePlace, KEYS, looksRebooted } from "./records.ts";

export interface HostView {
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
export async function readHosts(wire: Wire): Promise<HostView[] | undefined> {
  if (!grantsHostBuckets(wire.mayPublish, wire.space)) return undefined;
  try {
    if (!(await hasHostBuckets(wire))) return undefined;
    const bucket = new Bucket(wire, "hosts");
    const summaries = await bucket.list("seat.>", SeatSummary);
    const beats = await bucket.list("beat.*", Beat);
    // The broker tells its time only by stamping a write.
    await bucket.put(KEYS.now, 0);
    const { at: now } = await bucket.read(KEYS.now, v.unknown());
    const byHost = Map.groupBy(summaries, ([key]) => KEYS.beat(key.split(".")[1] ?? ""));
    return [...beats].map(([key, { value: beat, at }]) => ({
      beat,
      silentMs: Math.max(now - (beat.silentSince ?? at), 0),
      seats: (byHost.get(key) ?? []).map(([, { value }]) => value),
    }));
  } catch (error) {
    if (isRefusal(error)) return undefined;
    throw error;
  }
}

/** One row for each seat. Old rows, from a host that the seat has left or from before a reboot, are left out. */
export function seatsOf(hosts: readonly HostView[], now: number): MeshSeat[] {
  const isOutdated = (host: HostView): boolean =>
    isAway(host) &&
    hosts.some((other) => other.silentMs < host.silentMs && looksRebooted(host.beat.place, other.beat.place));
  const rows = hosts
    .filter((host) => !isOutdated(host))
    .toSorted((a, b) => a.silentMs - b.silentMs)
    .flatMap((host) => host.seats.map((seat) => rowOf(seat, host, now)));
  const isLive = (seat: MeshSeat): boolean => !seat.isHostAway && !isAtRest(seat);
  return [...Map.groupBy(rows, ({ principal }) => principal).values()].flatMap((copies) => {
    const live = copies.filter(isLive);
    // What a seat has spent only grows, so the copy that has spent most is the latest.
    const last = copies.toSorted(
      (a, b) => (b.costUsd ?? 0) - (a.costUsd ?? 0) || b.tokens - a.tokens || Number(isAtRest(a)) - Number(isAtRest(b)),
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
      tokens: 0,
      estimatedTokens: 0,
      isListPrice: false,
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

function rowOf(seat: SeatSummary, host: HostView, now: number): MeshSeat {
  const { place, hasLeft } = host.beat;
  const isHostAway = isAway(host);
  const where = { host: place.host, home: place.home, lastHeardAt: new Date(now - host.silentMs).toJSON(), isHostAway };
  if (!isHostAway || isAtRest(seat)) return { ...seat, ...where };
  const reason = `Its host ${describePlace(place)} ${hasLeft ? "has shut its daemon down" : "is silent"}.`;
  return { ...seat, ...where, reason, needsPerson: true };
}

function isAway({ beat, silentMs }: HostView): boolean {
  return beat.hasLeft === true || silentMs > (beat.awayMs / BEATS_UNTIL_AWAY) * MISSED_BEATS;
}

function isAtRest({ state }: Pick<MeshSeat, "state">): boolean {
  return state === "stopped" || state === "retired";
}

const TEXT_CHARS = 200;
const REWRITE_MS = 86_400_000;

/** A retired seat has none, unless it needs a person. No address, path of a file or variable is ever part of it. */
export function summaryOf(seat: SeatStatus, task: TaskRecord | undefined, need?: Need): SeatSummary | undefined {
  const { name, principal, role, state, costUsd, tokens, estimatedTokens, isListPrice } = seat;
  const needsPerson = seat.needsPerson || need !== undefined;
  if (state === "retired" && !needsPerson) return undefined;
  const reason = seat.needsPerson || !need ? seat.reason : `${need.kind}: ${need.text}`;
  return {
    name,
    principal,
    role,
    state,
    reason: reason && short(reason),
    needsPerson,
    task: task
      ? { id: short(task.id), state: stateOf(task).state, from: short(task.from.name), text: short(task.text) }
      : null,
    costUsd,
    tokens,
    estimatedTokens,
    isListPrice,
  };
}

/** Keeps one small record for each seat of a host, so that a change costs the same with ten thousand seats as with one. */
export class Summaries {
  readonly #host: MeshHost;
  #stored = new Map<string, { text: string; at: number }>();
  #epoch = -1;

  constructor(host: MeshHost) {
    this.#host = host;
  }

  /** The broker may have lost some, or an earlier daemon left some. */
  get areUnknown(): boolean {
    return this.#epoch !== this.#host.epoch;
  }

  /** Learns what the mesh has, and takes away what belongs to none of these seats. */
  async load({ hosts }: HostBuckets, seatIds: readonly string[]): Promise<void> {
    const { key: host, epoch } = this.#host;
    const found = await hosts.list(`seat.${host}.*`, v.unknown());
    const wanted = new Set(seatIds.map((id) => KEYS.summary(host, id)));
    await this.#host.queue.map(found.keys(), (key) => (wanted.has(key) ? undefined : hosts.remove(key)));
    this.#stored = new Map([...found].map(([key, { value, at }]) => [key, { text: JSON.stringify(value), at }]));
    this.#epoch = epoch;
  }

  async write({ hosts }: HostBuckets, seatId: string, summary: SeatSummary | undefined): Promise<void> {
    const key = KEYS.summary(this.#host.key, seatId);
    const [stored, text] = [this.#stored.get(key), JSON.stringify(summary)];
    if (stored?.text === text && (!stored || Date.now() - stored.at < REWRITE_MS)) return;
    await this.#host.queue<[], unknown>(() => (summary ? hosts.put(key, summary) : hosts.remove(key)));
    if (summary) this.#stored.set(key, { text, at: Date.now() });
    else this.#stored.delete(key);
  }
}

function short(text: string): string {
  return masked(text).slice(0, TEXT_CHARS).toWellFormed();
}
