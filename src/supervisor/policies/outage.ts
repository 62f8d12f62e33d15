import type { SeatEvent } from "../../api/events.ts";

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
// Words of the model are no such sign, since an answer can break off.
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
