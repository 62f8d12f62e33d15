import {
  clip,
  type Concern,
  dayAndTime,
  dollars,
  headline,
  outcomeOf,
  type Report,
  type SeatReport,
} from "../../api/report.ts";
import { shownName } from "../../api/status.ts";
import { shortId, STEP_WORDS, type TaskStep, type TaskStory } from "../../api/task.ts";
import { describeBranch, describeCommit, type WorktreeStatus } from "../../api/worktree.ts";
import { masked } from "../../base/masking.ts";
import { counted } from "../../base/text.ts";
import type { Home } from "../../config/home.ts";
import type { Outline } from "../../store/journal/outline.ts";
import { readTasks, type TaskQueries } from "../../tasks/queries.ts";
import { type ChartLane, COLUMNS, Markup, markup, spendingChart, timelineChart, type TimeSpan } from "./charts.ts";
import { readOutlines } from "./gather.ts";

const STYLE = `
:root { color-scheme: light dark; --page: #fff; --ink: #1d2330; --dim: #5d6677; --rule: #dfe3ea; --panel: #f4f6f9;
  --working: #2f6fde; --waiting: #d98a00; --idle: #c4d3ec; --asleep: #b9a6dc; --stopped: #8a919e; --bad: #c92a35;
  --good: #17753c; --ask: #8f5a00 }
@media (prefers-color-scheme: dark) { :root { --page: #13161c; --ink: #e3e7ee; --dim: #9aa3b3; --rule: #2b313c;
  --panel: #1c212a; --working: #5d9bff; --waiting: #f0b042; --idle: #2f4260; --asleep: #6d5a96; --stopped: #666e7c;
  --bad: #ff7079; --good: #5bd088; --ask: #f0b042 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 20px 16px 48px; max-width: 960px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 22px; line-height: 1.25 }
h2 { margin: 26px 0 8px; font-size: 13px; letter-spacing: .06em; text-transform: uppercase; color: var(--dim) }
p, ul, ol { margin: 0; padding: 0; list-style: none }
code { font: 13px ui-monospace, monospace }
.dim, time { color: var(--dim) }
.text { white-space: pre-wrap }
.needs { max-height: 70vh; overflow-y: auto }
.needs li { display: flex; flex-wrap: wrap; gap: 2px 16px; justify-content: space-between; align-items: baseline;
  margin-bottom: 6px; padding: 8px 12px; border-left: 3px solid var(--waiting); background: var(--panel) }
.run { font-weight: 600; user-select: all }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; margin-bottom: 6px; font-size: 13px; color: var(--dim) }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; background: var(--shade) }
.legend .crash { width: 3px } .legend .asleep { height: 3px; vertical-align: middle }
.working { --shade: var(--working) } .waiting { --shade: var(--waiting) } .idle { --shade: var(--idle) }
.asleep { --shade: var(--asleep) } .stopped { --shade: var(--stopped) } .crash { --shade: var(--bad) }
.row { display: grid; grid-template-columns: 80px minmax(0, 1fr); gap: 8px; align-items: center; padding-right: 20px; font-size: 13px }
.row svg { width: 100%; height: 24px; overflow: visible }
.lane span { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
.lane path { fill: var(--shade) }
.lane .crash { stroke: var(--shade); stroke-width: 3 }
path { vector-effect: non-scaling-stroke }
.many { max-height: 70vh; overflow-y: auto; border-block: 1px solid var(--rule) }
.many .lane { font-size: 11px; line-height: 13px } .many svg { height: 13px }
.axis { position: relative; height: 20px; font-size: 11px; color: var(--dim) }
.axis span { position: absolute; top: 4px; transform: translateX(-50%); white-space: nowrap }
.spending svg { height: 90px }
.scale { display: flex; flex-direction: column; justify-content: space-between; height: 106px; text-align: right;
  font-size: 11px; color: var(--dim) }
.grid { stroke: var(--rule) } .area { fill: var(--working); opacity: .15 }
.line { fill: none; stroke: var(--working); stroke-width: 2 }
.tree ul { margin-left: 8px; padding-left: 10px; border-left: 1px solid var(--rule) }
.tree ul ul ul ul ul { margin: 0; padding: 0; border: 0 }
summary { display: grid; grid-template-columns: 116px minmax(0, 1fr) auto; gap: 0 8px; align-items: baseline; padding: 6px 0;
  border-top: 1px solid var(--rule); cursor: pointer }
summary:hover { background: var(--panel) }
summary span { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
summary .dim { font-size: 13px } summary .outcome { grid-column: 2 / 4 }
.state { font-size: 13px; font-weight: 600; color: var(--dim) }
.state::before { content: "▸ " } [open] > summary .state::before { content: "▾ " }
.is-done { color: var(--good) } .is-failed { color: var(--bad) } .is-working { color: var(--working) }
.is-asking, .is-unanswered, .is-parked { color: var(--ask) }
.story { margin-bottom: 8px; padding: 8px 12px; background: var(--panel); font-size: 14px }
.story li { margin-top: 6px } .story .text { padding-left: 12px }
.lines li { padding: 6px 0; border-top: 1px solid var(--rule) }
@media (max-width: 520px) { summary { grid-template-columns: minmax(0, 1fr) auto }
  summary .title { order: 1 } summary .outcome { order: 2 } summary .title, summary .outcome { grid-column: 1 / 3 } }
`;

