import { commandLine } from "../src/api/command-line.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";

export default class Down extends BaseCommand {
  static override summary = "Stop every seat, the local broker and the daemon, keeping all state";

  async run(): ReturnType<Client["down"]> {
    await this.parse(Down);
    const { stopped } = await this.withProgress("Stopping", () => this.client.down());
    const which = stopped.length > 10 ? `${stopped.length} seats` : stopped.join(", ");
    this.log(stopped.length > 0 ? `Stopped ${which}. Resume with: ${commandLine("up")}` : "Nothing is running.");
    return { stopped };
  }
}
