import { parse } from "yaml";
import { ownSpelling } from "./agent-keys.ts";

const KEY = /^([A-Za-z][\w-]*):(?:[ \t]+|$)/;
// What the examples in a description begin their lines with.
const DIALOGUE = /^(?:examples?|context|user|assistant|commentary)$/i;
const INDENTED_LIMIT = /^\s+(?:[a-z_-]*[tT]ools|permissionMode|maxTurns):/;

/**
 * Agent files are often not quite YAML: a description holds colons, or runs over several lines with no indent. This
 * quotes such values, and keeps every line's number. A value of one of the `strictKeys` is left to fail.
 */
export function quoteLooseValues(header: string, strictKeys: readonly string[]): string {
  if (isYaml(header)) return header;
  const entries: { key?: string; lines: string[] }[] = [{ lines: [] }];
  for (const line of header.split("\n")) {
    const [, key] = KEY.exec(line) ?? [];
    const last = entries.at(-1);
    if (key === undefined || (last?.key === "description" && isOfExample(key, last.lines))) last?.lines.push(line);
    else entries.push({ key, lines: [line] });
  }
  const quoted = entries.map(({ key, lines }) => {
    const text = lines.join("\n");
    // A further line may be a limit that was meant as a key.
    const isText = lines
      .slice(1)
      .every((line) => (key === "description" ? !INDENTED_LIMIT.test(line) : /^\s*(?:#|$)/.test(line)));
    if (key === undefined || strictKeys.includes(key) || !isText || isYaml(text)) return text;
    const value = (key === "description" ? text : (lines[0] ?? "")).replace(KEY, "").trim();
    return `${key}: ${JSON.stringify(value.replace(/^(["'])(.*)\1$/s, "$2"))}${"\n".repeat(lines.length - 1)}`;
  });
  return quoted.slice(entries[0]?.lines.length === 0 ? 1 : 0).join("\n");
}

/** An example may be left open by mistake, so only a capitalised word that is no limit is taken for a part of it. */
function isOfExample(key: string, description: string[]): boolean {
  if (DIALOGUE.test(key)) return true;
  const text = description.join("\n");
  const isOpen = text.lastIndexOf("<example>") > text.lastIndexOf("</example>");
  return isOpen && /^[A-Z][a-z]+$/.test(key) && ownSpelling(key) === key;
}

function isYaml(text: string): boolean {
  try {
    parse(text, { schema: "failsafe", merge: true, logLevel: "error" });
    return true;
  } catch {
    return false;
  }
}
