// Turns the bytes of a backlog into the tasks to add. It touches no file and no home.
import { isUtf8 } from "node:buffer";
import { extname } from "node:path";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import * as v from "valibot";
import { type AddedItem, MAX_ITEMS, plainKey, type SkippedItem, TaskKey } from "../../api/backlog.ts";
import { looksLikeTable, readCsv } from "./csv.ts";
import { BacklogError, type Entry, plainText, type Reading } from "./entry.ts";
import { readJson } from "./json.ts";
import { keyFromTitle, mentionsIn } from "./keys.ts";
import { readMarkdown } from "./markdown.ts";

export interface Backlog {
  format: string;
  items: Omit<AddedItem, "id">[];
  skipped: SkippedItem[];
  /** The open items that were added before, as the file has them now. */
  earlier: { key: string; text: string }[];
  /** The closed items that were added before. Items with one title and no key are left out, since a move swaps their keys. */
  checkedOff: string[];
  warnings: string[];
}

type Keyed = Entry & { key: string };

/** `source` is the file's name, and `known` has the plain keys of the tasks that the project has had before. */
export function readBacklog(source: string, bytes: Uint8Array, known: ReadonlySet<string> = new Set()): Backlog {
  // Excel's plain "CSV" is in the Windows code page. A byte-order mark overrides either.
  const text = legacyHookDecode(bytes, isUtf8(bytes) ? "utf-8" : "windows-1252");
  const { format, entries, warnings } = readEntries(source, plainText(text));
  const skipped: SkippedItem[] = [];
  const byKey = withKeys(source, entries, skipped);
  const fresh = [...byKey.values()].filter(({ key, line, title, kind }) => {
    const reason = kind === "closed" ? kind : known.has(plainKey(key)) && "known";
    if (reason) skipped.push({ key, line, title, reason });
    return !reason;
  });
  if (fresh.length > MAX_ITEMS)
    throw new BacklogError(
      source,
      undefined,
      `It has ${fresh.length} new items, and the limit is ${MAX_ITEMS}. Split it.`,
    );

  const isKnown = (plain: string): boolean => byKey.has(plain) || known.has(plain);
  const items = fresh.map((entry) => {
    const { key, line, title, body, bodyLine } = entry;
    const stated = entry.after.map((each) => ({ key: each, lineOffset: 0, isInPassing: false }));
    const after = [...stated, ...mentionsIn(`${title}\n${body}`, isKnown)].flatMap((mention) => {
      const at = bodyLine === undefined ? line : line + mention.lineOffset;
      const blocker = byKey.get(plainKey(mention.key));
      if (blocker) return blocker.kind === "closed" || (blocker === entry && mention.isInPassing) ? [] : blocker.key;
      if (known.has(plainKey(mention.key))) return mention.key;
      if (!mention.isInPassing) throw new BacklogError(source, at, unknownKey(key, mention.key, format));
      warnings.push(`Line ${at}: ${key} says "after ${mention.key}", which is no item, so it does not wait for that.`);
      return [];
    });
    return { key, line, text: textOf(entry), after: [...new Set(after)] };
  });
  refuseCycle(source, items);
  const earlier = [...byKey].flatMap(([plain, entry]) =>
    entry.kind === "open" && known.has(plain) ? { key: entry.key, text: textOf(entry) } : [],
  );
  const namesakes = Map.groupBy(
    entries.filter(({ key }) => key === undefined),
    ({ title }) => keyFromTitle(title),
  );
  const checkedOff = [...byKey].flatMap(([plain, { key, title, kind }]) =>
    kind === "closed" && known.has(plain) && (namesakes.get(keyFromTitle(title))?.length ?? 0) < 2 ? key : [],
  );
  return { format, items, skipped: skipped.sort((a, b) => a.line - b.line), earlier, checkedOff, warnings };
}

/** In Markdown, the body may be the rest of the title's sentence. */
function textOf({ key, title, body, bodyLine }: Keyed): string {
  return `${title}${bodyLine === undefined ? "\n\n" : "\n"}${body}`.trim() || key;
}

