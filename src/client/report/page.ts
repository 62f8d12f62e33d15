import { commandLine } from "../../api/command-line.ts";
import {
  costAndTokens,
  countOf,
  dayAndTime,
  describeUnlanded,
  dollars,
  headline,
  isAllWell,
  ITEM_GROUPS,
  itemOutcome,
  needName,
  otherLastWords,
  OTHERS_TITLE,
  outcomeOf,
  resultWord,
  protectedEditsOf,
  standingOf,
  verdictOf,
  titleOf,
} from "../../api/report-text.ts";
import type { Concern, Item, Report, SeatReport } from "../../api/report.ts";
import { about } from "../../api/spent.ts";
import { shownName } from "../../api/status.ts";
import { shortId, STEP_WORDS, type Task, type TaskStep, type TaskStory } from "../../api/task.ts";
import { describeBranch, describeCommit, type WorktreeStatus } from "../../api/worktree.ts";
import { describe } from "../../base/errors.ts";
import { masked } from "../../base/masking.ts";
import { clip, counted } from "../../base/text.ts";
import type { Home } from "../../config/home.ts";
import { diffOf } from "../../git/results.ts";
import type { Outline } from "../../store/journal/outline.ts";
import { readTasks } from "../../tasks/queries.ts";
import type { Caller } from "../daemon-client.ts";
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
.story h3 { margin: 12px 0 4px; font-size: 14px }
.story pre { max-height: 70vh; margin: 4px 0; padding: 6px 0; overflow-y: auto; background: var(--page);
  font: 12px/1.4 ui-monospace, monospace; white-space: pre-wrap; tab-size: 2 }
pre > * { display: block; padding: 0 6px 0 calc(6px + 2ch); text-indent: -2ch; text-decoration: none }
ins { background: color-mix(in srgb, var(--good) 16%, transparent) }
del { background: color-mix(in srgb, var(--bad) 16%, transparent) }
pre i { color: var(--working); font-style: normal } pre b { margin-top: 8px }
.take { padding: 8px 12px; border-left: 3px solid var(--good); background: var(--panel) }
.lines li { padding: 6px 0; border-top: 1px solid var(--rule) }
@media (max-width: 520px) { summary { grid-template-columns: minmax(0, 1fr) auto }
  summary .title { order: 1 } summary .outcome { order: 2 } summary .title, summary .outcome { grid-column: 1 / 3 } }
`;

/** What the page holds beyond the report, by the id of each task. */
interface Details {
  stories: ReadonlyMap<string, TaskStory>;
  diffs: ReadonlyMap<string, string>;
}

const MAX_PAGE_ITEMS = 2000;
// A phone must still open the page.
const MAX_DIFFS = 300;
const MAX_DIFF_CHARS = 30_000;
const MAX_STEPS = 50;
const ROW_CHARS = 200;
// The page has no script and fetches nothing, and this holds it to that.
const POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/** The changes of the page's tasks. One that git cannot give says why in its place. */
export async function diffsFor({ home, env }: Caller, report: Report): Promise<Map<string, string>> {
  const changed = tasksOf(groupsOf(report)).filter(({ landed, branch, isReview }) => !isReview && (landed ?? branch));
  const records = readTasks(home, (stored) => changed.slice(0, MAX_DIFFS).flatMap(({ id }) => stored.get(id) ?? []));
  const diffs = new Map<string, string>();
  for (const record of records ?? []) diffs.set(record.id, masked(await diffOf(record, env).catch(describe)));
  return diffs;
}

/** The report as one page that needs no other file. */
export function reportPage(home: Home, report: Report, diffs: Details["diffs"] = new Map()): string {
  const [tasks, ...rest] = headline(report);
  const groups = groupsOf(report);
  const records = readTasks(home, (stored) =>
    tasksOf(groups)
      .flatMap(({ id }) => stored.get(id) ?? [])
      .map((record) => stored.story(record)),
  );
  const details = { diffs, stories: new Map(masked(records ?? []).map((story) => [story.task.id, story])) };
  const shown = groups.reduce((sum, { items }) => sum + items.length, 0);
  const leftOut = countOf(report.ownCounts) + countOf(report.otherCounts) - shown;
  const unlanded = report.unlanded.map((work) => markup`<li class="text">${describeUnlanded(work)}</li>`);
  const period = periodOf(report);
  const lanes = lanesOf(home, report, period);
  const notes = report.notes.map(
    ({ seat, text }) => markup`<li class="text">${seat && markup`<b>${seat}</b> `}${text}</li>`,
  );
  const needs = [
    ...report.needs.map((need) => needRow(need, report)),
    ...report.waits.map((why) => markup`<li class="text">${why}</li>`),
  ];
  return markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="${POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>cotal-pi report, ${dayAndTime(report.at)}</title><style>${new Markup(STYLE)}</style></head><body>
<h1>${tasks}</h1>
<p>${rest.join(" ")} <span class="dim">From ${dayAndTime(report.since)} to ${dayAndTime(report.at)}.</span></p>
${needs.length > 0 && markup`<h2>Needs you${needs.length > 3 && ` (${needs.length})`}</h2><ul class="needs">${needs}</ul>`}
${isAllWell(report) && markup`<p>Nothing needs you.</p>`}
${report.takeCommand && markup`<h2>Take the work</h2><p class="take"><code class="run">${report.takeCommand}</code></p>`}
<div class="tree">${groups.map(({ title, items }) => markup`<h2>${title}</h2><ol>${items.map((item) => itemRow(item, details))}</ol>`)}</div>
${leftOut > 0 && markup`<p class="dim">This leaves out ${counted(leftOut, "task")}. See <code>cotal-pi tasks</code>.</p>`}
${unlanded.length > 0 && markup`<h2>Not landed</h2><ul class="lines">${unlanded}</ul>`}
${lanes.length > 0 && markup`<h2>Timeline of ${counted(lanes.length, "seat")}</h2>${timelineChart(lanes, period)}<h2>Spending</h2>${spendingChart(lanes, period)}`}
${notes.length > 0 && markup`<h2>Notes</h2><ul class="lines">${notes}</ul>`}
${lanes.length > 0 && markup`<h2>Last said</h2><ul class="lines">${report.seats.map(seatRow)}</ul>`}
</body></html>
`.source;
}

