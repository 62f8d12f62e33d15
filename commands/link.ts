import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";

export default class Link extends BaseCommand {
  static override summary = "Print the link with which another peer joins the mesh. It holds the token";
  static override examples = ["COTAL_LINK=$(<%= config.bin %> link) COTAL_NAME=me pi"];
  static override flags = flagsOf(COMMANDS.link);

  async run(): ReturnType<Client["link"]> {
    const { flags } = await this.parse(Link);
    const result = await this.client.link(flags);
    this.log(result.link);
    for (const warning of result.warnings) this.caution(warning);
    return result;
  }
}
