// Finds the changes by which work could weaken its own check, and makes the commit that lacks them.
import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { basename, dirname, join, posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import { git, type GitContext } from "./git.ts";
import { type Change, changesBetween, commitTree, distinct } from "./repository.ts";
import type { WorktreeContext } from "./worktree.ts";

const words = (text: string): string[] => text.trim().split(/\s+/);
const TESTS =
  words(`test/ tests/ __tests__/ spec/ specs/ e2e/ testdata/ __snapshots__/ __mocks__/ *.test.* *.spec.* *_test.*
  *_spec.* test_*.py test.* tests.* *Test.java *Tests.java *Test.kt *Tests.cs *Test.php *.snap *.bats`);
/** These define the check, but a new one only begins a new package. */
const MANIFESTS = words(`package.json Cargo.toml pom.xml build.gradle build.gradle.kts composer.json tsconfig*.json
  Makefile justfile Rakefile Taskfile.yml CMakeLists.txt`);
/** A tool picks these up by their names, so adding one changes the check too. */
const CONFIGURATION = words(`conftest.py pytest.ini .pytest.ini pytest.toml tox.ini noxfile.py setup.cfg pyproject.toml
  sitecustomize.py .coveragerc mypy.ini ruff.toml .ruff.toml .flake8 jest.config.* vitest.config.* vitest.workspace.*
  vite.config.* playwright.config.* karma.conf.* ava.config.* .mocharc* .nycrc* .c8rc* eslint.config.* .eslintrc*
  .eslintignore .oxlintrc* biome.json* .npmrc bunfig.toml deno.json* .rspec phpunit.xml* .golangci.* clippy.toml
  .cargo/config* .config/nextest.toml .mvn/*.config GNUmakefile makefile`);

const TOML_TABLES =
  /^\[[^\n\]]*(?:dependenc|tool\.uv\.sources)[^\n]*(?:\n(?![ \t]*\[[\w"'[.-][^\n,]*\][ \t\r]*(?:#.*)?$).*)*\n?/gm;
const TOML_LIST = /^dependencies\s*=\s*\[(?:"[^"\n]*"|'[^'\n]*'|#.*|[^\]"'#])*\].*\n?/gm;
const BLOCKS: Record<string, RegExp> = {
  "pom.xml": /\s*<dependencies>[\s\S]*?<\/dependencies>/g,
  "build.gradle": /^dependencies\s*\{[\s\S]*?^\}/gm,
  "build.gradle.kts": /^dependencies\s*\{[\s\S]*?^\}/gm,
};
const JSON_DEPENDENCIES = /^(?:\w*[dD]ependencies(?:Meta)?|require(?:-dev)?)$/;
const JsonObject = v.pipe(v.string(), v.parseJson(), v.record(v.string(), v.unknown()));
const Scripts = v.pipe(v.string(), v.parseJson(), v.object({ scripts: v.record(v.string(), v.string()) }));

/** The candidate with its protected files as the tip has them, or nothing if it has changed none. */
export async function withProtectedFiles(
  repository: GitContext,
  context: WorktreeContext,
  { tip, commit }: { tip: string; commit: string },
): Promise<{ commit: string; files: string[] } | undefined> {
  const { protect, subfolder, parent } = context.worktree;
  if (protect?.length === 0 || context.spec.verify === undefined) return undefined;
  const globs =
    protect?.flatMap((glob) => pathspecs(glob, subfolder)) ??
    [...TESTS, ...MANIFESTS, ...CONFIGURATION].flatMap((glob) => pathspecs(`**/${glob}`, ""));
  const named = protect ? [] : await filesOfCheck(repository, context.spec.verify, subfolder, tip);
  // As a glob that ends in a class, a name matches that file and not the contents of a folder such as src.
  const exact = named.map((path) => `:(glob)${path.replace(/[*?[\\]/g, "\\$&").replace(/[^\\]$/u, "[$&]")}`);
  const changes = await changesBetween(repository, tip, commit, "--", ...globs, ...exact);
  const entries: string[] = [];
  const files: string[] = [];
  for (const change of changes.filter(({ status, path }) => status !== "A" || isConfiguration(path))) {
    const object = await restoredObject(repository, change);
    if (object === change.newObject) continue;
    entries.push(`${change.oldMode} ${object}\t${change.path}\0`);
    files.push(change.path);
  }
  if (files.length === 0) return undefined;
  const scratch = { ...repository, index: join(dirname(parent), `.index-${randomUUID()}`) };
  try {
    await git(scratch, "read-tree", commit);
    await git({ ...scratch, input: entries.join("") }, "update-index", "-z", "--index-info");
    const tree = await git(scratch, "write-tree");
    return { commit: await commitTree(repository, tree, [tip], "With the protected files of the tip"), files };
  } finally {
    rmSync(scratch.index, { force: true });
  }
}

/** As in .gitignore, a glob without a slash matches at any depth, and a folder stands for all that it holds. */
function pathspecs(glob: string, subfolder: string): string[] {
  const bare = glob.replace(/\/+$/, "");
  const path = posix.join(subfolder || ".", bare.includes("/") ? bare : `**/${bare}`);
  if (path.startsWith("..")) return [];
  return [
    ...(glob.endsWith("/") ? [] : [`:(glob)${path}`]),
    ...(bare.includes(".") && !glob.endsWith("/") ? [] : [`:(glob)${path}/**`]),
  ];
}

function isConfiguration(path: string): boolean {
  return CONFIGURATION.some((glob) =>
    new RegExp(`(?:^|/)${glob.replaceAll(".", "\\.").replaceAll("*", "[^/]*")}$`).test(path),
  );
}

/** The words of a shell command that may be files, as paths from the top of the repository. */
export function filesNamedBy(command: string, subfolder: string): string[] {
  const paths = (command.match(/[^\s"'`;&|<>()=]+/g) ?? []).filter((word) => !/^[-/~]|[$*]/.test(word));
  const folders = [".", ...[...command.matchAll(/\bcd\s+([\w./-]+)/g)].map(([, folder = ""]) => folder)];
  const all = folders.flatMap((folder) => paths.map((path) => posix.join(subfolder, folder, path).replace(/\/$/, "")));
  return distinct(all).filter(
    (path) => path !== "." && !path.startsWith("../") && path !== ".." && !path.startsWith("/"),
  );
}

/** What the check names, and the programs that are run by the scripts of package.json which it names. */
async function filesOfCheck(repository: GitContext, verify: string, subfolder: string, tip: string): Promise<string[]> {
  const named = filesNamedBy(verify, subfolder);
  if (!/\b(?:npm|pnpm|yarn|bun)\b/.test(verify)) return named;
  const input = `${tip}:${posix.join(subfolder, "package.json")}\n`;
  const found = await git({ ...repository, input }, "cat-file", "--batch");
  const manifest = v.safeParse(Scripts, found.slice(found.indexOf("\n") + 1));
  const scripts = Object.entries(manifest.success ? manifest.output.scripts : {}).filter(([name]) =>
    words(verify).includes(name),
  );
  const programs = scripts.flatMap(
    ([, script]) =>
      script.match(/(?<=(?:^|[;&|])\s*(?:(?:node|tsx|sh|bash|python3?)\s+(?:-\S+\s+)*|\.\/))[\w./-]+/g) ?? [],
  );
  return distinct([...named, ...filesNamedBy(programs.join(" "), subfolder)]);
}

/** The tip's version of the file. A manifest keeps the candidate's dependencies, which its code and its lockfile need. */
async function restoredObject(repository: GitContext, { path, status, oldObject, newObject }: Change): Promise<string> {
  if (
    status !== "M" ||
    oldObject === newObject ||
    (!/^(?:package\.json|composer\.json|Cargo\.toml|pyproject\.toml)$/.test(basename(path)) &&
      !(basename(path) in BLOCKS))
  )
    return oldObject;
  const [before = "", after = ""] = await Promise.all(
    [oldObject, newObject].map((id) => git(repository, "cat-file", "blob", id)),
  );
  const restored = withDependencies(basename(path), before, after);
  if (restored === after) return newObject;
  return restored === before
    ? oldObject
    : git({ ...repository, input: `${restored}\n` }, "hash-object", "-w", "--stdin");
}

/** The manifest `before`, with the dependencies of `after`. It is `after` itself where nothing else differs. */
export function withDependencies(name: string, before: string, after: string): string {
  if (name.endsWith(".json")) {
    const [old, now] = [v.safeParse(JsonObject, before), v.safeParse(JsonObject, after)];
    if (!old.success || !now.success) return before;
    const part = (manifest: Record<string, unknown>, isWanted: boolean): Record<string, unknown> =>
      Object.fromEntries(Object.entries(manifest).filter(([key]) => JSON_DEPENDENCIES.test(key) === isWanted));
    const isSame = (isWanted: boolean): boolean =>
      isDeepStrictEqual(part(old.output, isWanted), part(now.output, isWanted));
    if (isSame(false)) return after;
    return isSame(true) ? before : JSON.stringify({ ...part(old.output, false), ...part(now.output, true) }, null, 2);
  }
  const block = BLOCKS[name] ?? TOML_LIST;
  const tables = (text: string): string => (block === TOML_LIST ? (text.match(TOML_TABLES) ?? []).join("\n") : "");
  const withoutTables = (text: string): string => (block === TOML_LIST ? text.replace(TOML_TABLES, "") : text);
  const rest = (text: string): string => withoutTables(text).replace(block, "").replace(/\s+/g, " ").trim();
  if (rest(before) === rest(after)) return after;
  const blocks = [...(withoutTables(after).match(block) ?? [])];
  return `${withoutTables(before).replace(block, (own) => blocks.shift() ?? own)}\n${tables(after)}`;
}
