import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";

export default class Service extends BaseCommand {
  static override summary = "Print a systemd user unit or a launchd plist that brings the seats back at boot";
  static override examples = ["<%= config.bin %> service > ~/.config/systemd/user/cotal-pi.service"];
  static override flags = flagsOf(COMMANDS.service);

  async run(): ReturnType<Client["service"]> {
    const { flags } = await this.parse(Service);
    const unit = await this.client.service(flags);
    this.log(unit.text.trimEnd());
    return unit;
  }
}
