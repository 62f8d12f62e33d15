import { Args, Flags } from "@oclif/core";
import { Text } from "../src/api/grammar.ts";
import type { SeatStatus } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import {
  checkedFlag,
  envFlag,
  fallbackModelFlag,
  limitFlags,
  sandboxFlags,
  setupFlag,
  toolsFlag,
  notifyFlag,
  verifyFlag,
} from "../src/terminal/flags.ts";

export default class Restart extends BaseCommand {
  static override summary = "Restart a seat in the same session, or revive a stopped or retired one";
  static override examples = [
    "<%= config.bin %> restart ada --max-cost 10",
    "<%= config.bin %> restart ada --new-session",
  ];
  static override args = { name: Args.string({ description: "The seat", required: true }) };
  static override flags = {
    "new-session": Flags.boolean({
      summary: "Start an empty session, keeping identity and unread mail",
      default: false,
    }),
    "update-env": Flags.boolean({ summary: "Capture the environment again from this shell", default: false }),
    model: checkedFlag(Text, { summary: "Go on with this model, in the same session", helpValue: "PROVIDER/ID" }),
    "fallback-model": fallbackModelFlag,
    env: envFlag,
    "unset-env": Flags.string({
      summary: "Take a variable away from the seat",
      helpValue: "NAME",
      multiple: true,
      multipleNonGreedy: true,
    }),
    tools: toolsFlag,
    verify: verifyFlag,
    setup: setupFlag,
    ...sandboxFlags,
    notify: notifyFlag,
    ...limitFlags,
  };

  async run(): Promise<SeatStatus> {
    const { args, flags } = await this.parse(Restart);
    const seat = await this.withProgress("Restarting Pi", () => this.client.restart(args.name, flags));
    if (seat.afterTurn) this.log(`${seat.name} restarts when its turn has ended. Do not run this again.`);
    else
      this.log(
        `${seat.name} is running in ${flags["new-session"] ? "a new" : "the same"} session (${seat.sessionId}).`,
      );
    for (const warning of seat.warnings) this.caution(warning);
    return seat;
  }
}
