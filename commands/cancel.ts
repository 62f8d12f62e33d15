import { nameOf } from "../src/api/task.ts";
import type { Cancelled } from "../src/client/index.ts";
import { BaseCommand, taskIds } from "../src/terminal/base-command.ts";
import { oneLine } from "../src/terminal/style.ts";
import { brief } from "../src/terminal/views/tasks.ts";

export default class Cancel extends BaseCommand {
  static override summary = "Withdraw open tasks and free their seats, or dismiss what needs you";
  static override examples = ["<%= config.bin %> cancel 3f2a 91bc"];
  static override strict = false;
  static override args = taskIds(
    "The keys of tasks, or the ids of tasks, parked messages or missed dialogs, or their starts",
  );

  async run(): Promise<Cancelled> {
    const { argv } = await this.parse(Cancel);
    const result = await this.client.cancel(argv.map(String));
    const tell = (verb: string, what: { id: string; key?: string | null; text: string }): void =>
      this.log(`${verb} ${oneLine(nameOf(what))}: ${brief(what.text, 60)}`);
    for (const task of result.cancelled) tell("Cancelled", task);
    for (const each of [...result.dismissed, ...result.messages, ...result.dialogs]) tell("Dismissed", each);
    for (const task of result.unchanged) this.log(oneLine(`${nameOf(task)} had already ended as ${task.state}.`));
    return result;
  }
}
