import type { SeatEvent } from "../api/events.ts";
import type { Wish } from "../api/seat-record.ts";
import { isDraining } from "./machine.ts";
import type { Machine } from "./machine-types.ts";

/** The events that one step of the machine amounts to, apart from a change of the state that it shows. */
export function changesBetween({ record: before, rejection: earlier }: Machine, machine: Machine): SeatEvent[] {
  const { record, rejection } = machine;
  const events: SeatEvent[] = [];
  const crash = record.crashes.at(-1);
  if (crash && record.crashes !== before.crashes)
    events.push({ type: "pi.crashed", data: { reason: crash.reason, stderr: crash.stderr } });
  if (record.costUsd > before.costUsd)
    events.push({ type: "cost.spent", data: { usd: record.costUsd - before.costUsd, totalUsd: record.costUsd } });
  if (record.wish.generation !== before.wish.generation) {
    const { goal, by, generation } = record.wish;
    events.push({ type: "seat.wish", data: { goal, by, generation, when: isDraining(machine) ? "afterTurn" : "now" } });
  }
  if (record.met !== before.met) events.push({ type: "seat.met", data: { generation: record.met } });
  if (record.settings !== before.settings) events.push({ type: "seat.settings", data: {} });
  if (rejection && rejection !== earlier)
    events.push({ type: "warning", data: { text: notApplied(rejection.by, rejection.message) } });
  return events;
}

export function notApplied(by: Wish["by"], why: string): string {
  return `${by === "persona" ? "The persona edit" : "The team file's change"} was not applied: ${why}`;
}
