import { commandLine } from "../src/api/command-line.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";

export default class Reload extends BaseCommand {
  static override summary = "Replace the daemon with the installed version, interrupting no agent";

  async run(): ReturnType<Client["reload"]> {
    await this.parse(Reload);
    const result = await this.withProgress(
      "Replacing the daemon",
      () => this.client.reload(),
      () =>
        `A handover that has begun goes on, and so do the seats. See which daemon runs with: ${commandLine("doctor")}`,
    );
    const { replaced, supervisor } = result;
    if (!replaced) this.log("No daemon was running, so there was none to replace.");
    else this.log(`The new daemon (pid ${supervisor?.pid}) has taken over.`);

    return result;
  }
}
