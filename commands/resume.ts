import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { nameList } from "../src/terminal/layout.ts";

export default class Resume extends BaseCommand {
  static override summary = "Start paused or stopped seats again, in the same session";
  static override examples = ["<%= config.bin %> resume ada bob", "<%= config.bin %> resume --all"];
  static override strict = false;
  static override args = { name: Args.string({ description: "The seats to resume", ignoreStdin: true }) };
  static override flags = flagsOf(COMMANDS.resume);

  async run(): ReturnType<Client["resume"]> {
    const { argv, flags } = await this.parse(Resume);
    const { seats } = await this.withProgress(
      "Resuming",
      () => this.client.resume(argv.map(String), flags),
      () => {
        const undo = commandLine("pause", argv.map(String), flags.all ? ["--all"] : []);
        return `The seats go on starting.\nFollow it with: ${commandLine("status", [], ["--watch"])}\nUndo it with: ${undo}`;
      },
    );
    this.log(seats.length > 0 ? `Resumed ${nameList(seats)}.` : "No seat is paused.");
    return { seats };
  }
}
