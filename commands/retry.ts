import { COMMANDS } from "../src/api/commands.ts";
import { nameOf, shortId } from "../src/api/task.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf, taskIds } from "../src/terminal/base-command.ts";
import { oneLine } from "../src/terminal/style.ts";

export default class Retry extends BaseCommand {
  static override summary = "Send ended tasks or parked messages again";
  static override examples = ["<%= config.bin %> retry 91bc"];
  static override strict = false;
  static override args = taskIds("Their keys, or their ids or the starts of them");
  static override flags = flagsOf(COMMANDS.retry);

  async run(): ReturnType<Client["retry"]> {
    const { argv, flags } = await this.parse(Retry);
    const { tasks, messages } = await this.client.retry(argv.map(String), flags);
    for (const { id, key, to, retryOf } of tasks)
      this.log(oneLine(`Sent ${nameOf({ id: retryOf ?? id, key })} to ${to} again (id ${id}).`));
    for (const { id, seat } of messages) this.log(oneLine(`Sent ${shortId(id)} to ${seat} again.`));
    return { tasks, messages };
  }
}
