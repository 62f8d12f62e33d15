import { BaseCommand } from "../src/terminal/base-command.ts";
import { meshFlags } from "../src/terminal/flags.ts";
import { withProgress } from "../src/terminal/progress.ts";
import { examine, type Finding } from "../src/local/doctor.ts";
import { labelled, pad } from "../src/terminal/layout.ts";
import { paint, terminalWidth, visible } from "../src/terminal/style.ts";

const COLOURS = { ok: "green", warning: "yellow", problem: "red" } as const;

export default class Doctor extends BaseCommand {
  static override summary = "Check Node, Pi, model keys, the broker, the home and project trust";
  static override flags = meshFlags;

  async run(): Promise<{ findings: Finding[] }> {
    const { flags } = await this.parse(Doctor);
    const findings = await withProgress(this.jsonEnabled(), "Checking", () =>
      examine(this.hosts.home, flags, process.cwd()),
    );
    for (const { check, level, message } of findings) {
      this.log(labelled(`${paint(COLOURS[level], pad(level, 7))} ${pad(check, 6)}`, visible(message), terminalWidth()));
    }
    if (findings.some(({ level }) => level === "problem")) process.exitCode = 1;
    return { findings };
  }
}
