import * as fc from "fast-check";
import { expect, test } from "vitest";
import { advance, destination, type Lifecycle, type LifecycleEvent } from "../../src/seat/machine.ts";

const budget = { "max-restarts": 5, "restart-delay": 1000 };
const stopped: Lifecycle = { phase: "stopped", crashesInRow: 0, restarts: 0, overflowed: false };
const crash = (jitter = 0): LifecycleEvent => ({ type: "crashed", reason: "It died.", jitter });
const anyEvent: fc.Arbitrary<LifecycleEvent> = fc.oneof(
  fc.constantFrom(...(["start", "revive", "wake", "sleep", "progress"] as const)).map((type) => ({ type })),
  { weight: 6, arbitrary: fc.constantFrom(...(["ready", "ended", "backoffOver"] as const)).map((type) => ({ type })) },
  { weight: 3, arbitrary: fc.integer({ min: 0, max: 100 }).map((percent) => crash(percent / 100)) },
  fc.record({
    type: fc.constantFrom(...(["providerSilent", "diskFull", "overflowed"] as const)),
    reason: fc.constant("why"),
  }),
  fc.record({
    type: fc.constant("halt" as const),
    to: fc.constantFrom(...(["stopped", "retired"] as const)),
    reason: fc.constant("why"),
  }),
);

test("through any order of events there is never a second Pi, a stuck seat or an unasked revival", async () => {
  const property = fc.property(
    fc.array(anyEvent, { minLength: 20, maxLength: 150 }),
    fc.nat(3),
    (events, maxRestarts) => {
      let state = stopped;
      let piMayLive = false;
      let endPending = false;
      for (const event of events) {
        // The shell reports an end only when it was asked for one.
        if (event.type === "ended" && !endPending) continue;
        if (event.type === "ended") piMayLive = endPending = false;
        const [next, effects] = advance(state, event, { ...budget, "max-restarts": maxRestarts });
        for (const effect of effects) {
          if (effect.type === "launch") expect([piMayLive, endPending]).toEqual([false, false]);
          if (effect.type === "end") expect(endPending).toBe(false);
          if (effect.type === "wait") expect(effect.ms).toBeLessThanOrEqual(30_000);
          piMayLive ||= effect.type === "launch";
          endPending ||= effect.type === "end";
        }
        expect(next.phase === "ending").toBe(endPending);
        expect(effects.some(({ type }) => type === "wait")).toBe(next.phase === "backoff" && state.phase !== "backoff");
        if (["backoff", "asleep", "stopped", "retired"].includes(next.phase)) expect(piMayLive).toBe(false);
        if (destination(state) === "retired" && event.type !== "start") expect(destination(next)).toBe("retired");
        if (next.crashesInRow > maxRestarts) expect(destination(next)).toBe("retired");
        if (next.crashesInRow > state.crashesInRow) expect(event.type).toBe("crashed");
        if (next.crashesInRow < state.crashesInRow) expect(["start", "progress"]).toContain(event.type);
        expect(next.restarts).toBeGreaterThanOrEqual(state.restarts);
        state = next;
      }
    },
  );
  await fc.assert(property, { seed: 20_261, numRuns: 300 });
});

function run(events: LifecycleEvent[], limits = budget) {
  const waits: number[] = [];
  const settle: LifecycleEvent[] = [{ type: "ended" }, { type: "backoffOver" }, { type: "ready" }];
  const state = [{ type: "start" } as const, ...events]
    .flatMap((event) => [event, ...settle])
    .reduce((before, event) => {
      const [after, effects] = advance(before, event, limits);
      waits.push(...effects.flatMap((effect) => (effect.type === "wait" ? effect.ms : [])));
      return after;
    }, stopped);
  return { state, waits };
}

test("the first restart is immediate, later ones double, and the sixth crash in a row retires", () => {
  expect(run(Array(6).fill(crash()))).toMatchObject({
    waits: [1000, 2000, 4000, 8000],
    state: { phase: "retired", restarts: 5, reason: "Crashed 6 times in a row. It died." },
  });
  expect(run(Array(8).fill(crash(1)), { ...budget, "max-restarts": 9 }).waits).toEqual([
    1250, 2500, 5000, 10_000, 20_000, 30_000, 30_000,
  ]);
});

test("being up is not progress: only a boundary resets the count, and a silent provider never spends it", () => {
  const five: LifecycleEvent[] = Array(5).fill(crash());
  expect(run([...five, { type: "progress" }, ...five]).state).toMatchObject({ phase: "running", restarts: 10 });
  expect(run(Array(20).fill({ type: "providerSilent", reason: "" })).state).toMatchObject({
    phase: "running",
    crashesInRow: 0,
    restarts: 20,
  });
});

test("an overflow gets one restart, and another once it has been cured", () => {
  const overflow: LifecycleEvent = { type: "overflowed", reason: "Full." };
  expect(run([overflow, overflow]).state).toMatchObject({ phase: "stopped", reason: "Full." });
  expect(run([overflow, { type: "progress" }, overflow]).state.phase).toBe("running");
});
