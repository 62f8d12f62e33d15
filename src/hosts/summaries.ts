import * as v from "valibot";
import type { SeatSummary } from "../api/mesh-status.ts";
import type { SeatStatus } from "../api/status.ts";
import { type Need, stateOf, type TaskRecord } from "../api/task.ts";
import { masked } from "../base/masking.ts";
import { currentOf } from "../tasks/view.ts";
import { KEYS } from "./records.ts";
import type { Shelves, Site } from "./site.ts";

const TEXT_CHARS = 200;
const REWRITE_MS = 86_400_000;

/** A retired seat has none, unless it needs a person. No address, path of a file or variable is ever part of it. */
export function summaryOf(seat: SeatStatus, held: readonly TaskRecord[], need?: Need): SeatSummary | undefined {
  const { name, principal, role, state, costUsd } = seat;
  const needsPerson = seat.needsPerson || need !== undefined;
  if (state === "retired" && !needsPerson) return undefined;
  const task = currentOf(held);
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
  };
}

/** Keeps one small record for each seat of a site, so that a change costs the same with ten thousand seats as with one. */
export class Summaries {
  readonly #site: Site;
  #stored = new Map<string, { text: string; at: number }>();
  #epoch = -1;

  constructor(site: Site) {
    this.#site = site;
  }

  /** The broker may have lost some, or an earlier supervisor left some. */
  get areUnknown(): boolean {
    return this.#epoch !== this.#site.epoch;
  }

  /** Learns what the mesh has, and takes away what belongs to none of these seats. */
  async load({ hosts }: Shelves, seatIds: readonly string[]): Promise<void> {
    const { key: site, epoch } = this.#site;
    const found = await hosts.list(`seat.${site}.*`, v.unknown());
    const wanted = new Set(seatIds.map((id) => KEYS.summary(site, id)));
    await this.#site.queue.map(found.keys(), (key) => (wanted.has(key) ? undefined : hosts.remove(key)));
    this.#stored = new Map([...found].map(([key, { value, at }]) => [key, { text: JSON.stringify(value), at }]));
    this.#epoch = epoch;
  }

  async write({ hosts }: Shelves, seatId: string, summary: SeatSummary | undefined): Promise<void> {
    const key = KEYS.summary(this.#site.key, seatId);
    const [stored, text] = [this.#stored.get(key), JSON.stringify(summary)];
    if (stored?.text === text && (!stored || Date.now() - stored.at < REWRITE_MS)) return;
    await this.#site.queue<[], unknown>(() => (summary ? hosts.put(key, summary) : hosts.remove(key)));
    if (summary) this.#stored.set(key, { text, at: Date.now() });
    else this.#stored.delete(key);
  }
}

function short(text: string): string {
  return masked(text).slice(0, TEXT_CHARS).toWellFormed();
}
