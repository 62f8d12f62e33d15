import { join } from "node:path";
import * as v from "valibot";
import { stringify } from "yaml";
import { HostRule } from "../../api/sandbox.ts";
import { describe, hasCode } from "../../base/errors.ts";
import { findPrograms, probe } from "../../process/sandbox/bubblewrap.ts";
import { LOOPBACK } from "../../process/sandbox/proxy.ts";
import { hasLogin, type PackageManager, packageManagers, readSettings, withoutLogins } from "../package-managers.ts";
import type { Folder } from "./project.ts";

interface SandboxPlan {
  /** Why the team is written without the sandbox. */
  off?: string;
  hosts: string[];
  /** The person's files and variables that name a registry of their own and hold a login, which no seat gets. */
  logins: string[];
}

export function planSandbox(
  { has }: Folder,
  hasSubmodules: boolean,
  project: string,
  env: NodeJS.ProcessEnv,
): SandboxPlan {
  const without = (off: string): SandboxPlan => ({ off, hosts: [], logins: [] });
  try {
    probe(findPrograms(env));
  } catch (error) {
    if (!hasCode(error, "sandbox_failed")) throw error;
    return without(describe(error));
  }
  if (hasSubmodules) return without("Fetching submodules may need your git login, which the sandbox hides.");
  if (has("gradlew")) return without("Gradle must first be told of its proxy.");
  const found = packageManagers(env)
    .filter(({ signs }) => signs.some(has))
    .map((manager) => registriesOf(manager, project, env));
  return { hosts: [...new Set(found.flatMap(({ hosts }) => hosts))], logins: found.flatMap(({ logins }) => logins) };
}

/** Only hosts go into the team file, since even the path of an address can be a secret. */
export function registriesOf(
  { hosts, mirror, variables, settings, sources }: PackageManager,
  project: string,
  env: NodeJS.ProcessEnv,
): SandboxPlan {
  const persons = [
    ...settings.map(([place, shown]) => {
      const whole = readSettings(place) ?? "";
      return { place, whole, text: shown(whole) };
    }),
    ...Object.entries(env).flatMap(([place, whole = ""]) =>
      variables?.test(place) ? { place, whole, text: `${place}=${whole}` } : [],
    ),
  ];
  const projects = sources.flatMap(([name, parts]) => readSettings(join(project, name))?.match(parts) ?? []);
  const all = [...persons.map(({ text }) => text), ...projects].join("\n");
  return {
    hosts: [...hosts.slice(mirror?.test(all) ? 1 : 0), ...hostsIn(all)],
    logins: persons
      .filter(({ whole, text }) => hasLogin(whole) && hostsIn(text).some((host) => !hosts.includes(host)))
      .map(({ place }) => place),
  };
}

function hostsIn(text: string): string[] {
  // Java's files of properties have a backslash before a colon.
  const addresses = withoutLogins(text.replaceAll("\\:", ":")).match(/https?:\/\/[^\s/"'<>,|}]+/g) ?? [];
  return addresses.flatMap((address) => {
    const url = URL.parse(address);
    if (!url || !v.is(HostRule, url.host) || url.host.includes("*")) return [];
    // Without a port, every server on this machine would be allowed.
    return LOOPBACK.test(url.host) ? `${url.host}:${url.protocol === "https:" ? 443 : 80}` : url.host;
  });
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

function sandboxSettings({ off, hosts }: SandboxPlan): string[] {
  if (off) return [`# sandbox: true # ${off.replaceAll("\n", " ")}`];
  return [
    "sandbox: true # They write only in their worktrees, and cannot read your keys.",
    hosts.length > 0
      ? `allow-host: ${JSON.stringify(hosts)} # The only hosts that they can reach.`
      : "# allow-host: [example.com] # Without this line, they can reach no host.",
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
