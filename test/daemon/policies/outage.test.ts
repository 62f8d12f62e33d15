import { expect, test } from "vitest";
import type { SeatEvent } from "../../../src/api/events.ts";
import type { ProviderErrorClass } from "../../../src/api/pi-link.ts";
import { judgeOutage, type Outage } from "../../../src/daemon/policies/provider.ts";

const trouble = (kind: ProviderErrorClass, retryAt?: number): SeatEvent => ({
  type: "provider.trouble",
  data: { provider: "p", class: kind, message: "No.", retryAt: retryAt && retryAt * 1000 },
});
const held = (until: number): SeatEvent => ({ type: "provider.held", data: { until: until * 1000, reason: "Wait." } });
const error: SeatEvent = { type: "pi.error", data: { text: "No." } };
const halfAnswer: SeatEvent = { type: "turn.reply", data: { text: "Let me" } };
const read: SeatEvent = { type: "mail.read", data: { ids: ["a"] } };

// Events by their second, and then the seconds at which the seat leaves and returns.
test.each<[string, Record<number, SeatEvent>, number[] | undefined]>([
  ["a spent quota", { 0: trouble("quota", 7200) }, [0, 7200]],
  ["spent credit", { 0: trouble("credit") }, [0, 300]],
  ["a long stated wait", { 0: trouble("passing", 120) }, [0, 120]],
  ["a short stated wait", { 0: trouble("passing", 20), 1: error }, undefined],
  ["another seat's long wait", { 0: held(120) }, [0, 120]],
  ["another seat's short wait", { 0: held(20) }, undefined],
  ["a silent provider", { 600: { type: "provider.stalled", data: { text: "Silent." } } }, [600, 900]],
  ["an outage", { 0: trouble("passing"), 14: error, 29: trouble("passing"), 31: error }, [31, 331]],
  ["answers that keep breaking off", { 0: trouble("passing"), 20: halfAnswer, 31: trouble("passing") }, [31, 331]],
  ["two blips", { 0: trouble("passing"), 2: read, 60: trouble("passing"), 61: error }, undefined],
  ["a bad key", { 0: trouble("passing"), 1: trouble("login"), 60: error }, undefined],
  ["a refusal", { 0: trouble("refused"), 60: trouble("refused") }, undefined],
])("the move to the fallback model after %s", (_name, events, expected) => {
  let outage: Outage | undefined;
  const moves = Object.entries(events).flatMap(([second, event]) => {
    const judgement = judgeOutage(outage, event, 2000, Number(second) * 1000);
    outage = judgement.outage;
    return judgement.move ? [Number(second), judgement.move.until / 1000] : [];
  });
  expect(moves).toEqual(expected ?? []);
});
