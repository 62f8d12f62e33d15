import { Args, Flags } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS, type OptionsOf } from "../src/api/commands.ts";
import type { TaskList } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { terminalWidth } from "../src/terminal/style.ts";
import { diffView, storyView, taskBoard, taskTable } from "../src/terminal/views/tasks.ts";

const TABLE_ROWS = 100;

export default class Tasks extends BaseCommand {
  static override summary = "List the tasks and how each ended, or tell the story of one";
  static override examples = [
    "<%= config.bin %> tasks --state failed,unanswered --since 8h",
    "<%= config.bin %> tasks 3f2a",
    "<%= config.bin %> tasks 12 --diff",
    "<%= config.bin %> tasks --watch",
  ];
  static override args = {
    id: Args.string({ description: "A task's key, or its id or the start of it", ignoreStdin: true }),
  };
  static override flags = {
    ...flagsOf(COMMANDS.tasks),
    watch: Flags.boolean({
      summary: "Show a board that refreshes every second until Ctrl-C. With --json, print one line each time",
      exclusive: ["diff"],
      char: "f",
      aliases: ["follow"],
    }),
  };

  async run(): Promise<undefined> {
    const {
      args: { id },
      flags: { watch, ...flags },
    } = await this.parse(Tasks);
    const limit = flags.limit ?? (this.jsonEnabled() ? undefined : TABLE_ROWS);
    const look = async (): Promise<{ result: TaskList; screen: () => string }> => {
      const result = await this.client.tasks(id, { ...flags, limit, skipReviews: !this.jsonEnabled() });
      return { result, screen: () => screenOf(result, Boolean(flags.state || flags.since)) };
    };
    const isBoard = id === undefined && !flags.state && !this.jsonEnabled();
    if (watch) return this.watch(isBoard ? () => this.#board({ ...flags, limit }) : look);
    if (this.jsonEnabled()) return this.streamJson("tasks", (onTasks) => this.client.tasks(id, { ...flags, onTasks }));
    const { result, screen } = await look();
    if (result.diff === "") this.logToStderr("There is no change to show.");
    else this.log(screen());
  }

  async #board(flags: OptionsOf<"tasks">): Promise<{ result: TaskList; screen: () => string }> {
    const list = (...state: string[]): Promise<TaskList> =>
      this.client.tasks(undefined, { ...flags, state, skipReviews: true });
    const [queued, begun, ended] = [await list("queued"), await list("working", "asking"), await list("ended")];
    const height = process.stdout.rows || TABLE_ROWS;
    return { result: begun, screen: () => taskBoard(begun, queued, ended, terminalWidth(), height) };
  }
}

function screenOf(list: TaskList, isFiltered: boolean): string {
  const { tasks, more, steps, diff } = list;
  if (diff !== undefined) return process.stdout.isTTY ? diffView(diff) : diff;
  if (!tasks[0])
    return isFiltered
      ? "No such tasks."
      : `No tasks. Send one with: ${commandLine("send", ["NAME", "TEXT"], ["--task"])}`;
  if (steps) return storyView(tasks[0], list, terminalWidth());
  const rest = more > 0 ? `\nand ${more} more. Add --limit ${tasks.length + more} to see them all.` : "";
  return taskTable(tasks, terminalWidth()) + rest;
}
