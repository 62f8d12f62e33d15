import { createScanner, getNodeValue, type Node, type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import {
  BacklogError,
  type FieldRecord,
  headingScore,
  isClosedState,
  plainName,
  quotedList,
  type Reading,
  readRecords,
} from "./entry.ts";

type Fields = Record<string, unknown>;

const LISTS = new Set(["issues", "items", "tasks", "nodes", "data", "backlog"]);

/** Reads a list, JSON Lines, or several lists in a row, which is what `gh api --paginate` prints. */
export function readJson(source: string, text: string): Reading {
  const lineAt = lineCounter(text);
  const records: FieldRecord[] = [];
  for (const [start, end] of topLevelValues(text)) {
    const errors: ParseError[] = [];
    const tree = parseTree(text.slice(start, end), errors, { allowTrailingComma: true });
    if (errors[0]) {
      const fault = printParseErrorCode(errors[0].error).replace(/\B[A-Z]/g, " $&");
      throw new BacklogError(source, lineAt(start + errors[0].offset), `This is not JSON: ${fault.toLowerCase()}.`);
    }
    for (const node of tree ? itemsIn(tree) : []) {
      const [line, value]: [number, unknown] = [lineAt(start + node.offset), getNodeValue(node)];
      const item = isFields(value) ? value : typeof value === "string" ? { title: value } : {};
      if (headingScore(Object.keys(item)) === 0) {
        const has = quotedList(Object.keys(item)) || "no fields";
        throw new BacklogError(source, line, `An item needs a "title", and this one has ${has}.`);
      }
      // GitHub's API lists pull requests among the issues.
      if (!item.pull_request)
        records.push({ line, fields: Object.entries(item).map(([name, each]) => [name, textOf(each)]) });
    }
  }
  return readRecords("JSON", records);
}

function* topLevelValues(text: string): Generator<[start: number, end: number]> {
  const scanner = createScanner(text, true);
  let [depth, start] = [0, 0];
  for (scanner.scan(); scanner.getTokenOffset() < text.length; scanner.scan()) {
    const first = text.charAt(scanner.getTokenOffset());
    if (depth === 0 && first === ",") continue;
    if (depth === 0) start = scanner.getTokenOffset();
    depth = Math.max(0, depth + Number("[{".includes(first)) - Number("]}".includes(first)));
    if (depth === 0) yield [start, scanner.getPosition()];
  }
  if (depth > 0) yield [start, text.length];
}

function itemsIn(node: Node): Node[] {
  if (node.type === "array") return node.children?.flatMap(itemsIn) ?? [];
  const properties = (node.children ?? []).map(({ children: [name, value] = [] }) => ({
    name: String(name?.value),
    value,
  }));
  const list = properties.find(({ name, value }) => LISTS.has(plainName(name)) && value?.children)?.value;
  return list && headingScore(properties.map(({ name }) => name)) < 2 ? itemsIn(list) : [node];
}

/** A field as a table's cell would hold it. An object stands for the issue that it links to, if that still blocks. */
function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.map(textOf).filter(Boolean).join("\n");
  if (!isFields(value)) return value === null || value === undefined ? "" : `${value as string | number | boolean}`;
  if (value.nodes) return textOf(value.nodes);
  // Beads also lists parents and related issues as dependencies.
  const isBlocker = (value.dependency_type ?? (value.depends_on_id ? value.type : undefined) ?? "blocks") === "blocks";
  if (!isBlocker || isClosedState(textOf(value.state ?? value.status))) return "";
  return textOf(value.depends_on_id ?? value.number ?? value.iid ?? value.name ?? value.id);
}

function isFields(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** For offsets that only grow, so that a long file is counted once. */
function lineCounter(text: string): (offset: number) => number {
  let [line, next] = [1, text.indexOf("\n")];
  return (offset) => {
    for (; next >= 0 && next < offset; next = text.indexOf("\n", next + 1)) line++;
    return line;
  };
}
