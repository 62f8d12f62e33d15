// The geometry of the page's charts. A time becomes one of a fixed number of columns, so a chart's size has a limit.
import type { SeatState } from "../api/status.ts";
import type { Mark, StateChange } from "../journal/outline.ts";

export const COLUMNS = 600;

/** Epoch milliseconds. */
export interface Period {
  from: number;
  to: number;
}

/** Where several fall into one column, the later of these shows. */
export const SHADES = ["stopped", "asleep", "idle", "waiting", "working"] as const;
export type Shade = (typeof SHADES)[number];

export interface Bar {
  shade: Shade;
  start: number;
  width: number;
}

const SHADE_OF: Record<SeatState, Shade> = {
  starting: "idle",
  idle: "idle",
  working: "working",
  waiting: "waiting",
  backoff: "waiting",
  asleep: "asleep",
  stopped: "stopped",
  retired: "stopped",
};
const TICK_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const DAY_SECONDS = 86_400;
const MAX_TICKS = 5;

export function columnOf(time: number, { from, to }: Period): number {
  return Math.min(Math.max(((time - from) / Math.max(to - from, 1)) * COLUMNS, 0), COLUMNS);
}

/** The last state lasts until `end`. */
export function barsOf(states: readonly StateChange[], end: number, period: Period): Bar[] {
  const ranks = Array<number>(COLUMNS).fill(-1);
  states.forEach(({ at, state }, index) => {
    const [left, right] = [columnOf(at, period), columnOf(states[index + 1]?.at ?? end, period)];
    for (let column = Math.floor(left); right > left && column < right; column++)
      ranks[column] = Math.max(ranks[column] ?? -1, SHADES.indexOf(SHADE_OF[state]));
  });
  const bars: Bar[] = [];
  ranks.forEach((rank, start) => {
    const [shade, last] = [SHADES[rank], bars.at(-1)];
    if (last && last.shade === shade && last.start + last.width === start) last.width++;
    else if (shade) bars.push({ shade, start, width: 1 });
  });
  return bars;
}

/** What had been spent by the end of each column. */
export function runningTotal(spending: readonly Mark[], period: Period): number[] {
  const added = Array<number>(COLUMNS).fill(0);
  for (const { at, amount } of spending) {
    const column = Math.min(Math.floor(columnOf(at, period)), COLUMNS - 1);
    added[column] = (added[column] ?? 0) + amount;
  }
  let total = 0;
  return added.map((amount) => (total += amount));
}

/** Round times on the local clock. */
export function ticksOf(period: Period): { column: number; label: string }[] {
  const least = (period.to - period.from) / 1000 / MAX_TICKS;
  const seconds = TICK_SECONDS.find((each) => each >= least) ?? Math.ceil(least / DAY_SECONDS) * DAY_SECONDS;
  const midnight = new Date(period.from).setHours(0, 0, 0, 0);
  const step = seconds * 1000;
  const first = midnight + Math.ceil((period.from - midnight) / step) * step;
  return Array.from({ length: Math.floor((period.to - first) / step) + 1 }, (_, index) => {
    const time = new Date(first + index * step);
    const label =
      seconds < DAY_SECONDS ? time.toTimeString().slice(0, seconds < 60 ? 8 : 5) : time.toDateString().slice(4, 10);
    return { column: columnOf(time.getTime(), period), label };
  });
}
