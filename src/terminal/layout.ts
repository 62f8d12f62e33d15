import { stripVTControlCharacters } from "node:util";
import type stringWidth from "string-width";
import type wrapAnsi from "wrap-ansi";
import { type Advice, adviceText, fixLine, leadUpTo } from "../api/command-line.ts";
import { oneLine, visible } from "./style.ts";

// Both libraries set up Unicode's tables as they load, which takes a tenth of the time of a whole command.
const measure: typeof stringWidth = (text) => require("string-width").default(text);
export const wrap: typeof wrapAnsi = (...args) => require("wrap-ansi").default(...args);

const ONE_COLUMN_EACH = /^[ -~·…]*$/;

/** How many columns of a terminal the text takes. */
export function widthOf(text: string): number {
  const plain = stripVTControlCharacters(text);
  return ONE_COLUMN_EACH.test(plain) ? plain.length : measure(text);
}

const GAP = "  ";
const MIN_TEXT_COLUMNS = 20;
const MIN_SPACE_COLUMNS = 5;

/** Columns are as wide as their widest cell, and a line that would not fit is cut. */
export function table(rows: string[][], width: number): string[] {
  const widths = rows[0]?.map((_, column) => Math.max(...rows.map((row) => widthOf(row[column] ?? "")))) ?? [];
  return rows.map((row) =>
    fit(
      row
        .map((cell, column) => pad(cell, widths[column] ?? 0))
        .join(GAP)
        .trimEnd(),
      width,
    ),
  );
}

/** The text beside its label, with every later line indented, so that none can pass for another entry. */
export function labelled(label: string, text: string, width: number): string {
  const beside = widthOf(label) + GAP.length;
  const isCramped = width - beside < MIN_TEXT_COLUMNS;
  const indent = " ".repeat(isCramped ? GAP.length : beside);
  const wrapped = Number.isFinite(width) ? wrap(text, Math.max(width - indent.length, 2), { hard: true }) : text;
  return `${label}${isCramped ? `\n${indent}` : GAP}${wrapped.replaceAll("\n", `\n${indent}`)}`;
}

/** As `labelled`, with a command on a line of its own. That line is never broken, which would spoil it for pasting. */
export function withCommand(label: string, text: string, command: string, width: number): string {
  const beside = widthOf(label) + GAP.length;
  const indent = " ".repeat(beside + Math.max(widthOf(command), MIN_TEXT_COLUMNS) <= width ? beside : GAP.length);
  return `${labelled(label, text, width)}\n${indent}${command}`;
}

/** As `labelled`, for a reason that may end with its own remedy. */
export function advised(label: string, { message, fix }: Advice, width: number): string {
  const plain = labelled(label, visible(adviceText({ message, fix })), width);
  const command = fix ? visible(fixLine(fix)) : "";
  return fix && !plain.includes(command) ? withCommand(label, visible(leadUpTo(fix, message)), command, width) : plain;
}

export function fit(text: string, width: number): string {
  if (widthOf(text) <= width) return text;
  const [kept] = wrap(text, Math.max(width - 1, 2), { hard: true, wordWrap: false, trim: false }).split("\n");
  return `${kept}…`;
}

/** As `fit`, for a name that may have its space in front. The space is cut first, since a team's seats all share it. */
export function fitName(shown: string, width: number): string {
  const at = Math.max(shown.indexOf("/"), 0);
  const [space, name] = [shown.slice(0, at), shown.slice(at)];
  return fit(fit(space, Math.max(width - widthOf(name), MIN_SPACE_COLUMNS)) + name, width);
}

export function pad(text: string, width: number): string {
  return text + " ".repeat(Math.max(width - widthOf(text), 0));
}

const NAMES_SHOWN = 30;

/** A name that seats of several teams have stands once, with their number. */
export function nameList(seats: readonly { name: string }[]): string {
  const groups = [...Map.groupBy(seats, ({ name }) => name)];
  const shown = groups
    .slice(0, NAMES_SHOWN)
    .map(([name, { length }]) => oneLine(name) + (length > 1 ? ` (${length} seats)` : ""));
  const more = groups.slice(NAMES_SHOWN).reduce((sum, [, { length }]) => sum + length, 0);
  return shown.join(", ") + (more > 0 ? ` and ${more} more` : "");
}
