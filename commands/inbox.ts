import { Args, Flags } from "@oclif/core";
import { COMMANDS } from "../src/api/commands.ts";
import type { Client, OperatorMessage } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { terminalWidth } from "../src/terminal/style.ts";
import { inboxLine } from "../src/terminal/views/log.ts";

export default class Inbox extends BaseCommand {
  static override summary = "Show the messages that were sent to you, the operator, or the posts of a channel";
  static override examples = [
    "<%= config.bin %> inbox --unread",
    "<%= config.bin %> inbox --since 8h",
    "<%= config.bin %> inbox '#general' --follow",
  ];
  static override args = {
    channel: Args.string({ description: "Read this '#CHANNEL' instead of your own messages", ignoreStdin: true }),
  };
  static override flags = {
    ...flagsOf(COMMANDS.inbox),
    follow: Flags.boolean({ char: "f", summary: "Keep printing until Ctrl-C. With --json, print one message a line" }),
  };

  async run(): ReturnType<Client["inbox"]> {
    const {
      args,
      flags: { follow, ...flags },
    } = await this.parse(Inbox);
    const print = (message: OperatorMessage): Promise<void> =>
      this.stream(this.jsonEnabled() ? JSON.stringify(message) : inboxLine(message, terminalWidth()));
    const { messages, warnings } = await this.client.inbox({
      ...flags,
      ...args,
      onMessage: follow ? print : undefined,
    });
    const none = flags.unread ? "No unread messages." : "No messages.";
    this.log(messages.map((message) => inboxLine(message, terminalWidth())).join("\n") || none);
    for (const warning of warnings) this.caution(warning);
    return { messages, warnings };
  }
}
