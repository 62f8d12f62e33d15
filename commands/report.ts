import { COMMANDS } from "../src/api/commands.ts";
import type { Report as Result } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { oneLine, terminalWidth } from "../src/terminal/style.ts";
import { reportScreen } from "../src/terminal/views/report.ts";

// More than any screen has rows for.
const SCREEN_ITEMS = 200;

export default class Report extends BaseCommand {
  static override summary = "Show on one screen what needs you, and what became of each of your tasks";
  static override examples = ["<%= config.bin %> report --since 22:00", "<%= config.bin %> report --html night.html"];
  static override flags = flagsOf(COMMANDS.report);

  async run(): Promise<Result> {
    const { flags } = await this.parse(Report);
    const rows = process.stdout.rows || Infinity;
    const isWhole = rows === Infinity || this.jsonEnabled() || flags.html !== undefined;
    const report = await this.client.report({ ...flags, limit: isWhole ? undefined : SCREEN_ITEMS });
    // The shell's next prompt takes a row.
    const height = rows - (report.html ? 2 : 1);
    if (!this.jsonEnabled()) this.log(reportScreen(report, terminalWidth(), height));
    if (report.html) this.log(oneLine(`Wrote ${report.html}`));
    return report;
  }
}