type Story = Omit<TaskStory, "children">;

const MAX_PAGE_TASKS = 2000;
const MANY_TASKS = 30;
const MAX_STEPS = 50;
const ROW_CHARS = 200;
// The page has no script and fetches nothing, and this holds it to that.
const POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/** The report as one page that needs no other file. */
export function reportPage(home: Home, report: Report): string {
  const [tasks, ...rest] = headline(report);
  const stories = masked(readTasks(home, (stored) => storiesOf(stored, report)) ?? []);
  const leftOut = Object.values(report.counts).reduce((sum, count) => sum + count, 0) - stories.length;
  const period = periodOf(report);
  const lanes = lanesOf(home, report, period);
  const notes = report.notes.map(
    ({ seat, text }) => markup`<li class="text">${seat && markup`<b>${seat}</b> `}${text}</li>`,
  );
  const needs = [...report.needs.map(needRow), ...report.waits.map((why) => markup`<li class="text">${why}</li>`)];
  return markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="${POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>cotal-pi report, ${dayAndTime(report.at)}</title><style>${new Markup(STYLE)}</style></head><body>
<h1>${tasks}</h1>
<p>${rest.join(" ")} <span class="dim">From ${dayAndTime(report.since)} to ${dayAndTime(report.at)}.</span></p>
<h2>Needs you${needs.length > 3 && ` (${needs.length})`}</h2>
${needs.length > 0 ? markup`<ul class="needs">${needs}</ul>` : markup`<p>Nothing needs you.</p>`}
${lanes.length > 0 && markup`<h2>Timeline of ${counted(lanes.length, "seat")}</h2>${timelineChart(lanes, period)}<h2>Spending</h2>${spendingChart(lanes, period)}`}
${stories.length > 0 && markup`<h2>Tasks</h2><div class="tree">${tree(stories)}</div>`}
${leftOut > 0 && markup`<p class="dim">This leaves out ${counted(leftOut, "older task")}. See <code>cotal-pi tasks</code>.</p>`}
${notes.length > 0 && markup`<h2>Notes</h2><ul class="lines">${notes}</ul>`}
${lanes.length > 0 && markup`<h2>Last said</h2><ul class="lines">${report.seats.map(seatRow)}</ul>`}
</body></html>
`.source;
}

/** The latest tasks, and those of the report, so that a flood of tasks that went well hides none that failed. */
function storiesOf(stored: TaskQueries, report: Report): Story[] {
  const tasks = [...stored.list({ since: Date.parse(report.since), limit: MAX_PAGE_TASKS }), ...report.tasks];
  return [...new Set(tasks.sort((a, b) => a.createdAt.localeCompare(b.createdAt)).map(({ id }) => id))].flatMap(
    (id) => {
      const record = stored.get(id);
      return record ? stored.story(record) : [];
    },
  );
}

function lanesOf(home: Home, { seats, since, at }: Report, { from, to }: TimeSpan): ChartLane[] {
  const read = (outline: Outline): Omit<ChartLane, "seat"> => ({
    states: outline.states(),
    crashes: outline.crashes(),
    spending: outline.spending((to - from) / COLUMNS),
    end: outline.summary().lastEventAt ?? 0,
  });
  // The report has already noted a journal that cannot be read.
  const outlines = readOutlines(home, seats, Date.parse(since), read, []);
  return seats.flatMap((seat) => {
    const outline = outlines.get(seat.id);
    return outline ? { ...outline, seat, end: seat.state === null ? outline.end : Date.parse(at) } : [];
  });
}

/** The time of the work, with a little on each side. */
function periodOf({ since, at, work }: Report): TimeSpan {
  const [from, to] = [Date.parse(work?.from ?? since), Date.parse(work?.to ?? at)];
  const margin = Math.max((to - from) / 50, 500);
  return { from: from - margin, to: to + margin };
}

function needRow({ taskId, text, command }: Concern): Markup {
  return markup`<li><span class="text">${taskId && markup`<code class="dim">${shortId(taskId)}</code> `}${clip(text, 2000)}</span><code class="run">${command}</code></li>\n`;
}

function tree(stories: Story[]): Markup {
  const ids = new Set(stories.map(({ task }) => task.id));
  // In a long list, the few that did not go well would never be found.
  const ordered =
    stories.length > MANY_TASKS ? stories.toSorted((a, b) => Number(isSettled(a)) - Number(isSettled(b))) : stories;
  const byParent = Map.groupBy(ordered, ({ task: { parent } }) => (parent !== null && ids.has(parent) ? parent : null));
  const branch = (parent: string | null): Markup | undefined => {
    const rows = byParent.get(parent)?.map((story) => markup`<li>${taskRow(story)}${branch(story.task.id)}</li>\n`);
    return rows && (parent === null ? markup`<ol>${rows}</ol>` : markup`<ul>${rows}</ul>`);
  };
  return markup`${branch(null)}`;
}

function isSettled({ task: { state } }: Story): boolean {
  return state === "done" || state === "cancelled";
}

function taskRow({ task, steps }: Story): Markup {
  const { id, state, text, seat, from, to, costUsd, lastSaid, commits } = task;
  const skipped = steps.length - MAX_STEPS;
  const rows = steps.map(stepRow);
  if (skipped > 0) rows.splice(1, skipped, markup`<li class="dim">${counted(skipped, "step")} left out</li>`);
  if (commits.length > 0)
    rows.push(markup`<li><b>commits</b><p class="text">${commits.map(describeCommit).join("\n")}</p></li>`);
  return markup`<details><summary><span class="state is-${state}">${state}</span><span class="title">${clip(text, ROW_CHARS)}</span><span class="dim">${clip(seat ?? to, 24)} · ${dollars(costUsd)}</span><span class="dim outcome">${clip(outcomeOf(task), ROW_CHARS)}</span></summary>
<div class="story"><p class="dim"><code>${id}</code> from ${from} to ${to}</p><ol>${rows}${lastSaid && markup`<li><b>last said</b><p class="text">${lastSaid}</p></li>`}</ol></div></details>`;
}

function stepRow({ at, kind, state, seat, text }: TaskStep): Markup {
  return markup`<li><time>${dayAndTime(at)}</time> <b>${kind === "ended" ? state : STEP_WORDS[kind]}</b> ${seat}${text && markup`<p class="text">${text}</p>`}</li>`;
}

function branchRow(worktree: WorktreeStatus): Markup {
  return markup`<p class="dim text">${[describeBranch(worktree), ...worktree.files].join("\n")}</p>`;
}

function seatRow({ name, ref, state, costUsd, lastSaid, worktree }: SeatReport): Markup {
  return markup`<li><b>${shownName({ name, ref })}</b> <span class="dim">${state ?? "down"} · ${dollars(costUsd)}</span><p class="text">${lastSaid ?? "(nothing)"}</p>${worktree && branchRow(worktree)}</li>\n`;
}
