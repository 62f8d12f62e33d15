import { dollars } from "../../api/report.ts";
import {
  type Need,
  shortId,
  STEP_WORDS,
  type Task,
  type TaskState,
  type TaskStep,
  whereLanded,
} from "../../api/task.ts";
import { describeCommit } from "../../api/worktree.ts";
import { fit, labelled, pad, table, withCommand } from "../layout.ts";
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
const HEADINGS = ["ID", "STATE", "AGE", "FROM", "TO", "SEAT", "COST", "TEXT"];
const NAME_COLUMNS = 20;
const TEXT_COLUMNS = 120;
const NEED_COLUMNS = 300;
const LABEL_COLUMNS = 9;

export function taskTable(tasks: readonly Task[], width: number): string {
  const rows = tasks.map(({ id, key, phase, state, createdAt, from, to, seat, costUsd, text }) => [
    fit(oneLine(shortId(id)), 40),
    paint(STATE_COLOURS[state], phase === "blocked" ? phase : state),
    age(createdAt),
    ...[from, to, seat ?? "-"].map((name) => fit(oneLine(name), NAME_COLUMNS)),
    dollars(costUsd),
    brief(key ? `${key} ${text}` : text, TEXT_COLUMNS),
  ]);
  return table([HEADINGS.map((heading) => paint("dim", heading)), ...rows], width).join("\n");
}

export function storyView(task: Task, steps: readonly TaskStep[], children: readonly Task[], width: number): string {
  const facts: [string, string | null][] = [
    ["key", task.key],
    ["state", task.state + (task.phase ? `, ${task.phase}` : "") + (task.reason ? `: ${task.reason}` : "")],
    ["from", task.from],
    ["to", task.to],
    ["seat", task.seat],
    ["cost", dollars(task.costUsd)],
    ["parent", task.parent && shortId(task.parent)],
    ["after", task.after.map(shortId).join(", ")],
    ["retry of", task.retryOf && shortId(task.retryOf)],
    ["text", task.text],
    ["question", task.question],
    ["answer", task.answer],
    ["result", whereLanded(task)],
    ["branch", task.branch],
    ["check", task.hasFlakyCheck ? "It is flaky: it failed, and passed when it was run again." : null],
    ["commits", task.commits.map(describeCommit).join("\n")],
    ["last said", task.state === "done" ? null : task.lastSaid],
  ];
  const lines = facts.flatMap(([name, value]) =>
    value ? labelled(paint("dim", pad(name, LABEL_COLUMNS)), visible(value), width) : [],
  );
  const story = steps.map((step) => labelled(paint("dim", clock(step.at)), visible(stepText(step)), width));
  const parts = [
    [paint("bold", oneLine(task.id)), ...lines],
    story,
    children.length > 0 ? ["Handed on:", taskTable(children, width)] : [],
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
    dialog: `had a dialog denied, since nobody answered in time: ${words}`,
  }[kind];
  return withCommand(paint("red", `! ${fit(oneLine(seat ?? task), 24)}`), oneLine(what), oneLine(command), width);
}

/** The start of a text that may be a megabyte long, on one line. */
export function brief(text: string, columns: number): string {
  return fit(oneLine(text.slice(0, columns * 4).trim()), columns);
}

function stepText({ kind, state, seat, text }: TaskStep): string {
  if (kind === "sent") return STEP_WORDS.sent;
  if (kind === "ended") return state;
  if (kind === "begun" || kind === "gaveBack") return `${STEP_WORDS[kind]} by ${seat}`;
  const words = kind === "replied" || kind === "asked" ? `${seat} ${STEP_WORDS[kind]}` : STEP_WORDS[kind];
  return text ? `${words}: ${text}` : words;
}
