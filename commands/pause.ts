import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { nameList } from "../src/terminal/layout.ts";

export default class Pause extends BaseCommand {
  static override summary = "Stop seats after their turn, and keep them stopped until you resume them";
  static override examples = ["<%= config.bin %> pause ada bob", '<%= config.bin %> pause --all --reason "Rebasing"'];
  static override strict = false;
  static override args = { name: Args.string({ description: "The seats to pause", ignoreStdin: true }) };
  static override flags = flagsOf(COMMANDS.pause);

  async run(): ReturnType<Client["pause"]> {
    const { argv, flags } = await this.parse(Pause);
    const step = flags.now ? "Pausing" : "Waiting for the turn to finish";
    const { seats } = await this.withProgress(
      step,
      () => this.client.pause(argv.map(String), flags),
      () => {
        const undo = commandLine("resume", argv.map(String), flags.all ? ["--all"] : []);
        return `Pausing goes on${flags.now ? "" : ", after each turn"}.\nFollow it with: ${commandLine("status", [], ["--watch"])}\nUndo it with: ${undo}`;
      },
    );
    const resume = flags.all
      ? commandLine("resume", [], ["--all"])
      : commandLine(
          "resume",
          seats.map(({ ref }) => ref),
        );
    this.log(seats.length > 0 ? `Paused ${nameList(seats)}. Resume with: ${resume}` : "No seats to pause.");
    return { seats };
  }
}
