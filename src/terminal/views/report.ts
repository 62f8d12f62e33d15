import { type Advice, commandLine, fixLine } from "../../api/command-line.ts";
import {
  countOf,
  dayAndTime,
  describeUnlanded,
  dollars,
  FAILURES,
  headline,
  isAllWell,
  ITEM_GROUPS,
  itemOutcome,
  needName,
  OTHERS_TITLE,
  protectedEditsOf,
  resultWord,
  titleOf,
} from "../../api/report-text.ts";
import type { Concern, Item, ItemResult, Report, SeatReport } from "../../api/report.ts";
import { about } from "../../api/spent.ts";
import { shownName } from "../../api/status.ts";
import { nameOf } from "../../api/task.ts";
import { byLandingBranch, describeBranch } from "../../api/worktree.ts";
import { clip } from "../../base/text.ts";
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
const MAX_COLUMNS = 160;
// Where no terminal sets a width, nothing is cut, and a longer cell than this sticks out of its column.
const PADDED_COLUMNS = 60;
const MIN_TEXT_COLUMNS = 12;
const NEED_LINES = 3;
const GROUP_COLOURS: Record<string, Colour> = {
  Failed: "red",
  Blocked: "yellow",
  "Still open": "cyan",
  Landed: "green",
  Done: "green",
};

/** The report in at most `height` lines, which like `columns` may be infinite. What needs a person gets its room first. */
export function reportScreen(report: Report, columns: number, height: number): string {
  const width = Number.isFinite(columns) ? Math.min(columns, MAX_COLUMNS) : columns;
  const top = fill([...headline(report), paint("dim", `Since ${dayAndTime(report.since)}.`)], width);
  if (isAllWell(report)) top.push(paint("green", "Nothing needs you."));
  const sections = sectionsOf(report, width, height).filter(({ total }) => total > 0);
  const last = report.takeCommand ? [`Take the work with: ${paint("bold", oneLine(report.takeCommand))}`] : [];
  const room = height - last.length;
  const counts = Number.isFinite(room) ? share(sections, room - top.length) : [];
  const body = sections.flatMap(({ title, colour, entries, total, rest }, index) => {
    const shown = entries.slice(0, counts[index]);
    const more = shown.length < total ? paint("dim", `  ${shown.length} of ${total}. See: ${rest}`) : "";
    return [fit(paint(colour, title) + more, width), ...shown.flat()];
  });
  return [...[...top, ...body].slice(0, room), ...last].join("\n");
}