/** Each group has a limit of its own, so that a flood of one kind of task hides no other. */
function groupsOf({ items }: Report): { title: string; items: Item[] }[] {
  const groups = ITEM_GROUPS.map(({ title, results }) => ({
    title,
    items: items.filter(({ task, result }) => task.byOperator && results.includes(result)),
  }));
  groups.push({ title: OTHERS_TITLE, items: items.filter(({ task }) => !task.byOperator) });
  const most = items.length > MAX_PAGE_ITEMS ? MAX_PAGE_ITEMS / 4 : MAX_PAGE_ITEMS;
  return groups.flatMap((group) => (group.items.length > 0 ? { ...group, items: group.items.slice(0, most) } : []));
}

function tasksOf(groups: { items: Item[] }[]): Task[] {
  return groups.flatMap(({ items }) => items.flatMap(({ task, folded }) => [task, ...folded]));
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

function needRow(need: Concern, report: Report): Markup {
  const name = needName(need, report);
  return markup`<li><span class="text">${name && markup`<code class="dim">${name}</code> `}${clip(need.text, 2000)}</span><code class="run">${need.command}</code></li>\n`;
}

/** What was handed on and the earlier tries stand under their task. A review stands inside the task that it is of. */
function itemRow(item: Item, details: Details): Markup {
  const row = (task: Task, word: string, outcome: string): Markup => {
    const below = item.folded
      .filter(({ id, parent, isReview }) => !isReview && (parent === task.id || id === task.retryOf))
      .map((each) => row(each, standingOf(each), outcomeOf(each)));
    const { state, key, seat, to, totalCostUsd } = task;
    return markup`<li><details><summary><span class="state is-${task.rejected ? "rejected" : state}">${word}</span><span class="title">${key && markup`<b>${key}</b> `}${clip(titleOf(task), ROW_CHARS)}</span><span class="dim">${clip(seat ?? to, 24)} · ${about(task, dollars(totalCostUsd))}</span><span class="dim outcome">${clip(outcome, ROW_CHARS)}</span></summary>
${storyOf(task, details)}</details>${below.length > 0 && markup`<ul>${below}</ul>`}</li>\n`;
  };
  const edits = protectedEditsOf(item);
  const warning = edits.length > 0 ? `Changed protected files: ${edits.join(", ")}. ` : "";
  return row(item.task, item.task.phase ?? resultWord(item.result), warning + itemOutcome(item));
}

function storyOf(task: Task, { stories, diffs }: Details): Markup {
  const { id, from, to, text, answer, reason, commits, hasFlakyCheck } = task;
  const { steps = [], children = [] } = stories.get(id) ?? {};
  const part = (title: string, body: Markup | Markup[] | false | undefined): Markup | false =>
    !!body && !(Array.isArray(body) && body.length === 0) && markup`<h3>${title}</h3>${body}`;
  const said = (words: string | null): Markup | false => !!words && markup`<p class="text">${words}</p>`;
  const check = steps.findLast(({ kind }) => kind === "checkPassed" || kind === "checkFailed");
  const rows = steps.map(stepRow);
  const skipped = steps.length - MAX_STEPS;
  if (skipped > 0) rows.splice(1, skipped, markup`<li class="dim">${counted(skipped, "step")} left out</li>`);
  return markup`<div class="story"><p class="dim"><code>${id}</code> from ${from} to ${to}</p>
${part("Task", said(clip(text, MAX_DIFF_CHARS)))}${part("Outcome", said(clip([reason, answer].filter(Boolean).join("\n"), MAX_DIFF_CHARS)))}
${part("Check", check && checkView(check, hasFlakyCheck))}${part("Review", children.filter(({ isReview }) => isReview).map(reviewView))}
${part("Commits", said(commits.map(describeCommit).join("\n")))}${part("Diff", diffView(task, diffs.get(id)))}
${part("Story", markup`<ol>${rows}</ol>`)}${part("Last said", said(otherLastWords(task)))}</div>`;
}

function checkView({ kind, text }: TaskStep, isFlaky: boolean): Markup {
  const [command, ...lines] = text.split("\n");
  const verdict =
    kind === "checkPassed" ? markup`<b class="is-done">passed</b>` : markup`<b class="is-failed">failed</b>`;
  return markup`<p><code>${command}</code> ${verdict}${isFlaky && ", but only when it was run again"}</p>${lines.length > 0 && markup`<pre>${lines.map((line) => markup`<span>${line}\n</span>`)}</pre>`}`;
}

function reviewView(review: Task): Markup {
  const { state, seat, to, answer, reason, endedAt } = review;
  const word = endedAt ? verdictOf(review) : "is asked";
  return markup`<p>${seat ?? to} <b class="is-${state}">${word}</b></p><p class="text">${clip(reason ?? answer ?? "", MAX_DIFF_CHARS)}</p>`;
}

function diffView(task: Task, diff: string | undefined): Markup | false {
  const whole = markup`<p class="dim">See all of it with <code class="run">${commandLine("tasks", [shortId(task.id)], ["--diff"])}</code></p>`;
  if (!diff) return diff === undefined && (task.landed ?? task.branch) !== null && whole;
  const lines = clip(diff, MAX_DIFF_CHARS)
    .split("\n")
    .map((line) => {
      if (/^(diff |index |--- (a\/|\/dev\/null)|\+\+\+ (b\/|\/dev\/null))/.test(line))
        return line.startsWith("diff ") && markup`<b>${line}\n</b>`;
      if (line.startsWith("+")) return markup`<ins>${line}\n</ins>`;
      if (line.startsWith("-")) return markup`<del>${line}\n</del>`;
      return line.startsWith("@@") ? markup`<i>${line}\n</i>` : markup`<span>${line}\n</span>`;
    });
  return markup`<pre class="diff">${lines}</pre>${diff.length > MAX_DIFF_CHARS && whole}`;
}

function stepRow({ at, kind, state, seat, text }: TaskStep): Markup {
  const isToldAbove = kind === "sent" || kind === "ended";
  return markup`<li><time>${dayAndTime(at)}</time> <b>${kind === "ended" ? state : STEP_WORDS[kind]}</b> ${seat}${!isToldAbove && text && markup`<p class="text">${text}</p>`}</li>`;
}

function branchRow(worktree: WorktreeStatus): Markup {
  return markup`<p class="dim text">${[describeBranch(worktree), ...worktree.files].join("\n")}</p>`;
}

function seatRow(seat: SeatReport): Markup {
  const { name, ref, state, lastSaid, worktree } = seat;
  return markup`<li><b>${shownName({ name, ref })}</b> <span class="dim">${state ?? "down"} · ${costAndTokens(seat)}</span><p class="text">${lastSaid ?? "(nothing)"}</p>${worktree && branchRow(worktree)}</li>\n`;
}
