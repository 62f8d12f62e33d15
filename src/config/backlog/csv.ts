import { CsvError, parse } from "csv-parse/sync";
import { BacklogError, type FieldRecord, headingScore, quotedList, type Reading, readRecords } from "./entry.ts";

interface Row {
  line: number;
  cells: string[];
}

interface Header extends Row {
  delimiter: string;
  score: number;
}

const DELIMITERS = [",", ";", "\t", "|"];
// A spreadsheet may have a title and some remarks above its headings.
const HEADER_WITHIN_ROWS = 20;

/** Whether text of no known format has the headings of a table. */
export function looksLikeTable(text: string): boolean {
  return (findHeader(text)?.score ?? 0) > 1;
}

export function readCsv(source: string, text: string): Reading {
  const header = findHeader(text);
  if (!header) {
    const first = quotedList(
      text
        .trimStart()
        .split("\n", 1)[0]
        ?.split(/[,;\t]/) ?? [],
    );
    const cure =
      'Name the column that says what to do "Title", and any others "ID", "Description", "Status" and "Depends on".';
    throw new BacklogError(source, 1, `No column holds a title. The first row has ${first}. ${cure}`);
  }
  const { rows, brokenAt } = rowsOf(text, header.delimiter);
  if (brokenAt) throw new BacklogError(source, brokenAt, "A quote opens in this row and is never closed.");
  const headings = header.cells;
  const records = rows
    .filter(({ line, cells }) => line > header.line && cells.some(Boolean) && cells.join() !== headings.join())
    .map(({ line, cells }): FieldRecord => {
      if (cells.slice(headings.length).some(Boolean)) {
        const cure = `Put quotes around a cell that holds ${JSON.stringify(header.delimiter)}.`;
        throw new BacklogError(
          source,
          line,
          `The row has ${cells.length} cells for ${headings.length} headings. ${cure}`,
        );
      }
      return { line, fields: headings.map((heading, index) => [heading, cells[index] ?? ""]) };
    });
  return readRecords("CSV", records);
}

/** The row and the delimiter that give the most headings that we know. */
function findHeader(text: string): Header | undefined {
  const candidates = DELIMITERS.flatMap((delimiter) =>
    rowsOf(text, delimiter, HEADER_WITHIN_ROWS).rows.map((row) => ({
      ...row,
      delimiter,
      score: headingScore(row.cells),
    })),
  );
  return candidates.filter(({ score }) => score > 0).sort((a, b) => b.score - a.score || a.line - b.line)[0];
}

function rowsOf(text: string, delimiter: string, to?: number): { rows: Row[]; brokenAt?: number } {
  const rows: Row[] = [];
  let line = 1;
  try {
    parse(text, {
      delimiter,
      to,
      record_delimiter: "\n",
      ltrim: true,
      relax_quotes: true,
      relax_column_count: true,
      on_record: (cells: string[], { lines }) => {
        rows.push({ line, cells: cells.map((cell) => cell.trim()) });
        line = lines + 1;
        return cells;
      },
    });
    return { rows };
  } catch (error) {
    if (error instanceof CsvError) return { rows, brokenAt: line };
    throw error;
  }
}