function readEntries(source: string, text: string): Reading {
  const refuse = (problem: string): never => {
    throw new BacklogError(source, undefined, problem);
  };
  if (text.includes("\0")) refuse("It is not text. Save a spreadsheet as CSV, and other files as UTF-8.");
  if (!text.trim()) refuse("It is empty.");
  if (/^#?\d+\t(?:OPEN|CLOSED)\t/.test(text)) refuse("Give gh the flag --json number,title,body,state.");
  const extension = extname(source).toLowerCase();
  if (/^\.(?:json[lc]?|ndjson)$/.test(extension) || /^\s*(?:\{\s*"|\[\s*[{"]|\[\s*\]\s*$)/.test(text))
    return readJson(source, text);
  if (/^\.[ct]sv$/.test(extension) || (!/^\.(?:md|markdown)$/.test(extension) && looksLikeTable(text)))
    return readCsv(source, text);
  const reading = readMarkdown(text);
  return reading.entries.length > 0
    ? reading
    : refuse('It has no items. Start each with "- [ ] ", or give JSON, or CSV with a column "Title".');
}

/** The items by their plain keys, in the order of the file. */
function withKeys(source: string, entries: readonly Entry[], skipped: SkippedItem[]): Map<string, Keyed> {
  const byKey = new Map<string, Keyed>();
  const namesakes = new Map<string, Map<string, string>>();
  /** Items that share a title and differ in their bodies are numbered. */
  const keyFromText = ({ title, body, kind }: Entry): string => {
    const [slug, content] = [keyFromTitle(title), `${kind} ${body}`];
    const keys = namesakes.get(slug) ?? new Map<string, string>();
    const key = keys.get(content) ?? (keys.size === 0 ? slug : `${slug}.${keys.size + 1}`);
    namesakes.set(slug, keys.set(content, key));
    return key;
  };
  for (const entry of entries) {
    const { line, title } = entry;
    if (entry.kind === "note") {
      skipped.push({ key: null, line, title, reason: "note" });
      continue;
    }
    const key = entry.key?.replace(/\s+/g, "-") ?? keyFromText(entry);
    if (!v.is(TaskKey, key))
      throw new BacklogError(source, line, `"${entry.key?.slice(0, 40)}" is no key. Give a short one such as ABC-12.`);
    const earlier = byKey.get(plainKey(key));
    if (!earlier) byKey.set(plainKey(key), { ...entry, key });
    else if (earlier.kind === entry.kind && (entry.kind === "closed" || !entry.key || earlier.title === title))
      skipped.push({ key, line, title, reason: "repeated" });
    else
      throw new BacklogError(source, line, `${key} is also the key of line ${earlier.line}. Give each item its own.`);
  }
  return byKey;
}

function unknownKey(key: string, blocker: string, format: string): string {
  const cure = format.includes("Markdown")
    ? `If it is finished, add the line "- [x] ${blocker}".`
    : "If it is closed, export the closed items too, with their state (gh issue list --state all --json number,title,body,state).";
  return `${key} waits for ${blocker}, and no item or earlier task has that key. ${cure}`;
}

/** Walks without recursion, since a chain may be as long as the file. */
function refuseCycle(source: string, items: Backlog["items"]): void {
  const unvisited = new Map(items.map((item) => [item.key, item]));
  for (const first of unvisited.values()) {
    const path = [{ item: first, next: 0 }];
    const onPath = new Set([first.key]);
    for (let top; (top = path.at(-1));) {
      const key = top.item.after[top.next++];
      if (key === undefined) {
        onPath.delete(top.item.key);
        unvisited.delete(top.item.key);
        path.pop();
      } else if (onPath.has(key)) {
        const ring = path.slice(path.findIndex(({ item }) => item.key === key)).map(({ item }) => item);
        const keys = ring.map((item) => item.key);
        const chain = [...(keys.length > 8 ? [...keys.slice(0, 7), "…"] : keys), key].join(" after ");
        throw new BacklogError(source, ring[0]?.line, `These wait for each other: ${chain}. Take one dependency out.`);
      } else {
        const item = unvisited.get(key);
        if (!item) continue;
        path.push({ item, next: 0 });
        onPath.add(key);
      }
    }
  }
}
