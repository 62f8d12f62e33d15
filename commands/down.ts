import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { nameList } from "../src/terminal/layout.ts";

export default class Down extends BaseCommand {
  static override summary = "Stop every seat, the local broker and the daemon, keeping all state";
  static override examples = ["<%= config.bin %> down --drain --timeout 10m", "<%= config.bin %> down cotal-pi.yaml"];
  static override args = { file: Args.string({ description: "Stop only the team in this file", ignoreStdin: true }) };
  static override flags = flagsOf(COMMANDS.down);

  async run(): ReturnType<Client["down"]> {
    const { args, flags } = await this.parse(Down);
    const files = args.file ? [args.file] : [];
    const step = flags.drain ? "Waiting for the turns to finish" : "Stopping";
    const result = await this.withProgress(
      step,
      () => this.client.down({ ...flags, ...args }),
      () =>
        [
          `Stopping goes on${flags.drain ? ", after each turn" : ""}.`,
          `Follow it with: ${commandLine("status", [], ["--watch"])}`,
          ...(flags.drain ? [`Stop at once with: ${commandLine("down", files)}`] : []),
          `Once the seats have stopped, resume them with: ${commandLine("up", files)}`,
        ].join("\n"),
    );
    const { stopped, daemon } = result;
    const which = stopped.length > 10 ? `${stopped.length} seats` : nameList(stopped.map((name) => ({ name })));
    if (stopped.length > 0) this.log(`Stopped ${which}. Resume with: ${commandLine("up", files)}`);
    else if (args.file) this.log("No seat of that team is running.");
    else this.log(daemon ? "Stopped the daemon. No seat was running." : "Nothing is running.");
    return result;
  }
}
