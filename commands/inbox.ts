import type { Client } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { meshFlags, sinceFlag } from "../src/terminal/flags.ts";
import { inboxLine } from "../src/terminal/log-view.ts";
import { terminalWidth } from "../src/terminal/style.ts";

export default class Inbox extends BaseCommand {
  static override summary = "Show the messages that were sent to you, the operator";
  static override examples = ["<%= config.bin %> inbox --since 8h"];
  static override flags = { since: sinceFlag, ...meshFlags };

  async run(): ReturnType<Client["inbox"]> {
    const { flags } = await this.parse(Inbox);
    const { messages, warnings } = await this.client.inbox(flags);
    this.log(messages.map((message) => inboxLine(message, terminalWidth())).join("\n") || "No messages.");
    for (const warning of warnings) this.caution(warning);
    return { messages, warnings };
  }
}
