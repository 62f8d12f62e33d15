import { dollars, otherLastWords, span, standingOf, verdictOf } from "../../api/report-text.ts";
import type { TaskList } from "../../api/results.ts";
import { about, tokenCount } from "../../api/spent.ts";
import {
  FAILED_TESTS,
  isOpen,
  nameOf,
  type Need,
  shortId,
  STEP_WORDS,
  type Task,
  type TaskState,
  type TaskStep,
  type TimeSpent,
  whereLanded,
} from "../../api/task.ts";
import { describeCommit } from "../../api/worktree.ts";
import { counted } from "../../base/text.ts";
import { fit, labelled, pad, table, widthOf, withCommand } from "../layout.ts";
import { age, clock, type Colour, oneLine, paint, visible } from "../style.ts";

const STATE_COLOURS: Record<TaskState, Colour> = {
  queued: "dim",
  working: "cyan",
  asking: "yellow",
  done: "green",
  failed: "red",
  unanswered: "red",
  parked: "yellow",
  cancelled: "dim",
};
const HEADINGS = ["ID", "KEY", "STATE", "AGE", "FROM", "TO", "SEAT", "COST", "TEXT"] as const;
type Heading = (typeof HEADINGS)[number];
const MIN_TEXT_COLUMNS = 32;
const NAME_COLUMNS = 20;
const TEXT_COLUMNS = 120;
const NEED_COLUMNS = 300;
const LABEL_COLUMNS = 9;
const OUTPUT_LINES = 3;
const DIFF_COLOURS: Record<string, Colour> = { "+": "green", "-": "red", "@": "cyan", d: "bold" };

/** A review is named after the task that it is of, which may be among `others`. */
export function taskTable(tasks: readonly Task[], width: number, others: readonly Task[] = []): string {
  const names = new Map([...tasks, ...others].map((task) => [task.id, nameOf(task)]));
  const name = (text: string): string => fit(oneLine(text), NAME_COLUMNS);
  const cellsOf = (task: Task, hasTo: boolean): Record<Heading, string> => ({
    ID: fit(oneLine(shortId(task.id)), 40),
    KEY: oneLine(task.key ?? "-"),
    STATE: task.isReview && !isOpen(task) ? verdictOf(task) : paint(STATE_COLOURS[task.state], standingOf(task)),
    AGE: age(task.createdAt),
    FROM: name(task.from),
    TO: name(task.to),
    SEAT: name(task.seat ?? (hasTo ? "-" : task.to)),
    COST: about(task, dollars(task.costUsd)),
    TEXT: brief(
      task.isReview && task.parent ? `Review of ${names.get(task.parent) ?? shortId(task.parent)}` : task.text,
      TEXT_COLUMNS,
    ),
  });
  const rowsOf = (headings: Heading[]): string[][] => [
    headings.map((heading) => paint("dim", heading)),
    ...tasks
      .map((task) => cellsOf(task, headings.includes("TO")))
      .map((cells) => headings.map((heading) => cells[heading])),
  ];
  let shown = HEADINGS.filter((heading) => heading !== "KEY" || tasks.some(({ key }) => key));
  // Where the text would be crowded out, the columns that say least give way to it.
  const spare: Heading[] = new Set(tasks.map(({ from }) => from)).size > 1 ? ["TO", "FROM"] : ["FROM", "TO"];
  for (const heading of Number.isFinite(width) ? spare : []) {
    const before = Math.max(...table(rowsOf(shown.slice(0, -1)), Infinity).map(widthOf));
    if (width - before < MIN_TEXT_COLUMNS) shown = shown.filter((each) => each !== heading);
  }
  return table(rowsOf(shown), width).join("\n");
}

/** What `tasks --watch` shows. Tasks under way get their rows first, and the others share the rest. */
export function taskBoard(begun: TaskList, queued: TaskList, ended: TaskList, width: number, height: number): string {
  const count = ({ tasks, more }: TaskList): number => tasks.length + more;
  const room = Math.max(height - 3, 1);
  const active = begun.tasks.slice(0, room);
  const left = room - active.length;
  const next = queued.tasks.slice(0, Math.max(Math.floor(left / 2), left - ended.tasks.length));
  const latest = ended.tasks.toSorted((a, b) => (b.endedAt ?? "").localeCompare(a.endedAt ?? ""));
  const shown = [...active, ...next, ...latest.slice(0, left - next.length)];
  const top = fit(`${count(begun)} under way, ${count(queued)} queued, ${count(ended)} ended.`, width);
  return shown.length > 0 ? `${top}\n${taskTable(shown, width)}` : top;
}

/** For a terminal. A patch that is piped stays as git wrote it, so that it applies. */
export function diffView(diff: string): string {
  const lines = visible(diff).split("\n");
  return lines.map((line) => paint(DIFF_COLOURS[line.charAt(0)] ?? "none", line)).join("\n");
}

