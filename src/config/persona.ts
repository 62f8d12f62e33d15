import { existsSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import type { Persona } from "../api/persona.ts";
import { ifPresent, readUserText } from "../base/files.ts";
import { Channel, ChannelPattern, listOf, Name, Role, Text } from "../api/grammar.ts";
import { findAccessProblem } from "./profile.ts";
import { ancestors } from "./recorded-mesh.ts";
import { findUnsupported } from "../api/unsupported.ts";
import { YamlDocument } from "./yaml-document.ts";

const MAX_BYTES = 256 * 1024;

const refused = (advice: string): v.GenericSchema<undefined> => v.optional(v.never(`is not a persona key. ${advice}`));
const Header = v.object(
  {
    name: v.optional(Name),
    role: v.optional(Role),
    kind: v.optional(v.picklist(["agent", "endpoint"], "must be agent or endpoint")),
    description: v.optional(Text),
    tags: v.optional(listOf(Text)),
    model: v.optional(Text),
    subscribe: v.optional(listOf(ChannelPattern)),
    allowSubscribe: v.optional(listOf(ChannelPattern)),
    allowPublish: v.optional(listOf(ChannelPattern)),
    quiet: v.optional(listOf(Channel)),
    muted: v.optional(listOf(Channel)),
    channels: refused("Use subscribe"),
    publish: refused("Use allowPublish"),
    cwd: refused("Use --cwd"),
    worktree: refused("Use --cwd"),
  },
  "the part between the --- lines must be `key: value` pairs",
);

/** A reference with a slash or `.md` is a file. A bare name is looked up in `.cotal/agents`, from `cwd` upwards, then in the mesh's root. */
export function locatePersona(reference: string, cwd: string, meshRoot: () => string | undefined): string {
  if (reference.includes("/") || reference.endsWith(".md")) return resolve(cwd, reference);
  const inside = (root: string): string => join(root, ".cotal", "agents", `${reference}.md`);
  return ancestors(cwd).map(inside).find(existsSync) ?? inside(meshRoot() ?? cwd);
}

export function readPersona(path: string): Persona {
  const text = ifPresent(() => readUserText(path, MAX_BYTES))?.replace(/\r\n?/g, "\n");
  if (text === undefined)
    throw new Failure("bad_persona", `No persona at ${path}. Create that file, or give the path of another.`);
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
    opening.replace(/[^\n]/g, "") + text.slice(opening.length, headerEnd),
  );
  const header = document.parse(Header);
  const problem = findUnsupported(document.parse(v.looseObject({}))) ?? findAccessProblem(header);
  if (problem) throw new Failure("bad_persona", document.problem([problem[0]], problem[1]));
  const body = text.slice(headerEnd + closing[0].length).trim();
  return { ...header, name: header.name ?? basename(path, ".md"), path, body };
}
