import type { Concern, Report, SeatReport } from "../api/report.ts";
import { clip, dayAndTime, dollars, headline, outcomeOf } from "../api/report-words.ts";
import { shownName } from "../api/shown-name.ts";
import { shortId, STEP_WORDS, type TaskStep, type TaskStory } from "../api/task.ts";
import { describeBranch, describeCommit, type WorktreeStatus } from "../api/worktree.ts";
import { counted } from "../base/counted.ts";
import { masked } from "../base/masking.ts";
import type { Home } from "../config/home.ts";
import type { Outline } from "../journal/outline.ts";
import { readTasks, type TaskQueries } from "../tasks/queries.ts";
import { type Lane, spendingChart, timelineChart } from "./charts.ts";
import { readOutlines } from "./gather.ts";
import { Markup, markup } from "./markup.ts";
import { STYLE } from "./page-style.ts";
import { COLUMNS, type Period } from "./timeline.ts";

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

function lanesOf(home: Home, { seats, since, at }: Report, { from, to }: Period): Lane[] {
  const read = (outline: Outline): Omit<Lane, "seat"> => ({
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
function periodOf({ since, at, work }: Report): Period {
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
