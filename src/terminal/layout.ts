import { widthOf, wrap } from "./text-width.ts";

const GAP = "  ";
const MIN_TEXT_COLUMNS = 20;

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

export function fit(text: string, width: number): string {
  if (widthOf(text) <= width) return text;
  const [kept] = wrap(text, Math.max(width - 1, 2), { hard: true, wordWrap: false, trim: false }).split("\n");
  return `${kept}…`;
}

export function pad(text: string, width: number): string {
  return text + " ".repeat(Math.max(width - widthOf(text), 0));
}
