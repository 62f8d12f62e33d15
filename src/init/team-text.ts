import { stringify } from "yaml";
import type { SandboxPlan } from "./sandbox-plan.ts";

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
defaults:
${indented([
  "# model: PROVIDER/ID # Without this line, Pi's default model is used.",
  `${setting("space", space)} # Keeps its mail apart from other teams'.`,
  ...(cwd ? [setting("cwd", cwd)] : []),
  "worktree: true # Each seat has its own checkout, on the branch cotal/NAME.",
  commandSetting("setup", setup, "Runs once in each new worktree."),
  ...sandboxSettings(sandbox),
  "sleep-after: 10m",
  "max-cost: 5 # In dollars, for each seat.",
])}

seats:
${indented([
  `- persona: ${PERSONA_FOLDER}/lead.md`,
  `  ${commandSetting("verify", verify, "Must pass before a task counts as done.")}`,
  `- persona: ${PERSONA_FOLDER}/builder.md`,
  "  count: 2",
  `  ${commandSetting("verify", verify, "")}`.trimEnd(),
  `- persona: ${PERSONA_FOLDER}/reviewer.md`,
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
