import { homedir } from "node:os";
import { stringify } from "yaml";
import type { SeatEnv } from "../../api/seat-spec.ts";
import { describe, hasCode } from "../../base/errors.ts";
import { findPrograms, probe } from "../../process/sandbox/bubblewrap.ts";
import { npmRegistries } from "../npm-registries.ts";
import { type Folder, REQUIREMENTS } from "./project.ts";

interface SandboxPlan {
  /** Why the team is written without the sandbox. */
  off?: string;
  hosts: string[];
  /** Moves what a package manager would keep in the user's home into the seat's temporary folder. */
  env: string[];
}

const PYPI = ["pypi.org", "files.pythonhosted.org"];
type Registry = [file: string, hosts: string[], env: string[]];
const REGISTRIES: Registry[] = [
  ["yarn.lock", ["registry.yarnpkg.com"], ["YARN_GLOBAL_FOLDER=/tmp/.cache/yarn-global"]],
  ["pnpm-lock.yaml", [], ["XDG_DATA_HOME=/tmp/.cache/data"]],
  ["Cargo.toml", ["index.crates.io", "static.crates.io"], ["CARGO_HOME=/tmp/.cache/cargo"]],
  ["go.mod", ["proxy.golang.org", "sum.golang.org"], ["GOPATH=/tmp/.cache/go", "GOFLAGS=-modcacherw"]],
  ...["pyproject.toml", "pytest.ini", "conftest.py", ...REQUIREMENTS].map((file): Registry => [file, PYPI, []]),
  ["Gemfile", ["rubygems.org", "index.rubygems.org"], ["BUNDLE_PATH=/tmp/.cache/gems"]],
  ["mix.exs", ["repo.hex.pm", "builds.hex.pm"], ["HEX_HOME=/tmp/.cache/hex"]],
];

export function planSandbox({ has }: Folder, hasSubmodules: boolean, project: string, env: SeatEnv): SandboxPlan {
  const without = (off: string): SandboxPlan => ({ off, hosts: [], env: [] });
  try {
    probe(findPrograms(env));
  } catch (error) {
    if (!hasCode(error, "sandbox_failed")) throw error;
    return without(describe(error));
  }
  if (hasSubmodules) return without("Filling submodules writes git's config, which the sandbox forbids.");
  if (["gradlew", "mvnw", "pom.xml"].some(has)) return without("Maven and Gradle must first be told of its proxy.");
  const found = REGISTRIES.filter(([file]) => has(file));
  const [npmHosts, npmEnv] = has("package.json") ? npmRegistry(project, env) : [[], []];
  return {
    hosts: [...new Set([...npmHosts, ...found.flatMap(([, hosts]) => hosts)])],
    env: [...npmEnv, ...found.flatMap(([, , variables]) => variables)],
  };
}

/** The sandbox hides the user's `.npmrc`, but for its scopes, so a general registry that only it names is passed on as a variable. */
function npmRegistry(project: string, env: SeatEnv): [hosts: string[], env: string[]] {
  const [own, users] = [npmRegistries(project), npmRegistries(env.HOME || homedir())];
  const all = new Map([["", new URL("https://registry.npmjs.org")], ...users, ...own]);
  const passed = own.has("") ? undefined : users.get("");
  return [[...all.values()].map(({ host }) => host), passed ? [`npm_config_registry=${passed.href}`] : []];
}

export const PERSONA_FOLDER = ".cotal-pi";
export const PERSONAS = ["lead.md", "builder.md", "reviewer.md"];

/** A command that was found. One that is `off` is written as a comment, for that reason. */
export interface Found {
  command: string;
  off?: string;
}

export interface TeamPlan {
  space: string;
  /** The project's folder, from that of the team file. */
  cwd: string;
  setup?: Found;
  verify?: Found;
  sandbox: SandboxPlan;
}

export function teamText({ space, cwd, setup, verify, sandbox }: TeamPlan): string {
  const indented = (lines: string[]): string => lines.map((line) => `  ${line}`).join("\n");
  return `# Start this team, and apply any change to this file, with: cotal-pi up
budget: 20 # In dollars, for one night. It is counted afresh by each "up" with --until or --budget.

defaults:
${indented([
  "# model: PROVIDER/ID # Without this line, Pi's default model is used.",
  `${setting("space", space)} # Keeps its mail apart from other teams'.`,
  ...(cwd ? [setting("cwd", cwd)] : []),
  "worktree: true # Each task has a branch and a session of its own.",
  "land: cotal/team # Each finished task becomes one commit on this branch.",
  commandSetting("setup", setup, "Runs in each new worktree, and when a lockfile has changed."),
  commandSetting("verify", verify, "Must pass before a task lands."),
  ...sandboxSettings(sandbox),
  "sleep-after: 10m",
  "max-task-cost: 3 # In dollars.",
])}

seats:
${indented([
  `- persona: ${PERSONA_FOLDER}/builder.md`,
  "  count: 2",
  "  mesh-tools: cotal_dm # Every request pays for each tool, and this one is enough to answer a task.",
  '  review: "@reviewer"',
  `- persona: ${PERSONA_FOLDER}/reviewer.md`,
  "  mesh-tools: cotal_dm",
  `- persona: ${PERSONA_FOLDER}/lead.md`,
  '  review: "@reviewer"',
])}
`;
}

function sandboxSettings({ off, hosts, env }: SandboxPlan): string[] {
  if (off) return [`# sandbox: true # ${off.replaceAll("\n", " ")}`];
  return [
    "sandbox: true # They write only in their worktrees, and cannot read your keys.",
    hosts.length > 0
      ? `allow-host: ${JSON.stringify(hosts)} # The only hosts that they can reach.`
      : "# allow-host: [example.com] # Without this line, they can reach no host.",
    ...(env.length > 0 ? [`env: ${JSON.stringify(env)}`] : []),
  ];
}

function commandSetting(key: string, found: Found | undefined, meaning: string): string {
  const comment = found?.off ?? meaning;
  const line = setting(key, found?.command ?? "COMMAND") + (comment && ` # ${comment}`);
  return found && !found.off ? line : `# ${line}`;
}

function setting(key: string, value: string): string {
  return stringify({ [key]: value }, { lineWidth: 0, blockQuote: false, doubleQuotedAsJSON: true }).trimEnd();
}
