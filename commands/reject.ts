import type { Client } from "../src/api/client.ts";
import { commandLine } from "../src/api/command-line.ts";
import { nameOf } from "../src/api/task.ts";
import { BaseCommand, taskIds } from "../src/terminal/base-command.ts";
import { oneLine } from "../src/terminal/style.ts";

export default class Reject extends BaseCommand {
  static override summary = "Take a landed change out again, by a revert that passes the check";
  static override examples = ["<%= config.bin %> reject 12"];
  static override strict = false;
  static override args = taskIds();

  async run(): ReturnType<Client["reject"]> {
    const { argv } = await this.parse(Reject);
    const result = await this.withProgress(
      "Reverting and checking",
      () => this.client.reject(argv.map(String)),
      () =>
        `The revert goes on, and lands if it passes the check. If it does not, the report says so.\nFollow it with: ${commandLine("tasks", argv.length === 1 ? argv.map(String) : [])}\nOnce it has landed, have the work done again with: ${commandLine("retry", argv.map(String))}`,
    );
    for (const { id, key, landed } of result.tasks)
      this.log(
        oneLine(
          `Rejected ${nameOf({ id, key })}. What ${landed?.commit.slice(0, 8)} changed is no longer on ${landed?.branch}.`,
        ),
      );
    return result;
  }
}
