import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import type { SeatStatus } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";

export default class Restart extends BaseCommand {
  static override summary = "Restart a seat in the same session, or revive a stopped or retired one";
  static override examples = [
    "<%= config.bin %> restart ada --max-cost 10",
    "<%= config.bin %> restart ada --new-session",
  ];
  static override args = { name: Args.string({ description: "The seat", required: true }) };
  static override flags = flagsOf(COMMANDS.restart);

  async run(): Promise<SeatStatus> {
    const { args, flags } = await this.parse(Restart);
    const seat = await this.withProgress(
      "Restarting Pi",
      () => this.client.restart(args.name, flags),
      () => `The restart goes on.\nFollow it with: ${commandLine("status", [args.name], ["--watch"])}`,
    );
    if (seat.afterTurn) this.log(`${seat.name} restarts when its turn has ended. Do not run this again.`);
    else
      this.log(
        `${seat.name} is running in ${flags["new-session"] ? "a new" : "the same"} session (${seat.sessionId}).`,
      );
    for (const warning of seat.warnings) this.caution(warning);
    return seat;
  }
}
