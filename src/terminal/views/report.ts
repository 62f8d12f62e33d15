import { type Advice, commandLine, fixLine } from "../../api/command-line.ts";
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
import { shortId, type Task, type TaskState } from "../../api/task.ts";
import { describeBranch } from "../../api/worktree.ts";
import { fit, fitName, pad, widthOf, wrap } from "../layout.ts";
import { type Colour, oneLine, paint } from "../style.ts";

interface Section {
  title: string;
  colour: Colour;
  /** Each entry is one line or a few, and the most important comes first. */
  entries: string[][];
  total: number;
  /** The command that shows the entries that do not fit. */
  rest: string;
  /** It gets room half as fast as the others. */
  isMinor?: boolean;
}

const INDENT = "  ";
const NAME_COLUMNS = 16;
// What a line holds when no terminal sets a width.
const PIPED_COLUMNS = 160;
const MIN_TEXT_COLUMNS = 12;
const NEED_LINES = 3;

/** The whole report in at most `height` lines. What needs a person gets its room first. */
export function reportScreen(report: Report, columns: number, height: number): string {
  const width = Math.min(columns, PIPED_COLUMNS);
  const top = fill([...headline(report), paint("dim", `Since ${dayAndTime(report.since)}.`)], width);
  if (report.needs.length + report.waits.length === 0) top.push(paint("green", "Nothing needs you."));
  const sections = sectionsOf(report, width, height).filter(({ total }) => total > 0);
  const counts = share(sections, height - top.length);
  const body = sections.flatMap(({ title, colour, entries, total, rest }, index) => {
    const shown = entries.slice(0, counts[index]);
    const more = shown.length < total ? paint("dim", `  ${shown.length} of ${total}. See: ${rest}`) : "";
    return [fit(paint(colour, title) + more, width), ...shown.flat()];
  });
  return [...top, ...body].slice(0, height).join("\n");
}

function sectionsOf(report: Report, width: number, height: number): Section[] {
  const { needs, waitAdvice: waits, notes, seats, tasks, counts } = report;
  const inNeed = new Set(needs.map(({ taskId }) => taskId));
  const ofTasks = (title: string, colour: Colour, states: TaskState[]): Section => {
    const all = states.flatMap((state) => tasks.filter((task) => task.state === state).reverse());
    const others = all.filter(({ id }) => !inNeed.has(id));
    const present = states.filter((state) => counts[state] > 0);
    return {
      title,
      colour,
      entries: taskLines(others.slice(0, height), width),
      // Where even the latest all need a person, the older ones are found with those.
      total: others.length && states.reduce((sum, state) => sum + counts[state], 0) - (all.length - others.length),
      rest: commandLine("tasks", [], present.length === 1 ? ["--state", ...present] : []),
    };
  };
  const speakers = seats.toSorted((a, b) => (b.lastSaidAt ?? "").localeCompare(a.lastSaidAt ?? "")).slice(0, height);
  const branches = seats
    .flatMap(({ name, ref, worktree }) => {
      const shown = shownName({ name, ref });
      const owner = shown === name ? "" : `${shown}, on `;
      return worktree && worktree.ahead + worktree.changed > 0 ? { ...worktree, owner } : [];
    })
    .sort((a, b) => b.ahead - a.ahead);
  const noteLines = notes.slice(0, height).map(({ seat, text }) => [line(seat ? `${seat}: ${text}` : text, width)]);
  return [
    {
      title: "NEEDS YOU",
      colour: "yellow",
      entries: needs.slice(0, height).map((need) => needLines(need, width)),
      total: needs.length,
      rest: commandLine("report", [], ["--html", "report.html"]),
    },
    {
      title: "HELD UP",
      colour: "yellow",
      entries: waits.slice(0, height).map((why) => waitLines(why, width)),
      total: waits.length,
      rest: commandLine("status"),
    },
    ofTasks("FAILED", "red", ["failed", "unanswered", "parked"]),
    ofTasks("STILL OPEN", "cyan", ["asking", "working", "queued"]),
    ofTasks("DONE", "green", ["done"]),
    {
      title: "BRANCHES",
      colour: "bold",
      entries: branches.slice(0, height).map((worktree) => [line(worktree.owner + describeBranch(worktree), width)]),
      total: branches.length,
      rest: commandLine("status"),
    },
    {
      title: "NOTES",
      colour: "bold",
      entries: noteLines,
      total: notes.length,
      rest: commandLine("report", [], ["--json"]),
      isMinor: true,
    },
    {
      title: "LAST SAID",
      colour: "bold",
      entries: seatLines(speakers, width),
      total: seats.length,
      rest: commandLine("logs"),
      isMinor: true,
    },
  ];
}

