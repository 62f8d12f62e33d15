import { COMMANDS } from "../src/api/commands.ts";
import type { Report as Result } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { oneLine, terminalWidth } from "../src/terminal/style.ts";
import { reportScreen } from "../src/terminal/views/report.ts";

const PIPED_ROWS = 25;

export default class Report extends BaseCommand {
  static override summary = "Show on one screen what needs you, what failed and what was done";
  static override examples = ["<%= config.bin %> report --since 22:00", "<%= config.bin %> report --html night.html"];
  static override flags = flagsOf(COMMANDS.report);

  async run(): Promise<Result> {
    const { flags } = await this.parse(Report);
    const report = await this.client.report(flags);
    // The shell's next prompt takes a row.
    const height = (process.stdout.rows || PIPED_ROWS) - (report.html ? 2 : 1);
    if (!this.jsonEnabled()) this.log(reportScreen(report, terminalWidth(), height));
    if (report.html) this.log(oneLine(`Wrote ${report.html}`));
    return report;
  }
}
