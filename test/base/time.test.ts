import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { despitePauses, pause, runningTime, startTimer, timeLimit, within } from "../../src/base/time.ts";

let now = 0;

beforeEach(() => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval"] });
  vi.spyOn(performance, "now").mockImplementation(() => now);
});
afterEach(() => void (vi.useRealTimers(), vi.restoreAllMocks()));

async function run(ms: number) {
  for (let passed = 0; passed < ms; passed += 100) {
    now += 100;
    await vi.advanceTimersByTimeAsync(100);
  }
}

/** As a stopped process finds things: the clock has jumped, and every timer that it passed is due. */
async function freeze(ms: number) {
  now += ms;
  await vi.advanceTimersByTimeAsync(ms);
}

test("a pause uses up no timeout, and the time on both sides of it does", async () => {
  const ended: string[] = [];
  const began = runningTime();
  startTimer(5000, () => ended.push("timer"));
  timeLimit(5000).addEventListener("abort", () => ended.push("limit"));
  void pause(5000).then(() => ended.push("pause"));
  void within(5000, new Promise(() => undefined)).then(() => ended.push("within"));
  await run(2000);
  await freeze(60_000);
  await run(2800);
  expect(ended).toEqual([]);
  await run(200);
  expect(ended.sort()).toEqual(["limit", "pause", "timer", "within"]);
  expect(runningTime() - began).toBe(5100);
});

test("nothing ticks once nothing waits", async () => {
  const over = new AbortController();
  const waits = [pause(9000, over.signal), within(9000, Promise.resolve(1)), despitePauses(async () => 2)];
  const timer = startTimer(9000);
  timer.cancel();
  timer.cancel();
  over.abort();
  expect(await Promise.all(waits)).toEqual([undefined, 1, 2]);
  expect(vi.getTimerCount()).toBe(0);
});

test("a wait beyond the range of setTimeout does not end at once", async () => {
  const onTime = vi.fn();
  const timer = startTimer(2 ** 32, onTime);
  await run(1000);
  expect([onTime.mock.calls, timer.leftMs()]).toEqual([[], 2 ** 32 - 1000]);
  timer.cancel();
});

test("work is tried again only if it failed across a pause", async () => {
  let tries = 0;
  const work = async () => {
    if (++tries === 1) now += 60_000;
    throw new Error(`try ${tries}`);
  };
  await expect(despitePauses(work)).rejects.toThrow("try 2");
});