/** How many entries of each section fit. The first may take half of the room, and the rest is dealt out in turns. */
function share(sections: Section[], height: number): number[] {
  const counts = sections.map(() => 0);
  let room = height - sections.length;
  const deal = (index: number, keep: number): boolean => {
    const count = counts[index] ?? 0;
    const lines = sections[index]?.entries[count]?.length ?? Infinity;
    if (lines > room - keep) return false;
    room -= lines;
    counts[index] = count + 1;
    return true;
  };
  for (const half = Math.floor(room / 2); deal(0, half););
  for (let turn = 0; turn < 2 * height; turn++)
    sections.forEach(({ isMinor }, index) => (!isMinor || turn % 2 === 0) && deal(index, 0));
  return counts;
}

/** A command is never cut. It gets a line of its own when it would crowd out the text. */
function needLines({ kind, taskId, text, command }: Omit<Concern, "seat">, width: number): string[] {
  const said = plain(taskId ? `${shortId(taskId)}  ${text}` : text);
  const run = oneLine(command);
  const room = width - INDENT.length - widthOf(run) - 2;
  return widthOf(said) <= room
    ? [`${INDENT}${said}  ${paint("bold", run)}`]
    : [
        ...(kind === "unanswered" ? [line(said, width)] : paragraph(said, width)),
        `${INDENT.repeat(3)}${paint("bold", run)}`,
      ];
}

function waitLines({ message, fix }: Advice, width: number): string[] {
  return fix
    ? needLines({ kind: "stopped", taskId: null, text: message, command: fixLine(fix) }, width)
    : paragraph(plain(message), width);
}

/** A question or a reason that is cut after one line cannot be acted on. */
function paragraph(text: string, width: number): string[] {
  const [first = "", ...rest] = wrap(text, Math.max(width - 2 * INDENT.length, 2), { hard: true }).split("\n");
  const later =
    rest.length < NEED_LINES ? rest : [...rest.slice(0, NEED_LINES - 2), rest.slice(NEED_LINES - 2).join(" ")];
  return [line(first, width), ...later.map((each) => fit(INDENT.repeat(2) + each, width))];
}

function taskLines(tasks: Task[], width: number): string[][] {
  const names = column(
    tasks.map(({ seat, to }) => seat ?? to),
    NAME_COLUMNS,
  );
  const ids = column(
    tasks.map(({ id }) => shortId(id)),
    NAME_COLUMNS,
  );
  const costs = column(
    tasks.map(({ costUsd }) => dollars(costUsd)),
    Infinity,
  );
  const taken = INDENT.length + widthOf(`${ids[0]}${names[0]}${costs[0]}`) + 8;
  const room = Math.max(width - taken, 2 * MIN_TEXT_COLUMNS);
  const spare = room - widthOf(column(tasks.map(outcomeOf), room)[0] ?? "");
  const texts = column(
    tasks.map(({ text }) => text),
    Math.max(Math.floor(room / 3), MIN_TEXT_COLUMNS, spare),
  );
  const outcomes = column(tasks.map(outcomeOf), room - widthOf(texts[0] ?? ""));
  return tasks.map((_, index) => [
    fit(INDENT + [ids, names, texts, outcomes, costs].map((cells) => cells[index]).join("  "), width),
  ]);
}

function seatLines(seats: SeatReport[], width: number): string[][] {
  const names = column(
    seats.map((seat) => fitName(plain(shownName(seat)), NAME_COLUMNS)),
    NAME_COLUMNS,
  );
  const states = column(
    seats.map(({ state }) => state ?? "down"),
    Infinity,
  );
  return seats.map(({ lastSaid }, index) => [
    line(`${names[index]}  ${states[index]}  ${lastSaid ?? "(nothing)"}`, width),
  ]);
}

function column(texts: string[], most: number): string[] {
  const cells = texts.map((text) => fit(plain(text), most));
  const widest = Math.max(...cells.map((cell) => widthOf(cell)));
  return cells.map((cell) => pad(cell, widest));
}

function line(text: string, width: number): string {
  return fit(INDENT + plain(text), width);
}

function plain(text: string): string {
  return oneLine(clip(text, 2 * PIPED_COLUMNS));
}

/** As many sentences on a line as fit. */
function fill(sentences: string[], width: number): string[] {
  const lines: string[] = [];
  for (const sentence of sentences) {
    const joined = `${lines.at(-1)}  ${sentence}`;
    if (lines.length > 0 && widthOf(joined) <= width) lines[lines.length - 1] = joined;
    else lines.push(...wrap(sentence, width).split("\n"));
  }
  return lines;
}
