import { shortId } from "../src/api/task.ts";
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
    const tell = (verb: string, { id, text }: { id: string; text: string }): void =>
      this.log(`${verb} ${oneLine(shortId(id))}: ${brief(text, 60)}`);
    for (const task of result.cancelled) tell("Cancelled", task);
    for (const each of [...result.dismissed, ...result.messages, ...result.dialogs]) tell("Dismissed", each);
    for (const { id, state } of result.unchanged) this.log(oneLine(`${shortId(id)} had already ended as ${state}.`));
    return result;
  }
}
