import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import { tally } from "../src/api/report-text.ts";
import type { Waited } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { advised } from "../src/terminal/layout.ts";
import { paint, terminalWidth } from "../src/terminal/style.ts";
import { attentionNotes } from "../src/terminal/views/status.ts";
import { needNote } from "../src/terminal/views/tasks.ts";

export default class Wait extends BaseCommand {
  static override summary = "Wait until no task is open, or exit 1 as soon as something needs you";
  static override examples = [
    "<%= config.bin %> wait --timeout 8h",
    "<%= config.bin %> wait --until-idle && git merge cotal/team",
  ];
  static override flags = flagsOf(COMMANDS.wait);

  async run(): Promise<Waited> {
    const { flags } = await this.parse(Wait);
    const waited = await this.withProgress(
      "Waiting",
      () => this.client.wait(flags),
      () => `The seats go on working. Follow them with: ${commandLine("status", [], ["--watch"])}`,
    );
    const width = terminalWidth();
    const notes = [
      ...attentionNotes(waited.seats, width),
      ...waited.needs.map((need) => needNote(need, width)),
      ...(waited.waits && !flags["until-idle"]
        ? ["Gave up waiting, because no seat is there to do the open tasks."]
        : []),
      ...(waited.waitAdvice ?? []).map((why) => advised(paint("red", "!"), why, width)),
    ];
    const { ownCounts, isDone = notes.length === 0 } = waited;
    const more = isDone ? "" : ` See what is left with: ${commandLine("report")}`;
    const lines = ownCounts ? [...notes, tally(ownCounts) + more] : notes;
    this.log(lines.join("\n") || "No task is open, and nothing needs you.");
    if (!isDone) process.exitCode = 1;
    return waited;
  }
}
