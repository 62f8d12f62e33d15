import * as v from "valibot";
import { REQUIREMENTS } from "../package-managers.ts";

/** A command, with the program that it needs. */
export interface Step {
  program: string;
  command: string;
}

/** How a fresh checkout of a project is made ready, and how it is tested. */
export interface Recipe {
  setup?: Step;
  verify?: Step;
}

/** The committed files of one folder. */
export interface Folder {
  has: (name: string) => boolean;
  /** Gives "" for a file that it lacks. */
  read: (name: string) => string;
}

/** The files whose text matters, and not only their being there. */
export const READ_FILES = ["package.json", "pyproject.toml", "Makefile", ...REQUIREMENTS];

const step = (command: string): Step => ({ program: command.split(" ")[0] ?? "", command });
const recipe = (setup: string | false, verify: string | false): Recipe => ({
  setup: setup ? step(setup) : undefined,
  verify: verify ? step(verify) : undefined,
});

const Manifest = v.pipe(v.string(), v.parseJson(), v.object({ scripts: v.object({ test: v.string() }) }));

const NODE_LOCKS: [lock: string, install: string, test: string][] = [
  ["pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm test"],
  [".yarnrc.yml", "yarn install --immutable", "yarn test"],
  ["yarn.lock", "yarn install --frozen-lockfile", "yarn test"],
  ["bun.lock", "bun install --frozen-lockfile", "bun run test"],
  ["bun.lockb", "bun install --frozen-lockfile", "bun run test"],
  ["package-lock.json", "npm ci", "npm test"],
  ["npm-shrinkwrap.json", "npm ci", "npm test"],
];

/** The first file that the folder has decides. */
const KINDS: [file: string, recipeFor: (folder: Folder) => Recipe][] = [
  ["Cargo.toml", () => recipe(false, "cargo test")],
  ["go.mod", () => recipe(false, "go test ./...")],
  ["uv.lock", (folder) => recipe("uv sync --frozen", usesPytest(folder) && "uv run pytest")],
  ["poetry.lock", (folder) => recipe("poetry install", usesPytest(folder) && "poetry run pytest")],
  ["package.json", nodeRecipe],
  ["gradlew", () => ({ verify: { program: "java", command: "./gradlew test" } })],
  ["mvnw", () => ({ verify: { program: "java", command: "./mvnw -B test" } })],
  ["pom.xml", () => recipe(false, "mvn -B test")],
  ["mix.exs", () => recipe("mix deps.get", "mix test")],
  ["Gemfile", ({ has }) => recipe("bundle install", has(".rspec") && "bundle exec rspec")],
];

/** Gives nothing for a folder that is no project of a kind that we know. */
export function recipeOf(folder: Folder): Recipe | undefined {
  const found = KINDS.find(([file]) => folder.has(file))?.[1](folder);
  const [, target] = /^(test|check)[ \t]*:(?!=)/m.exec(folder.read("Makefile")) ?? [];
  if (!found && usesPytest(folder)) return pipRecipe(folder, target);
  return target ? { ...found, verify: found?.verify ?? step(`make ${target}`) } : found;
}

/** Each worktree gets a virtual environment, since the person's own imports the code of their checkout. */
function pipRecipe({ has, read }: Folder, makeTarget: string | undefined): Recipe {
  const manifest = read("pyproject.toml");
  const [, optional = ""] = /^\[project\.optional-dependencies\]([^]*?)(?=^\[|(?![^]))/m.exec(manifest) ?? [];
  const extras = optional.match(/^(?:dev|tests?|testing)(?=\s*=)/gm);
  const isPackage = has("setup.py") || /^\[(?:project|build-system)\]/m.test(manifest);
  const wanted = [
    ...REQUIREMENTS.filter(has).map((file) => `-r ${file}`),
    ...(isPackage ? [extras ? `-e '.[${extras.join()}]'` : "-e ."] : []),
  ];
  const install = [".venv/bin/pip install", ...wanted, "pytest"].join(" ");
  return {
    setup: step(`python3 -m venv .venv && echo '*' > .venv/.gitignore && ${install}`),
    verify: makeTarget
      ? { program: "make", command: `. .venv/bin/activate && make ${makeTarget}` }
      : { program: "python3", command: ".venv/bin/python -m pytest" },
  };
}

function nodeRecipe({ has, read }: Folder): Recipe {
  const manifest = read("package.json");
  // Without a lock file of the project's own, a new one would be a change in every worktree.
  const unlocked = /"(?:devD|d)ependencies"\s*:\s*\{\s*"/.test(manifest) && "npm install --no-package-lock";
  const [, install = unlocked, test = "npm test"] = NODE_LOCKS.find(([lock]) => has(lock)) ?? [];
  return recipe(install, hasTestScript(manifest) && test);
}

function hasTestScript(manifest: string): boolean {
  const parsed = v.safeParse(Manifest, manifest.trim());
  // `npm init` writes a script that only fails.
  return parsed.success && !parsed.output.scripts.test.includes("no test specified");
}

function usesPytest({ has, read }: Folder): boolean {
  return (
    has("pytest.ini") ||
    has("conftest.py") ||
    ["pyproject.toml", ...REQUIREMENTS].some((file) => read(file).includes("pytest"))
  );
}
