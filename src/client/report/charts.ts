import { dayAndTime, dollars } from "../../api/report-text.ts";
import type { SeatReport } from "../../api/report.ts";
import { type SeatState, shownName } from "../../api/status.ts";
import { clip } from "../../base/text.ts";
import type { Mark, StateChange } from "../../store/journal/outline.ts";

// The geometry of the page's charts. A time becomes one of a fixed number of columns, so a chart's size has a limit.

export const COLUMNS = 600;

/** Epoch milliseconds. */
export interface TimeSpan {
  from: number;
  to: number;
}

/** Where several fall into one column, the later of these shows. */
const SHADES = ["stopped", "asleep", "idle", "waiting", "working"] as const;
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

function columnOf(time: number, { from, to }: TimeSpan): number {
  return Math.min(Math.max(((time - from) / Math.max(to - from, 1)) * COLUMNS, 0), COLUMNS);
}

/** The last state lasts until `end`. */
function barsOf(states: readonly StateChange[], end: number, period: TimeSpan): Bar[] {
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
function runningTotal(spending: readonly Mark[], period: TimeSpan): number[] {
  const added = Array<number>(COLUMNS).fill(0);
  for (const { at, amount } of spending) {
    const column = Math.min(Math.floor(columnOf(at, period)), COLUMNS - 1);
    added[column] = (added[column] ?? 0) + amount;
  }
  let total = 0;
  return added.map((amount) => (total += amount));
}

/** Round times on the local clock. */
function ticksOf(period: TimeSpan): { column: number; label: string }[] {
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

/** Text that is already HTML. Whatever else reaches the page is escaped. */
export class Markup {
  readonly source: string;

  constructor(source: string) {
    this.source = source;
  }
}

type Piece = Markup | string | number | false | null | undefined | Piece[];

/** A template whose values become text. Attributes must stand in double quotes. */
export function markup(parts: TemplateStringsArray, ...values: Piece[]): Markup {
  return new Markup(parts.map((part, index) => part + sourceOf(values[index])).join(""));
}

function sourceOf(piece: Piece): string {
  if (piece instanceof Markup) return piece.source;
  if (Array.isArray(piece)) return piece.map(sourceOf).join("");
  if (piece === false || piece === null || piece === undefined) return "";
  return String(piece)
    .replace(/[^\P{Cc}\n\t\r]|[\u202a-\u202e\u2066-\u2069]/gu, "\ufffd")
    .replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export interface ChartLane {
  seat: SeatReport;
  states: StateChange[];
  /** When the last of those states is known to have lasted until. */
  end: number;
  crashes: Mark[];
  spending: Mark[];
}

const MANY_LANES = 16;

// A chart is stretched to the width of the screen. Its labels stand outside it, and so keep their size on a phone.
export function timelineChart(lanes: readonly ChartLane[], period: TimeSpan): Markup {
  const keys = [...SHADES.toReversed(), "crash"].map((key) => markup`<span><i class="${key}"></i>${key}</span>`);
  return markup`<p class="legend">${keys}</p>
<div class="lanes ${lanes.length > MANY_LANES && "many"}" tabindex="0">${lanes.map((lane) => laneRow(lane, period))}</div>
${axis(period)}`;
}

export function spendingChart(lanes: readonly ChartLane[], period: TimeSpan): Markup {
  const totals = runningTotal(
    lanes.flatMap(({ spending }) => spending),
    period,
  );
  const total = totals.at(-1) ?? 0;
  if (total === 0) return markup`<p class="dim">Nothing was spent.</p>`;
  const steps = totals.flatMap((sum, column) =>
    sum === (totals[column - 1] ?? 0) ? [] : `H${column}V${(100 - (sum / total) * 100).toFixed(1)}`,
  );
  const line = `M0 100${steps.join("")}H${COLUMNS}`;
  return markup`<div class="row spending">
<div class="scale">${[total, total / 2, 0].map((amount) => markup`<span>${dollars(amount)}</span>`)}</div>
<svg viewBox="0 0 ${COLUMNS} 100" preserveAspectRatio="none" role="img" aria-label="Spending rose to ${dollars(total)}">
<path class="grid" d="M0 0H${COLUMNS}M0 50H${COLUMNS}M0 100H${COLUMNS}"/><path class="area" d="${line}V100Z"/><path class="line" d="${line}"/>
</svg></div>${axis(period)}`;
}

function laneRow({ seat, states, end, crashes }: ChartLane, period: TimeSpan): Markup {
  const bars = Map.groupBy(barsOf(states, end, period), ({ shade }) => shade);
  const shapes = [...bars].map(
    ([shade, runs]) =>
      markup`<path class="${shade}" d="${runs.map(({ start, width }) => barPath(start, width, shade === "asleep" ? 2 : 6))}"><title>${shade}</title></path>`,
  );
  const marks = [...new Map(crashes.map((crash) => [Math.round(columnOf(crash.at, period)), crash]))].map(
    ([column, { at, text }]) =>
      markup`<path class="crash" d="M${column} 0v10"><title>${dayAndTime(at)}: ${clip(text, 200)}</title></path>`,
  );
  const name = shownName(seat);
  return markup`<div class="row lane"><span title="${name}">${name}</span><svg viewBox="0 0 ${COLUMNS} 10" preserveAspectRatio="none" role="img" aria-label="The states of ${name}">${shapes}${marks}</svg></div>\n`;
}

function barPath(start: number, width: number, height: number): string {
  return `M${start} ${5 - height / 2}h${width}v${height}h-${width}z`;
}

function axis(period: TimeSpan): Markup {
  const labels = ticksOf(period).map(
    ({ column, label }) => markup`<span style="left:${((column / COLUMNS) * 100).toFixed(1)}%">${label}</span>`,
  );
  return markup`<div class="row"><span></span><div class="axis">${labels}</div></div>`;
}
