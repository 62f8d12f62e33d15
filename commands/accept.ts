import type { Client } from "../src/api/client.ts";
import { commandLine } from "../src/api/command-line.ts";
import { nameOf, shortId, whereLanded } from "../src/api/task.ts";
import { BaseCommand, taskIds } from "../src/terminal/base-command.ts";
import { oneLine } from "../src/terminal/style.ts";

export default class Accept extends BaseCommand {
  static override summary =
    "Let a change land that waits for you, because it edits protected files or no review approved it";
  static override examples = ["<%= config.bin %> accept 3f2a"];
  static override strict = false;
  static override args = taskIds();

  async run(): ReturnType<Client["accept"]> {
    const { argv } = await this.parse(Accept);
    const result = await this.withProgress(
      "Accepting",
      () => this.client.accept(argv.map(String)),
      () =>
        `What you accepted goes on to be checked and landed.\nFollow it with: ${commandLine("tasks", argv.length === 1 ? argv.map(String) : [])}\nUntil it has landed, withdraw it with: ${commandLine("cancel", argv.map(String))}`,
    );
    for (const task of result.tasks) {
      const rest =
        task.state === "done"
          ? whereLanded(task)
          : task.phase === "checking" || task.phase === "landing"
            ? `It will land once ${task.seat} can go on. See: ${commandLine("status")}`
            : `It is ${task.state}, and has not landed. See: ${commandLine("tasks", [shortId(task.id)])}`;
      this.log(oneLine(`Accepted ${nameOf(task)}. ${rest}`));
    }
    return result;
  }
}
