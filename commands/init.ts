import { relative } from "node:path";
import { commandLine } from "../src/api/command-line.ts";
import type { NewTeam } from "../src/api/results.ts";
import { TEAM_FILE } from "../src/api/seat-spec.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";

export default class Init extends BaseCommand {
  static override summary = "Write a small team for the git repository that you are in";
  static override examples = ["<%= config.bin %> init"];

  async run(): Promise<NewTeam> {
    await this.parse(Init);
    const team = await this.client.init();
    const lines = [
      ...team.written.map((path) => `Wrote ${relative(".", path)}`),
      ...team.kept.map((path) => `Kept your ${relative(".", path)}`),
      "",
      "The team is two builders, a reviewer and a lead. Each finished task lands on cotal/team as one commit.",
      team.sandbox.isOn
        ? `They work in a sandbox, and can reach ${team.sandbox.hosts.join(", ") || "no host"}.`
        : `They have no sandbox. ${team.sandbox.reason}`,
      ...(team.setup ? [`A new worktree is set up with: ${team.setup}`] : []),
      team.verify
        ? `A task is done only when this passes: ${team.verify}`
        : `Nothing checks its work yet. Set verify to your test command in ${TEAM_FILE}.`,
      "",
      "Next:",
      `  ${commandLine("up", [], ["--until", "07:00"])}`,
      `  ${commandLine("add", ["BACKLOG.md"])}`,
      `  ${commandLine("report")}`,
    ];
    this.log(lines.join("\n"));
    return team;
  }
}
