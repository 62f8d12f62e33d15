import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import type { TaskList } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { terminalWidth } from "../src/terminal/style.ts";
import { storyView, taskTable } from "../src/terminal/views/tasks.ts";

const TABLE_ROWS = 100;

export default class Tasks extends BaseCommand {
  static override summary = "List the tasks and how each ended, or tell the story of one";
  static override examples = [
    "<%= config.bin %> tasks --state failed,unanswered --since 8h",
    "<%= config.bin %> tasks 3f2a",
  ];
  static override args = {
    id: Args.string({ description: "A task's key, or its id or the start of it", ignoreStdin: true }),
  };
  static override flags = flagsOf(COMMANDS.tasks);

  async run(): Promise<TaskList> {
    const { args, flags } = await this.parse(Tasks);
    const limit = flags.limit ?? (this.jsonEnabled() ? undefined : TABLE_ROWS);
    const list = await this.client.tasks(args.id, { ...flags, limit });
    if (this.jsonEnabled()) return list;
    const { tasks, more, steps, children = [] } = list;
    if (!tasks[0])
      this.log(
        flags.state || flags.since
          ? "No such tasks."
          : `No tasks. Send one with: ${commandLine("send", ["NAME", "TEXT"], ["--task"])}`,
      );
    else this.log(steps ? storyView(tasks[0], steps, children, terminalWidth()) : taskTable(tasks, terminalWidth()));
    if (more > 0) this.log(`and ${more} more. Add --limit ${tasks.length + more} to see them all.`);
    return list;
  }
}
