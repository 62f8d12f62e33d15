import type { SeatReport } from "../api/report.ts";
import { clip, dayAndTime, dollars } from "../api/report-words.ts";
import { shownName } from "../api/shown-name.ts";
import type { Mark, StateChange } from "../journal/outline.ts";
import { type Markup, markup } from "./markup.ts";
import { barsOf, columnOf, COLUMNS, type Period, runningTotal, SHADES, ticksOf } from "./timeline.ts";

export interface Lane {
  seat: SeatReport;
  states: StateChange[];
  /** When the last of those states is known to have lasted until. */
  end: number;
  crashes: Mark[];
  spending: Mark[];
}

const MANY_LANES = 16;

// A chart is stretched to the width of the screen. Its labels stand outside it, and so keep their size on a phone.
export function timelineChart(lanes: readonly Lane[], period: Period): Markup {
  const keys = [...SHADES.toReversed(), "crash"].map((key) => markup`<span><i class="${key}"></i>${key}</span>`);
  return markup`<p class="legend">${keys}</p>
<div class="lanes ${lanes.length > MANY_LANES && "many"}" tabindex="0">${lanes.map((lane) => laneRow(lane, period))}</div>
${axis(period)}`;
}

export function spendingChart(lanes: readonly Lane[], period: Period): Markup {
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

function laneRow({ seat, states, end, crashes }: Lane, period: Period): Markup {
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

function axis(period: Period): Markup {
  const labels = ticksOf(period).map(
    ({ column, label }) => markup`<span style="left:${((column / COLUMNS) * 100).toFixed(1)}%">${label}</span>`,
  );
  return markup`<div class="row"><span></span><div class="axis">${labels}</div></div>`;
}
