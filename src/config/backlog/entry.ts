// What the readers of all formats give, and how the fields of a tracker's record become that.
import { stripVTControlCharacters } from "node:util";
import { Failure } from "../../api/errors.ts";

/** One item as its file has it. */
export interface Entry {
  line: number;
  key?: string;
  title: string;
  body: string;
  /** The line on which the body begins, in a format that keeps its lines. */
  bodyLine?: number;
  kind: "open" | "closed" | "note";
  /** The keys in its fields for dependencies. */
  after: string[];
}

export interface Reading {
  format: string;
  entries: Entry[];
  warnings: string[];
}

/** A row of a table or a JSON object. A heading may come twice, as in Jira's exports. */
export interface FieldRecord {
  line: number;
  fields: [heading: string, value: string][];
}

export class BacklogError extends Failure {
  constructor(source: string, line: number | undefined, problem: string) {
    super("bad_file", `${source}${line === undefined ? "" : `, line ${line}`}: ${problem} Nothing was added.`);
  }
}

const names = (list: string): string[] => list.split(" ");

// Headings without their capitals, spaces and punctuation. Of several titles or keys, the first listed here counts.
const TITLES = names(
  "title summary subject taskname tasktitle issuetitle task name cardname item userstory story todo content feature description taskdescription",
);
const KEYS = names(
  "issuekey workitemkey key identifier number iid issuenumber issueid id taskid itemid storyid ticketid ticket issue # no",
);
/** Other numbers, such as a spreadsheet's 1, 2, 3, must not close the issues that happen to have them. */
const ISSUE_NUMBERS = names("number iid issuenumber issueid issue");
const BODIES = names("body description taskdescription carddescription details");
const EXTRAS = names("design acceptancecriteria definitionofdone stepstoreproduce reprosteps expected actual notes");
const STATES = names("state status statuscategory");
const CLOSED_IF_SET = names(
  "closed done completed complete resolved resolution canceled closedat closedatutc completedat",
);
const DEPENDENCIES = names(
  "after dependson dependencies dependency blockedby blockedbydependencies inwardissuelinkblocks predecessors",
);
const KNOWN = new Set([TITLES, KEYS, BODIES, EXTRAS, STATES, CLOSED_IF_SET, DEPENDENCIES].flat());

const CLOSED_STATES = new Set(
  names(
    "closed done complete completed finished resolved fixed merged shipped released cancelled canceled rejected removed duplicate wontdo wontfix tombstone x",
  ),
);
const OPEN_STATES = new Set(
  names("open opened reopened new todo backlog ready planned pending notstarted inprogress doing active blocked"),
);
const NOTHING = /^(?:|[-–—?☐]|0|no|n|none|null|nan|n\/?a|#n\/a|false|unresolved|tbd)$/i;

export function plainName(heading: string): string {
  return heading.toLowerCase().replace(/[^\p{L}\p{N}#]/gu, "");
}

/** How many of these headings mean something to us, or 0 if none is a title. */
export function headingScore(headings: readonly string[]): number {
  const plain = headings.map(plainName);
  return plain.some((name) => TITLES.includes(name)) ? plain.filter((name) => KNOWN.has(name)).length : 0;
}

export function isClosedState(state: string): boolean {
  return CLOSED_STATES.has(plainName(state)) || /^[✅✓✔☑]/u.test(state);
}

export function readRecords(format: string, records: readonly FieldRecord[]): Reading {
  const headings = new Set<string>();
  for (const { fields } of records) for (const [heading] of fields) headings.add(heading);
  const among = (wanted: readonly string[]): string[] =>
    wanted.flatMap((name) => [...headings].filter((heading) => plainName(heading) === name));
  const spellings = (wanted: readonly string[]): string[] => among(among(wanted).slice(0, 1).map(plainName));
  const [titles, keys] = [spellings(TITLES), spellings(KEYS)];
  const [bodies, extras] = [among(BODIES).filter((heading) => !titles.includes(heading)), among(EXTRAS)];
  const [states, marks, dependencies] = [among(STATES), among(CLOSED_IF_SET), among(DEPENDENCIES)];
  const isIssueNumber = keys.some((heading) => ISSUE_NUMBERS.includes(plainName(heading)));
  const strangeStates = new Set<string>();

  const entries = records.map(({ line, fields }): Entry => {
    const values = (wanted: readonly string[]): string[] =>
      fields.flatMap(([heading, value]) => (wanted.includes(heading) && value.trim() ? plainText(value).trim() : []));
    const [title = "", ...more] = values(titles)[0]?.split("\n") ?? [];
    const key = values(keys)
      .map(asKey)
      .find((value) => value === "0" || !NOTHING.test(value));
    const labelled = extras.flatMap((heading) => values([heading]).map((value) => `${labelOf(heading)}: ${value}`));
    const isClosed = values(states).some(isClosedState) || values(marks).some((mark) => !NOTHING.test(mark));
    if (title && !isClosed && !values(states).some((state) => OPEN_STATES.has(plainName(state))))
      for (const state of values(states)) if (!NOTHING.test(state)) strangeStates.add(state);
    return {
      line,
      key: key && isIssueNumber && /^\d+$/.test(key) ? `#${key}` : key,
      title: title || fields.map(([, value]) => value.trim()).find(Boolean) || "",
      body: [more.join("\n").trim(), ...values(bodies), ...labelled].filter(Boolean).join("\n\n"),
      kind: !title ? "note" : isClosed ? "closed" : "open",
      after: values(dependencies)
        .flatMap((cell) => cell.split(/(?:[\s,;|&]|\band\b)+/))
        .filter((word) => !NOTHING.test(word))
        .map(asKey),
    };
  });

  const parts = { title: titles, key: keys, text: [...bodies, ...extras], state: [...states, ...marks], dependencies };
  const used = Object.entries(parts).flatMap(([part, from]) => (from[0] ? `${part} from ${quotedList(from)}` : []));
  return {
    format: [format, ...used].join("; "),
    entries,
    warnings: strangeStates.size > 0 ? [`Items in these states count as open: ${quotedList([...strangeStates])}.`] : [],
  };
}

export function quotedList(words: readonly string[]): string {
  const shown = words.slice(0, 8).map((word) => `"${word.trim().slice(0, 40)}"`);
  return shown.join(", ") + (words.length > shown.length ? ` and ${words.length - shown.length} more` : "");
}

function labelOf(heading: string): string {
  const words = heading.trim().replaceAll("_", " ").toLowerCase();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** Takes out what a terminal, a web page or Windows has left in a text. */
export function plainText(text: string): string {
  return stripVTControlCharacters(text)
    .replace(/\r+\n?/g, "\n")
    .replace(/[\u00a0\u202f]/g, " ")
    .normalize();
}

/** A sheet may have kept a column of ids as decimals. */
function asKey(cell: string): string {
  return cell.replace(/^(\d+)\.0$/, "$1");
}
