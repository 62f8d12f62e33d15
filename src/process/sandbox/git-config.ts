// Reads git's config for the files that git would read or run. Git is not asked, since the agent can write some of what it would believe.
import { lstatSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { ifReadable, isFolder, listFolder, readTrimmed, realPlace } from "../../base/files.ts";
import { withoutAddressLogins } from "../../base/masking.ts";

/** The key is in lower case, and lacks its subsection: `filter.clean` for `filter.lfs.clean`. */
type Setting = [key: string, value: string];

const SECTION = /^\s*\[([\w-]+)(?:\.[\w.-]+|\s+"(?:[^"\\]|\\.)*")?\]/;
const ENTRY = /^\s*([\w-]+)\s*(?:=((?:\\.|"(?:\\.|[^"\\])*"|[^"#;\\])*)|$)/;

/** A header, a key for a secret, or a credential helper or a proxy that has the password in its own text. */
const LOGIN = /^\s*(?:[\w-]*(?:extraheader|pass|password|token|secret)\s*=|helper\s*=.*password=|proxy\s*=.*@)/i;

const COMMAND_KEY =
  /^(?:alias\.|pager\.|core\.(?:fsmonitor|editor|pager|askpass|gitproxy)$|sequence\.editor$|diff\.external$|(?:difftool|mergetool|browser|man)\.path$)|(?:command|cmd|hook|\.(?:clean|smudge|process|textconv|driver|helper|program|difffilter|uploadpack|receivepack|update|tunnel))$/;
const COMMAND = /(?:"[^"]*"|'[^']*'|\\.|[^\n;&|()`!"'])+/g;
const WORD = /(?:"[^"]*"|'[^']*'|\\.|[^\s"'])+/g;
const INNER_COMMAND = /\$\(([^()]*)\)|`([^`]*)`|sh -\w*c (?:"([^"]*)"|'([^']*)')/g;
/** Words that come before a program, and the programs that take a script. */
const PREFIX =
  /^(?:\w+=.*|-.*|exec|env|command|time|nice|xargs|if|then|elif|else|while|until|do|\{|npx|uv|poetry|run)$/;
const INTERPRETER = /^(?:\.|source|(?:ba|da|z|k)?sh|node|tsx|ts-node|bun|deno|python[\d.]*|ruby|perl|php|pwsh)$/;
/** An install replaces all of these, and could not if one file in them were held in place. */
const INSTALLED = /\/(?:node_modules|\.?venv)\//;
/** A hook that starts one of these tools runs the commands in its files. */
const HOOK_TOOLS: [RegExp, string[]][] = [
  [/\blefthook\b/, ["", "."].flatMap((dot) => named(`${dot}lefthook`, ".yml .yaml .toml .json -local.yml"))],
  [/\bpre_commit\b|\bpre-commit run\b|\bprek\b/, [".pre-commit-config.yaml"]],
  [
    /\blint-staged\b/,
    [...named(".lintstagedrc", " .json .yaml .yml .js .mjs .cjs"), ...named("lint-staged.config", ".js .mjs .cjs")],
  ],
];
const MAX_SCRIPT_BYTES = 100_000;

function named(start: string, ends: string): string[] {
  return ends.split(" ").map((end) => start + end);
}

export function settingsIn(file: string): Setting[] {
  let section = "";
  return readTrimmed(file)
    .replace(/\\\r?\n/g, "")
    .split("\n")
    .flatMap((line): Setting[] => {
      section = SECTION.exec(line)?.[1] ?? section;
      const [, key, given = "true"] = ENTRY.exec(line.replace(SECTION, "")) ?? [];
      const value = given.trim().replace(/\\(.)|"/g, (_, char = "") => (/[nt]/.test(char) ? " " : char));
      return key ? [[`${section}.${key}`.toLowerCase(), value]] : [];
    });
}

export function settingOf(repository: string, key: string): string | undefined {
  return settingsIn(join(repository, "config")).findLast(([each]) => each === key)?.[1];
}

/** The text of a config without its logins, if it has any. */
export function configWithoutLogins(file: string): string | undefined {
  const text = `${readTrimmed(file).replace(/\\\r?\n/g, "")}\n`;
  const shown = text
    .split("\n")
    .map((line) =>
      LOGIN.test(line.replace(SECTION, "")) ? (SECTION.exec(line)?.[0] ?? "") : withoutAddressLogins(line),
    )
    .join("\n");
  return shown === text ? undefined : shown;
}

export interface NamedPlaces {
  /** The folders that take the place of `.git/hooks`. */
  hooks: string[];
  /** Included config, and programs. */
  files: string[];
  /** The real paths of all config that was read. */
  configs: string[];
}

/** What git would read or run in the checkout `top`, whether it exists or not. Every value counts, whichever git would take. */
export function namedPlaces(configs: readonly string[], ownHooks: string, top: string, home: string): NamedPlaces {
  const place = (base: string, path: string): string => resolve(base, path.replace(/^~(?=\/)/, home));
  const unread = new Map(configs.map((path) => [realPlace(path), path]));
  const [hooks, included, programs]: [string[], string[], Set<string>] = [[], [], new Set()];
  const follow = (commands: string, folder: string): void => {
    for (const path of programsIn(commands, folder, top, home))
      if (!INSTALLED.test(path) && !ifReadable(() => isFolder(path))) programs.add(path);
    for (const [tool, names] of HOOK_TOOLS)
      if (tool.test(commands)) included.push(...names.map((name) => join(top, name)));
  };
  for (const file of unread.values())
    for (const [key, value] of settingsIn(file).filter(([, each]) => each)) {
      if (key === "core.hookspath") hooks.push(place(top, value));
      if (COMMAND_KEY.test(key) && (!key.startsWith("alias.") || value.startsWith("!"))) follow(value, top);
      if (!/^include(?:if)?\.path$/.test(key)) continue;
      const path = place(dirname(file), value);
      included.push(path);
      unread.set(realPlace(path), path);
    }
  // Husky's stubs lie in `_`, and each runs the script of its own name in the folder above.
  hooks.push(...hooks.filter((path) => basename(path) === "_" && dirname(path) !== top).map(dirname));
  for (const folder of [ownHooks, ...hooks])
    for (const name of ifReadable(() => listFolder(folder)) ?? [])
      if (!name.endsWith(".sample")) programs.add(join(folder, name));
  for (const path of programs) follow(shellScript(path), dirname(path));
  return { hooks, files: [...included, ...programs], configs: [...unread.keys()] };
}

function shellScript(path: string): string {
  const size = ifReadable(() => lstatSync(realPlace(path)).size) ?? Infinity;
  const text = size < MAX_SCRIPT_BYTES ? readTrimmed(path) : "";
  return text.includes("\0") || /\.(?:[cm]?[jt]s|py|rb|pl|md)$/.test(path) || /^#!(?!.*sh\b)/.test(text) ? "" : text;
}

/** The files that shell commands start by a path that can be told without running them. `folder` holds the script. */
export function programsIn(commands: string, folder: string, top: string, home: string): string[] {
  const places: Record<string, string> = { "@folder": folder, "@top": top, "~": home };
  const text = commands
    .replace(/(?<=^|\s)#.*|\\\n/gm, " ")
    .replace(/\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?\)|\$\{0%\/\*\}/g, "@folder")
    .replace(/\$\(git rev-parse --show-toplevel\)|\$\{?PWD\b\}?/g, "@top")
    .replace(/\$\{?HOME\b\}?/g, "~");
  const inner = [...text.matchAll(INNER_COMMAND)].map((match) => match.slice(1).join(""));
  return [text, ...inner]
    .flatMap((each) => each.match(COMMAND) ?? [])
    .flatMap((command) => {
      const [first = "", second = ""] = (command.match(WORD) ?? [])
        .map((word) => word.replace(/\\(.)|["']/g, "$1"))
        .filter((word) => !PREFIX.test(word));
      return [first.includes("/") ? first : "", INTERPRETER.test(basename(first)) ? second : ""];
    })
    .filter((path) => /^[^$*?<>%&;|\0\n]+(?<!\/)$/.test(path) && Buffer.byteLength(path) < 256)
    .map((path) => path.replace(/^(?:@folder|@top|~)(?=\/)/, (name) => places[name] ?? name))
    .map((path) => resolve(top, path));
}
