import * as v from "valibot";
import { expect, test } from "vitest";
import { lastTimeOfDay, Since } from "../../src/api/limits.ts";

test("a time of day is the last time that the clock showed it", () => {
  const morning = new Date(2026, 2, 1, 7, 30).getTime();
  expect(["22:00", "7:30", "07:30:01", "0:05"].map((text) => new Date(lastTimeOfDay(text, morning)))).toEqual([
    new Date(2026, 1, 28, 22),
    new Date(2026, 2, 1, 7, 30),
    new Date(2026, 1, 28, 7, 30, 1),
    new Date(2026, 2, 1, 0, 5),
  ]);
  expect(new Date(v.parse(Since, "22:00")).toTimeString()).toMatch(/^22:00:00/);
  expect(["24:00", "22:60", "22", "22:0"].filter((text) => v.safeParse(Since, text).success)).toEqual([]);
});
