import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { visible } from "../src/terminal/style.ts";

export default class Retire extends BaseCommand {
  static override summary = "End seats and all that they started, keeping session, logs and unread mail";
  static override examples = ["<%= config.bin %> retire ada --drain", "<%= config.bin %> retire --all --purge"];
  static override strict = false;
  static override args = { name: Args.string({ description: "The seats to retire", ignoreStdin: true }) };
  static override flags = flagsOf(COMMANDS.retire);

  async run(): ReturnType<Client["retire"]> {
    const { argv, flags } = await this.parse(Retire);
    const step = flags.drain ? "Waiting for the turn to finish" : "Retiring";
    const { seats } = await this.withProgress(
      step,
      () => this.client.retire(argv.map(String), flags),
      () => {
        const undo = flags.purge
          ? "A purge cannot be undone."
          : `Bring a seat back with: ${commandLine("restart", [argv.length === 1 ? String(argv[0]) : "NAME"])}`;
        return `Retiring goes on${flags.drain ? ", after each turn" : ""}.\nFollow it with: ${commandLine("status", [], ["--watch"])}\n${undo}`;
      },
    );
    for (const { ref, name, afterTurn, worktree } of seats) {
      if (afterTurn) this.log(`${name} retires when its turn has ended.`);
      else
        this.log(flags.purge ? `Purged ${name}.` : `Retired ${name}. Revive it with: ${commandLine("restart", [ref])}`);
      if (worktree?.kept) this.log(visible(worktree.kept));
    }
    if (seats.length === 0 && flags.all) this.log("No seats to retire.");
    return { seats };
  }
}
