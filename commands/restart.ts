import { Args, Flags } from "@oclif/core";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { envFlag, limitFlags } from "../src/terminal/flags.ts";
import { withProgress } from "../src/terminal/progress.ts";
import { pickLimits } from "../src/api/limits.ts";
import { captureEnv, resolveExtraEnv } from "../src/config/seat-env.ts";
import type { SeatStatus } from "../src/seat/status.ts";
import { requireSeat } from "../src/seat/store.ts";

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
    env: envFlag,
    ...limitFlags,
  };

  async run(): Promise<SeatStatus> {
    const { args, flags } = await this.parse(Restart);
    const { id, spec } = requireSeat(this.hosts.home, args.name);
    const stillSet = spec.envNames.filter((name) => process.env[name] !== undefined);
    const options = {
      newSession: flags["new-session"],
      updateEnv: flags["update-env"],
      limits: pickLimits(flags),
      freshEnv: captureEnv(process.env, resolveExtraEnv(stillSet, process.env)),
      extraEnv: resolveExtraEnv(flags.env ?? [], process.env),
    };
    const seat = await withProgress(this.jsonEnabled(), "Restarting Pi", async () => {
      const host = await this.hosts.hostOf(id);
      await this.hosts.address(spec.mesh);
      return host.restart(id, options);
    });
    this.log(`${seat.name} is running in ${options.newSession ? "a new" : "the same"} session (${seat.sessionId}).`);
    for (const warning of seat.warnings) this.caution(warning);
    return seat;
  }
}