export function storyView(task: Task, { steps = [], children = [], time }: TaskList, width: number): string {
  const total =
    task.totalCostUsd > task.costUsd ? `, and ${dollars(task.totalCostUsd)} with all that was done for it` : "";
  const edits = task.protectedEdits.join(", ");
  const facts: [string, string | null][] = [
    ["key", task.key],
    ["state", [...new Set([task.state, standingOf(task)])].join(", ") + (task.reason ? `: ${task.reason}` : "")],
    ["from", task.from],
    ["to", task.to],
    ["seat", task.seat],
    ["cost", about(task, dollars(task.costUsd)) + total],
    ["tokens", task.tokens > 0 ? about(task, tokenCount(task.tokens)) : null],
    ["time", time ? timeText(time) : null],
    ["parent", task.parent && shortId(task.parent)],
    ["after", task.after.map(shortId).join(", ")],
    ["retry of", task.retryOf && shortId(task.retryOf)],
    ["text", task.text],
    ["question", task.question],
    ["answer", task.answer],
    ["result", whereLanded(task)],
    ["branch", task.branch],
    ["check", task.hasFlakyCheck ? "It is flaky: it failed, and passed when it was run again." : null],
    ["protected", edits && `It passes its check only with its own edits to ${edits}.`],
    ["commits", task.commits.map(describeCommit).join("\n")],
    ["last said", otherLastWords(task)],
  ];
  const lines = facts.flatMap(([name, value]) =>
    value ? labelled(paint("dim", pad(name, LABEL_COLUMNS)), visible(value), width) : [],
  );
  const story = steps.map((step) => labelled(paint("dim", clock(step.at)), visible(stepText(step)), width));
  const parts = [
    [paint("bold", oneLine(task.id)), ...lines],
    story,
    children.length > 0
      ? [
          children.some(({ isReview }) => isReview) ? "Handed on and reviews:" : "Handed on:",
          taskTable(children, width, [task]),
        ]
      : [],
  ];
  return parts.flatMap((part) => part.join("\n") || []).join("\n\n");
}

/** What waits for a person, and under it the command to run. */
export function needNote({ kind, id, seat, text, command }: Need, width: number): string {
  const [task, words] = [shortId(id), brief(text, NEED_COLUMNS)];
  const what = {
    question: `asks: ${words}`,
    unanswered: `did not answer task ${task}.${words ? ` It last said: ${words}` : ""}`,
    parked: `parked ${task}: ${words}`,
    stranded: `is retired, and task ${task} waits for it: ${words}`,
    blocking: words,
    notReverted: words,
    dialog: `had a dialog denied, since nobody answered in time: ${words}`,
  }[kind];
  return withCommand(paint("red", `! ${fit(oneLine(seat ?? task), 24)}`), oneLine(what), oneLine(command), width);
}

/** The start of a text that may be a megabyte long, on one line. */
export function brief(text: string, columns: number): string {
  return fit(oneLine(text.slice(0, columns * 4).trim()), columns);
}

/** Such as "12m: queue 3m, model 6m, tools 2m, check 40s". */
function timeText(time: TimeSpent): string {
  const parts = Object.entries(time).filter(([, ms]) => ms > 0);
  const length = (ms: number): string => (ms < 1000 ? `${ms}ms` : span(ms));
  const total = parts.reduce((sum, [, ms]) => sum + ms, 0);
  return total > 0
    ? `${length(total)}: ${parts.map(([name, ms]) => `${name.replace(/Ms$/, "")} ${length(ms)}`).join(", ")}`
    : "";
}

/** The command, and the tests that failed or else the end of what it printed. */
function checkText(text: string): string {
  const [command = "", ...lines] = text.split("\n").filter((line) => line.trim());
  const kept = lines.at(-1)?.startsWith(FAILED_TESTS) ? 1 : OUTPUT_LINES;
  const leftOut = lines.length - kept;
  const gap = leftOut > 0 ? [`(${counted(leftOut, "more line")} with --json)`] : [];
  return [command, ...gap, ...lines.slice(-kept).map((line) => brief(line, NEED_COLUMNS))].join("\n");
}

function stepText({ kind, state, seat, text }: TaskStep): string {
  if (kind === "sent") return STEP_WORDS.sent;
  if (kind === "ended") return state;
  if (kind === "checkFailed") return `${STEP_WORDS[kind]}: ${checkText(text)}`;
  if (kind === "begun" || kind === "gaveBack") return `${STEP_WORDS[kind]} by ${seat}`;
  const words = kind === "replied" || kind === "asked" ? `${seat} ${STEP_WORDS[kind]}` : STEP_WORDS[kind];
  return text ? `${words}: ${text}` : words;
}
