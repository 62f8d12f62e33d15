import type { Advice } from "../api/command-line.ts";
import type { SeatEvent } from "../api/events.ts";
import { modelInUse, type Wish } from "../api/seat-record.ts";
import { isDraining } from "./machine.ts";
import type { Machine } from "./machine-types.ts";

const CHANGES: Record<Wish["by"], string> = {
  persona: "The persona edit",
  team: "The team file's change",
  person: "The restart's change",
  seat: "The move to another model",
  down: "The change",
  visit: "The change",
};

/** The events that one step of the machine amounts to, apart from a change of the state that it shows. */
export function changesBetween(
  { record: before, rejection: earlier, phase: left }: Machine,
  machine: Machine,
  word: (advice: Advice) => string,
): SeatEvent[] {
  const { record, rejection } = machine;
  const events: SeatEvent[] = [];
  const crash = record.crashes.at(-1);
  if (crash && record.crashes !== before.crashes)
    events.push({ type: "pi.crashed", data: { reason: crash.reason, stderr: crash.stderr } });
  if (record.inquiry?.isPiSound === false && before.inquiry?.isPiSound !== false)
    events.push({
      type: "warning",
      data: { text: `Pi keeps crashing, so it is tried without this mail: ${record.inquiry.suspects.join(", ")}.` },
    });
  if (record.costUsd > before.costUsd)
    events.push({ type: "cost.spent", data: { usd: record.costUsd - before.costUsd, totalUsd: record.costUsd } });
  if (record.wish.generation !== before.wish.generation) {
    const { goal, by, generation } = record.wish;
    events.push({ type: "seat.wish", data: { goal, by, generation, when: isDraining(machine) ? "afterTurn" : "now" } });
  }
  if (record.met !== before.met) events.push({ type: "seat.met", data: { generation: record.met } });
  if (record.settings !== before.settings) events.push({ type: "seat.settings", data: {} });
  const { fallback } = record.settings;
  if (!fallback !== !before.settings.fallback) {
    const [from = "", to = ""] = [before, record].map(modelInUse);
    events.push({
      type: "model.moved",
      data: { from, to, reason: fallback?.reason ?? "It tries its own model again." },
    });
  }
  if (rejection && rejection !== earlier) events.push({ type: "warning", data: { text: word(notApplied(rejection)) } });
  if (machine.phase.name === "queued" && left.name !== "queued") events.push({ type: "seat.queued", data: {} });
  return events;
}

export function notApplied({ by, message, fix }: NonNullable<Machine["rejection"]>): Advice {
  return { message: `${CHANGES[by]} was not applied: ${message}`, fix };
}
