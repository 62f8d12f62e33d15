import { Flags } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";

export default class Down extends BaseCommand {
  static override summary = "Stop every seat, the local broker and the daemon, keeping all state";
  static override examples = ["<%= config.bin %> down --drain --timeout 10m"];
  static override flags = {
    drain: Flags.boolean({ summary: "Let the current turns finish first" }),
    timeout: Flags.string({
      summary: "With --drain, stop turns that still run after this long",
      helpValue: "DURATION",
    }),
  };

  async run(): ReturnType<Client["down"]> {
    const { flags } = await this.parse(Down);
    const step = flags.drain ? "Waiting for the turns to finish" : "Stopping";
    const result = await this.withProgress(step, () => this.client.down(flags));
    const { stopped, daemon } = result;
    const which = stopped.length > 10 ? `${stopped.length} seats` : stopped.join(", ");
    if (stopped.length > 0) this.log(`Stopped ${which}. Resume with: ${commandLine("up")}`);
    else this.log(daemon ? "Stopped the daemon. No seat was running." : "Nothing is running.");
    return result;
  }
}
