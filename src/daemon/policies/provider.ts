import * as v from "valibot";
import type { SeatEvent } from "../../api/events.ts";
import { MIGRATIONS } from "../../api/migrations.ts";
import { ProviderWait } from "../../api/pi-link.ts";
import { hasOpenWish, isActive, type Settings } from "../../api/seat-record.ts";
import { describe, hasCode } from "../../base/errors.ts";
import { masked } from "../../base/masking.ts";
import { startTimer, type Timer } from "../../base/time.ts";
import type { Seat } from "../../seat/seat.ts";
import { readSingle, type Store, writeSingle } from "../../store/store.ts";
import { logFailure } from "../log.ts";
import type { Policy } from "./policy.ts";

/** Requests have been failing since then, with a fault that may pass. */
export interface Outage {
  since: number;
  reason: string;
}

export interface Judgement {
  outage?: Outage;
  /** The seat should leave its own model, and try it again at `until`. */
  move?: { until: number; reason: string };
}

// Both spans shrink with a `retry-delay` that is below its default of 2 s.
const PATIENCE = { retryDelays: 15, maxMs: 30_000 };
const STAY = { retryDelays: 150, maxMs: 300_000 };
// Streamed text does not prove that the provider has recovered, since an answer can break off.
const ENDS_AN_OUTAGE = ["pi.started", "tool.started", "mail.read"];

/** Follows the events of a seat that is on its own model, and says when waiting for that model is no longer worth it. */
export function judgeOutage(
  outage: Outage | undefined,
  { type, data }: SeatEvent,
  retryDelayMs: number,
  now: number,
): Judgement {
  const span = ({ retryDelays, maxMs }: typeof STAY): number => Math.min(retryDelays * retryDelayMs, maxMs);
  const leave = (reason: string, until = now + span(STAY)): Judgement => ({ move: { until, reason } });
  const isFar = (time = 0): boolean => time - now > span(PATIENCE);
  const lasting = (known: Outage): Judgement =>
    now - known.since >= span(PATIENCE) ? leave(known.reason) : { outage: known };

  if (type === "provider.stalled") return leave(data.text);
  if (type === "provider.held" && isFar(data.until)) return leave(data.reason, data.until);
  if (type === "provider.trouble") {
    const { class: kind, message, retryAt } = data;
    if (kind === "quota" || kind === "credit" || (kind === "passing" && isFar(retryAt))) return leave(message, retryAt);
    return kind === "passing" ? lasting({ since: outage?.since ?? now, reason: message }) : {};
  }
  if (type === "pi.error" && outage) return lasting(outage);
  return ENDS_AN_OUTAGE.includes(type) || (type === "seat.state" && data.state === "idle") ? {} : { outage };
}

interface Watched {
  outage?: Outage;
  /** A move that Pi could not start with is not tried again before this. */
  notBefore: number;
  timer?: Timer;
}

const AFTER_FAILED_MOVE_MS = 300_000;
// A timer does not count the time that a laptop sleeps, so the clock is read again this often.
const CLOCK_CHECK_MS = 60_000;

/** Moves a seat to its `fallback-model` during an outage or a spent quota, and back afterwards. */
export function useFallbackModel(): Policy {
  const seats = new WeakMap<Seat, Watched>();
  return (event, seat) => {
    const { spec, fallback } = seat.status().record.settings;
    if (spec.fallbackModel === undefined) return;
    const watched = seats.get(seat) ?? { notBefore: 0 };
    seats.set(seat, watched);
    const { outage, move } = fallback ? {} : judgeOutage(watched.outage, event, spec.limits["retry-delay"], Date.now());
    watched.outage = outage;
    if (move) moveTo(move, seat, watched);
    else if (event.type.startsWith("seat.")) returnWhenDue(seat, watched);
  };
}

function returnWhenDue(seat: Seat, watched: Watched): void {
  watched.timer?.cancel();
  const { record, isAtRest } = seat.status();
  // When the pending wish ends, its event runs this again.
  if (!record.settings.fallback || isAtRest || hasOpenWish(record)) return;
  const leftMs = Math.max(record.settings.fallback.until, watched.notBefore) - Date.now();
  if (leftMs <= 0) return moveTo(undefined, seat, watched);
  watched.timer = startTimer(Math.min(leftMs, CLOCK_CHECK_MS), () => returnWhenDue(seat, watched)).unref();
}

function moveTo(fallback: Settings["fallback"], seat: Seat, watched: Watched): void {
  const { record } = seat.status();
  if (!isActive(record) || hasOpenWish(record) || Date.now() < watched.notBefore) return;
  // Set beforehand, because the events of a failed move come before its answer.
  watched.notBefore = Date.now() + AFTER_FAILED_MOVE_MS;
  const moved = (): void => {
    watched.notBefore = 0;
    returnWhenDue(seat, watched);
  };
  // The seat itself warns of a model that Pi cannot start with.
  const failed = (error: unknown): void => (hasCode(error, "model_unavailable") ? undefined : logFailure(error));
  seat.send({ type: "moveModel", fallback }).then(moved, failed);
}

const LONG_WAIT_MS = 900_000;
const FORMAT = { schema: v.object({ waits: v.array(ProviderWait) }), migrations: MIGRATIONS.providerWaits };

/** Makes every seat that uses a provider keep a wait that the provider has asked of one of them. */
export function shareProviderWaits(seats: () => Seat[], store: Store): Policy {
  /** The longest wait for each model. */
  const waits = new Map(storedWaits(store).map((wait) => [wait.model, wait]));
  const save = (): void => {
    const kept = masked([...waits.values()].filter(({ until }) => until > Date.now()));
    store.changeSoon(() => writeSingle(store.database, "waits", FORMAT, { waits: kept }), waits);
  };
  const started = new WeakMap<Seat, { model?: string; isFallback?: boolean }>();
  const tell = (seat: Seat, { provider, model, until, reason }: ProviderWait): void => {
    const { model: own, isFallback } = started.get(seat) ?? {};
    // A fallback may be another model of the same provider, and is there to get round the first one's wait.
    const applies = isFallback ? own === model : own?.startsWith(`${provider}/`);
    if (applies && until > Date.now()) seat.send({ type: "holdRequests", until, reason }).catch(logFailure);
  };
  return ({ type, data }, seat) => {
    if (type === "pi.started") {
      started.set(seat, data);
      for (const wait of waits.values()) tell(seat, wait);
    }
    if (type === "seat.wish" && data.by === "person" && data.goal === "run") {
      // They may have raised the limit, and nothing else would find that out for days.
      const own = seat.status().record.model;
      const before = waits.size;
      for (const [model, { provider, until }] of waits)
        if (own?.startsWith(`${provider}/`) && until - Date.now() > LONG_WAIT_MS) waits.delete(model);
      if (waits.size < before) save();
    }
    if (type !== "provider.trouble") return;
    const { provider, message, retryAt = 0 } = data;
    const model = started.get(seat)?.model;
    if (retryAt <= (waits.get(model)?.until ?? 0)) return;
    const wait = { provider, model, until: retryAt, reason: `${provider} has asked for a wait: ${message}` };
    waits.set(model, wait);
    for (const each of seats()) tell(each, wait);
    save();
  };
}

/** If the waits cannot be stored, one request may go out early. That is no reason to stop. */
function storedWaits({ home }: Store): ProviderWait[] {
  try {
    return readSingle(home, "waits", FORMAT)?.waits ?? [];
  } catch (error) {
    console.error(`The providers' waits cannot be read: ${describe(error)}`);
    return [];
  }
}
