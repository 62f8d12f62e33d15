import MarkdownIt from "markdown-it";
import type { Entry, Reading } from "./entry.ts";
import { keyInTitle } from "./keys.ts";

/** The lines of an outermost list item, counted from 0. */
interface Span {
  start: number;
  end: number;
  list: number;
  /** The heading above it, if that says that its items are done or given up. */
  under: "done" | "dropped" | undefined;
}

const MARKER = /^\s*(?:[-*+]|\d+[.)])\s*/;
const BOX = /^\[\s*([xX✓✔~/-]?)\s*\](?![([])\s*/;
const DONE_HEADING = /^\P{L}*(?:done|completed?|closed|finished|shipped)\P{L}*$/iu;

const DROPPED_HEADING =
  /^\P{L}*(?:won['’]?t ?(?:do|fix)|not (?:doing|planned)|cancell?ed|rejected|dropped|abandoned|out of scope)\P{L}*$/iu;

export function readMarkdown(text: string): Reading {
  const lines = text
    .replace(/^---\n\w+:[^]*?\n---$/m, (matter, at) => (at === 0 ? matter.replace(/.+/g, "") : matter))
    .split("\n");
  const regular = lines.map(asMarkdown);
  const spans = spansOf(regular);
  const hasBox = ({ start, end }: Span): boolean => regular.slice(start, end).some((line) => boxOf(line) !== undefined);
  const checklists = new Set(spans.filter(hasBox).map(({ list }) => list));

  const warnings: string[] = [];
  const entries = spans.flatMap(({ start, end, list, under }): Entry[] => {
    const first = regular[start] ?? "";
    const written = first.replace(MARKER, "").replace(BOX, "").trim();
    const body = dedented(lines.slice(start + 1, end));
    const title = written || body.trim().split("\n", 1)[0];
    if (!title) return [];
    // An item with no box of its own is closed once all the boxes in it are checked.
    const boxes = (boxOf(first) === undefined ? regular.slice(start, end) : [first]).flatMap(
      (line) => boxOf(line) ?? [],
    );
    const isChecked = boxes.length > 0 ? boxes.every((box) => box === "checked") : under === "done";
    const isNote = checklists.size > 0 && !checklists.has(list);
    const open = regular.slice(start, end).findIndex((line) => boxOf(line) === "empty");
    if (isChecked && open > 0)
      warnings.push(
        `Line ${start + open + 1} is not checked, but is skipped with the checked item that it belongs to.`,
      );
    const kind =
      isChecked || (under === "dropped" && !isNote) || /^~~.*~~/.test(title) ? "closed" : isNote ? "note" : "open";
    const rest = written ? body : body.replace(title, "");
    return [{ line: start + 1, ...keyInTitle(title), body: rest, bodyLine: start + 2, kind, after: [] }];
  });
  return { format: checklists.size > 0 ? "a Markdown checklist" : "a Markdown list", entries, warnings };
}

function spansOf(lines: readonly string[]): Span[] {
  // People indent whole lists, and mean no code by it.
  const margin = marginOf(lines.filter((line) => /^\s*(?:[-*+]|\d+[.)])\s/.test(line)));
  const flush = lines.map((line) => " ".repeat(Math.max(indentOf(line) - margin, 0)) + line.trimStart());
  const tokens = new MarkdownIt({ html: true }).disable("inline").parse(flush.join("\n"), {});
  const spans: Span[] = [];
  let list = 0;
  let section: { level: string; under: Span["under"] } | undefined;
  for (const [index, { type, tag, level, map }] of tokens.entries()) {
    if (type === "heading_open" && level === 0 && (!section?.under || tag <= section.level)) {
      const heading = tokens[index + 1]?.content ?? "";
      section = {
        level: tag,
        under: DONE_HEADING.test(heading) ? "done" : DROPPED_HEADING.test(heading) ? "dropped" : undefined,
      };
    }
    if (level === 0 && map && !type.endsWith("list_open")) list++;
    if (!map || level !== (type === "list_item_open" ? 1 : 0) || type.endsWith("list_open")) continue;
    const [[start, end], last] = [map, spans.at(-1)];
    // Markdown wants three spaces under "1.", and people type two.
    const belongsToLast = last?.end === start && indentOf(lines[start]) >= indentOf(lines[last.start]) + 2;
    if (belongsToLast) last.end = end;
    else if (type === "list_item_open") spans.push({ start, end, list, under: section?.under });
  }
  return spans;
}

/** Spells the start of a line as Markdown does, where a word processor or a hurried hand has not. */
function asMarkdown(line: string): string {
  return line
    .replace(/^\s*(?:[-*+]\s+)?/, (start) => start.replace(/[^\t*+-]/g, " "))
    .replace(/^(\s*)[•◦▪●–—]\s+/, "$1- ")
    .replace(/^(\s*)(?:[-*+]\s*)?([☐☑☒✅])\uFE0F?/u, (_, indent, box) => `${indent}- [${box === "☐" ? " " : "x"}] `)
    .replace(/^(\s*)[-*+]?(?=\[[\sxX]?\](?![([:]))/, "$1- ");
}

function boxOf(line: string): "checked" | "empty" | undefined {
  const [, mark] = (MARKER.test(line) && BOX.exec(line.replace(MARKER, ""))) || [];
  return mark === undefined ? undefined : mark === "" || mark === "/" || mark === "~" ? "empty" : "checked";
}

function indentOf(line = ""): number {
  return line.slice(0, line.length - line.trimStart().length).replaceAll("\t", "    ").length;
}

function marginOf(lines: readonly string[]): number {
  return lines.reduce((least, line) => (line.trim() ? Math.min(least, indentOf(line)) : least), Infinity);
}

function dedented(lines: readonly string[]): string {
  const margin = marginOf(lines);
  return lines
    .map((line) => (line.trim() ? " ".repeat(indentOf(line) - margin) + line.trim() : ""))
    .join("\n")
    .trimEnd();
}
