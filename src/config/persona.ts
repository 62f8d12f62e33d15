import { existsSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import * as v from "valibot";
import { parse } from "yaml";
import { Failure } from "../api/errors.ts";
import { Channel, ChannelPattern, listOf, Name, Role, Text } from "../api/grammar.ts";
import { ToolList } from "../api/seat-options.ts";
import { findUnsupported, type Persona, THINKING_LEVELS } from "../api/seat-spec.ts";
import { ancestors, ifPresent, readUserText } from "../base/files.ts";
import { isDescriptive, ownSpelling } from "./agent-keys.ts";
import { findAccessProblem } from "./profile.ts";
import { YamlDocument } from "./yaml-document.ts";

const KEY = /^([A-Za-z][\w-]*):(?:[ \t]+|$)/;
// What the examples in a description begin their lines with.
const DIALOGUE = /^(?:examples?|context|user|assistant|commentary)$/i;
const INDENTED_LIMIT = /^\s+(?:[a-z_-]*[tT]ools|permissionMode|maxTurns):/;

/**
 * Agent files are often not quite YAML: a description holds colons, or runs over several lines with no indent. This
 * quotes such values, and keeps every line's number. A value of one of the `strictKeys` is left to fail.
 */
function quoteLooseValues(header: string, strictKeys: readonly string[]): string {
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

const MAX_BYTES = 256 * 1024;

const refused = (advice: string): v.GenericSchema<undefined> => v.optional(v.never(`is not a persona key. ${advice}`));
const unless = (pattern: RegExp): v.GenericSchema<unknown, string | undefined> =>
  v.optional(
    v.pipe(
      v.string("must be text"),
      v.trim(),
      v.transform((text) => (pattern.test(text) ? undefined : text)),
    ),
  );
const Thinking = v.pipe(
  unless(/^(?:|inherit|true)$/i),
  v.transform((level) => level?.toLowerCase().replace(/^(?:false|none)$/, "off")),
  v.optional(v.picklist(THINKING_LEVELS, `must be one of ${THINKING_LEVELS.join(", ")}`)),
);
const Header = v.object(
  {
    name: v.optional(Name),
    role: v.optional(Role),
    // Gemini's agent files say `kind: local`.
    kind: v.optional(
      v.pipe(unless(/^local$/), v.optional(v.picklist(["agent", "endpoint"], "must be agent or endpoint"))),
    ),
    description: unless(/^$/),
    tags: v.optional(listOf(Text)),
    model: unless(/^(?:|inherit)$/i),
    subscribe: v.optional(listOf(ChannelPattern)),
    allowSubscribe: v.optional(listOf(ChannelPattern)),
    allowPublish: v.optional(listOf(ChannelPattern)),
    quiet: v.optional(listOf(Channel)),
    muted: v.optional(listOf(Channel)),
    capabilities: v.optional(v.fallback(listOf(Text), [])),
    channels: refused("Use subscribe"),
    publish: refused("Use allowPublish"),
    cwd: refused("Use --cwd"),
    worktree: refused("Use --worktree"),
  },
  "the part between the --- lines must be `key: value` pairs",
);

const STRICT_KEYS = Object.keys(Header.entries).filter((key) => key !== "description" && key !== "capabilities");

/** A reference with a slash or `.md` is a file. A bare name is looked up in `.cotal/agents`, from `cwd` upwards, then in the mesh's root. */
export function locatePersona(reference: string, cwd: string, meshRoot: () => string | undefined): string {
  if (reference.includes("/") || /\.md$/i.test(reference)) return resolve(cwd, reference);
  const inside = (root: string): string => join(root, ".cotal", "agents", `${reference}.md`);
  return ancestors(cwd).map(inside).find(existsSync) ?? inside(meshRoot() ?? cwd);
}

export function readPersona(path: string): Persona {
  const text = ifPresent(() => readUserText(path, MAX_BYTES))?.replace(/\r\n?/g, "\n");
  if (text === undefined)
    throw new Failure(
      "bad_persona",
      `No persona at ${path}. Create that file, or give the path of another. To name a seat, use --name.`,
    );
  const opening = /^\s*---[ \t]*\n/.exec(text)?.[0];
  if (!opening)
    throw new Failure(
      "bad_persona",
      `${path}:1: a persona starts with a --- line, then its settings, then another --- line.`,
    );
  const closing = /^---[ \t]*$/m.exec(text.slice(opening.length));
  if (!closing)
    throw new Failure(
      "bad_persona",
      `${path}:1: the settings are never closed. Add a --- line before the instructions.`,
    );

  const headerEnd = opening.length + closing.index;
  // Blanking the opening fence keeps the line numbers those of the file.
  const document = new YamlDocument(
    "bad_persona",
    path,
    opening.replace(/[^\n]/g, "") + quoteLooseValues(text.slice(opening.length, headerEnd), STRICT_KEYS),
  );
  const header = document.parse(Header);
  const all = document.parse(v.looseObject({}));
  const problem = findUnsupported(all) ?? findAccessProblem(header);
  if (problem) throw new Failure("bad_persona", document.problem([problem[0]], problem[1]));
  const body = text.slice(headerEnd + closing[0].length).trim();
  const isolation = all.isolation === "worktree" ? all.isolation : undefined;
  const limits = readLimits(
    document,
    Object.keys(all).filter((key) => !Object.hasOwn(Header.entries, key) && !(isolation && key === "isolation")),
  );
  return { ...header, ...limits, isolation, name: header.name ?? basename(path).replace(/\.md$/i, ""), path, body };
}

/** Reads the keys that other tools' agent files have, in whichever of their spellings. */
function readLimits(
  document: YamlDocument,
  keys: string[],
): Pick<Persona, "tools" | "disallowedTools" | "thinking" | "ignored"> {
  const read = <T>(key: string, schema: v.GenericSchema<unknown, T>): T =>
    document.parse(v.object({ [key]: schema }))[key] as T;
  const spelled = (own: string): string[] => keys.filter((key) => ownSpelling(key) === own);
  const [[tools], [thinking], denying] = [spelled("tools"), spelled("thinking"), spelled("disallowedTools")];
  const ignored = keys.filter((key) => ![tools, thinking, ...denying].includes(key) && !isDescriptive(key));
  return {
    tools: tools === undefined ? undefined : read(tools, ToolList),
    disallowedTools: denying.length > 0 ? denying.flatMap((key) => read(key, ToolList)) : undefined,
    thinking: thinking === undefined ? undefined : read(thinking, Thinking),
    ignored: ignored.length > 0 ? ignored : undefined,
  };
}
