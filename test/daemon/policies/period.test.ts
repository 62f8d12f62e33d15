import * as fc from "fast-check";
import * as v from "valibot";
import { expect, onTestFinished, test, vi } from "vitest";
import {
  deadlineOf,
  GRACE_MS,
  periodAfterUp,
  TEAM_LIMIT_OPTIONS,
  type TeamLimits,
} from "../../../src/api/team-limits.ts";
import { haltFor } from "../../../src/daemon/policies/limits.ts";
import { movesFor, placesOfHome, type Use } from "../../../src/daemon/policies/max-awake.ts";

const HOUR = 3_600_000;
const file = (budget: number, now: number): TeamLimits => ({ budget, until: { text: "8h", at: now + 8 * HOUR } });
const first = { ...periodAfterUp(undefined, "/t.yaml", file(10, 0), {}, 0), spentUsd: 4 };

test("only a flag or a changed value starts a period, and a flag outlasts the next up", () => {
  const up = (last: typeof first, budget: number, flags: TeamLimits, now: number) =>
    periodAfterUp(last, "/t.yaml", file(budget, now), flags, now);
  expect(up(first, 10, { "max-awake": 3 }, 9 * HOUR)).toMatchObject({
    startedAt: 0,
    spentUsd: 4,
    limits: { until: { at: 8 * HOUR } },
  });
  const raised = up(first, 10, { budget: 20 }, HOUR);
  expect(raised).toMatchObject({ startedAt: HOUR, spentUsd: 0, limits: { budget: 20, until: { at: 8 * HOUR } } });
  expect(up(raised, 10, {}, 2 * HOUR)).toMatchObject({ startedAt: HOUR, limits: { budget: 20 } });
  expect(up(raised, 5, {}, 9 * HOUR)).toMatchObject({
    startedAt: 9 * HOUR,
    limits: { budget: 5, until: { at: 17 * HOUR } },
  });
  expect(periodAfterUp(raised, "/t.yaml", {}, {}, HOUR).limits).toEqual({});
});

test("a budget stops at once, and a deadline after the turn until its grace is over", () => {
  const at = (now: number, spentUsd = 0) => haltFor({ ...first, spentUsd }, now, () => []);
  expect([at(8 * HOUR - 1, 9.99), at(8 * HOUR)?.when, at(8 * HOUR + GRACE_MS)?.when]).toEqual([
    undefined,
    "afterTurn",
    "now",
  ]);
  const tenths = Array<number>(100)
    .fill(0.1)
    .reduce((sum, each) => sum + each);
  expect(at(0, tenths)).toMatchObject({
    when: "now",
    code: "budget",
    fix: { command: "up", args: ["/t.yaml"], flags: ["--budget", "USD"] },
  });
});

test("a time of day is its next coming on the local clock, also when the clocks change that night", () => {
  vi.stubEnv("TZ", "Europe/Berlin");
  onTestFinished(() => void vi.unstubAllEnvs());
  const next = (text: string, from: string) => new Date(deadlineOf(text, Date.parse(from))).toISOString();
  expect(next("6:00", "2026-03-28T22:00+01:00")).toBe("2026-03-29T04:00:00.000Z");
  expect(next("06:00", "2026-12-31T05:59+01:00")).toBe("2026-12-31T05:00:00.000Z");
  expect(next("06:00", "2026-12-31T06:00+01:00")).toBe("2027-01-01T05:00:00.000Z");
  expect(deadlineOf("off", 5)).toBe(0);
  for (const text of ["24:00", "6", "6:5", "6am", "", "-1h"])
    expect(v.safeParse(TEAM_LIMIT_OPTIONS.until.schema, text).success).toBe(false);
});

test("places are never overfilled, and an idle seat never keeps one that another waits for", async () => {
  const anyUse = fc.constantFrom<Use>("busy", "idle", "leaving", "pinned");
  const property = fc.property(
    fc.integer({ min: 1, max: 5 }),
    fc.array(anyUse, { maxLength: 6 }),
    fc.nat(6),
    (places, uses, count) => {
      const waiting = Array.from({ length: count }, (_, index) => 100 + index);
      const { admit, dismiss } = movesFor(places, new Map(uses.entries()), waiting);
      expect(admit).toEqual(waiting.slice(0, admit.length));
      if (admit.length > 0) expect(uses.length + admit.length).toBeLessThanOrEqual(places);
      if (admit.length < count) expect(uses.length + admit.length).toBeGreaterThanOrEqual(places);
      expect(dismiss.filter((seat) => uses[seat] !== "idle")).toEqual([]);
      const staying = uses.filter((use, seat) => use !== "leaving" && !dismiss.includes(seat));
      if (staying.includes("idle")) expect(staying.length + count).toBeLessThanOrEqual(places);
    },
  );
  await fc.assert(property, { seed: 14, numRuns: 500 });
  expect([0.1, 8].map((gigabytes) => placesOfHome(gigabytes * 2 ** 30))).toEqual([2, 32]);
  expect(movesFor(1, new Map<string, Use>([["a", "pinned"]]), ["b"]).isStuck).toBe(true);
});