function sectionsOf(report: Report, width: number, height: number): Section[] {
  const { needs, waitAdvice: waits, notes, seats, ownCounts, otherCounts, unlanded } = report;
  // A list is cut at its end, and what the person has merged is no news.
  const items = report.items.toSorted((a, b) => Number(a.isMerged) - Number(b.isMerged));
  const inNeed = new Set(needs.map(({ taskId }) => taskId));
  const ofItems = (title: string, all: Item[], count: number, results: readonly ItemResult[]): Section => {
    const others = all.filter(({ task }) => !inNeed.has(task.id));
    return {
      title: title.toUpperCase(),
      colour: GROUP_COLOURS[title] ?? "bold",
      entries: itemLines(others.slice(0, height), width),
      // Where even the latest all need a person, the older ones are found with those.
      total: others.length && count - (all.length - others.length),
      rest: commandLine(
        "tasks",
        [],
        results.length > 0 ? ["--state", results.join(",").replace("noChange", "no-change")] : [],
      ),
    };
  };
  const own = ITEM_GROUPS.map(({ title, results }) => {
    const all = results.flatMap((wanted) => items.filter(({ task, result }) => task.byOperator && result === wanted));
    return ofItems(title, all, countOf(ownCounts, results), [...new Set(all.map(({ result }) => result))]);
  });
  const ofOthers = items
    .filter(({ task }) => !task.byOperator)
    .sort((a, b) => Number(isFailure(b.result)) - Number(isFailure(a.result)));
  const speakers = seats.toSorted((a, b) => (b.lastSaidAt ?? "").localeCompare(a.lastSaidAt ?? "")).slice(0, height);
  const branches = byLandingBranch(seats)
    .flatMap(({ seat, worktree }) => {
      const shown = shownName(seat);
      const owner = shown === seat.name ? "" : `${shown}, on `;
      return worktree.ahead + worktree.changed > 0 ? { ...worktree, owner } : [];
    })
    .sort((a, b) => b.ahead - a.ahead);
  const edits = items.flatMap((item) => {
    const files = protectedEditsOf(item).join(", ");
    return files && !item.isMerged ? `${nameOf(item.task)} passes its check only with its own edits to ${files}` : [];
  });
  const noteLines = notes.slice(0, height).map(({ seat, text }) => [line(seat ? `${seat}: ${text}` : text, width)]);
  return [
    {
      title: "NEEDS YOU",
      colour: "yellow",
      entries: needs.slice(0, height).map((need) => needLines(need, needName(need, report), width)),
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
    {
      title: "PROTECTED FILES CHANGED",
      colour: "yellow",
      entries: edits.slice(0, height).map((text) => paragraph(plain(text, width), width)),
      total: edits.length,
      rest: `${commandLine("report")} | less`,
    },
    ...own,
    ofItems(OTHERS_TITLE, ofOthers, countOf(otherCounts), []),
    {
      title: "NOT LANDED",
      colour: "yellow",
      entries: unlanded.slice(0, height).map((work) => [line(describeUnlanded(work), width)]),
      total: unlanded.length,
      rest: `${commandLine("report")} | less`,
    },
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
function needLines(
  { kind, text, command }: Pick<Concern, "kind" | "text" | "command">,
  name: string | undefined,
  width: number,
): string[] {
  const said = plain(name ? `${name}  ${text}` : text, width);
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
    ? needLines({ kind: "stopped", text: message, command: fixLine(fix) }, undefined, width)
    : paragraph(plain(message, width), width);
}

/** A question or a reason that is cut after one line cannot be acted on. */
function paragraph(text: string, width: number): string[] {
  const [first = "", ...rest] = wrap(text, Math.max(width - 2 * INDENT.length, 2), { hard: true }).split("\n");
  const later =
    rest.length < NEED_LINES ? rest : [...rest.slice(0, NEED_LINES - 2), rest.slice(NEED_LINES - 2).join(" ")];
  return [line(first, width), ...later.map((each) => fit(INDENT.repeat(2) + each, width))];
}

function isFailure(result: ItemResult): boolean {
  return FAILURES.includes(result);
}

function itemLines(items: Item[], width: number): string[][] {
  const cells = (most: number, textOf: (item: Item) => string): string[] => column(items.map(textOf), most);
  const keys = cells(Infinity, ({ task }) => nameOf(task));
  const seats = cells(Number.isFinite(width) ? NAME_COLUMNS : width, ({ task }) => task.seat ?? task.to);
  const costs = cells(Infinity, ({ task }) => about(task, dollars(task.totalCostUsd)));
  const said = items.map((item) =>
    plain((item.task.byOperator ? "" : `${resultWord(item.result)}: `) + itemOutcome(item), width),
  );
  const room = Math.max(width - INDENT.length - widthOf(`${keys[0]}${seats[0]}${costs[0]}`) - 8, 2 * MIN_TEXT_COLUMNS);
  const spare = Number.isFinite(room) ? room - widthOf(column(said, room)[0] ?? "") : room;
  const titles = cells(Math.max(Math.floor(room * 0.4), MIN_TEXT_COLUMNS, spare), ({ task }) => titleOf(task));
  const outcomeRoom = room - widthOf(titles[0] ?? "");
  const outcomes = column(said, outcomeRoom);
  const row = (...parts: (string | undefined)[]): string => fit(INDENT + parts.join("  "), width);
  return items.map(({ result, task }, at) => {
    const why = said[at] ?? "";
    if (!isFailure(result) || widthOf(why) <= outcomeRoom)
      return [row(keys[at], seats[at], titles[at], outcomes[at], costs[at])];
    // The end of a reason names the test that failed.
    const title = pad(fit(plain(titleOf(task), width), room + 2), room + 2);
    const reason = paragraph(why, width - 2 * INDENT.length).map((each) => INDENT.repeat(2) + each);
    return [row(keys[at], seats[at], title, costs[at]), ...reason];
  });
}

function seatLines(seats: SeatReport[], width: number): string[][] {
  const names = column(
    seats.map((seat) => fitName(oneLine(shownName(seat)), NAME_COLUMNS)),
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
  const cells = texts.map((text) => fit(plain(text, most), most));
  const widths = cells.map((cell) => widthOf(cell)).filter((each) => Number.isFinite(most) || each <= PADDED_COLUMNS);
  const widest = widths.reduce((a, b) => Math.max(a, b), 0);
  return cells.map((cell) => pad(cell, widest));
}

function line(text: string, width: number): string {
  return fit(INDENT + plain(text, width), width);
}

/** A text may be a megabyte long, of which a screen shows only the start. */
function plain(text: string, width: number): string {
  return oneLine(Number.isFinite(width) ? clip(text, NEED_LINES * MAX_COLUMNS) : text);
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
