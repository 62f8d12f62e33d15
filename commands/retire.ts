import { Args, Flags } from "@oclif/core";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { withProgress } from "../src/terminal/progress.ts";
import { UsageError } from "../src/base/errors.ts";
import type { SeatStatus } from "../src/seat/status.ts";
import { requireSeat } from "../src/seat/store.ts";
import { shellWord } from "../src/terminal/style.ts";

export default class Retire extends BaseCommand {
  static override summary = "End seats and all that they started, keeping session, logs and unread mail";
  static override examples = ["<%= config.bin %> retire ada --drain", "<%= config.bin %> retire --all --purge"];
  static override strict = false;
  static override args = { name: Args.string({ description: "The seats to retire" }) };
  static override flags = {
    all: Flags.boolean({ summary: "Retire every seat. With --purge, that includes those already retired" }),
    drain: Flags.boolean({ summary: "Let the current turn finish first", default: false }),
    purge: Flags.boolean({ summary: "Also delete session, logs and mail", default: false }),
  };

  async run(): Promise<{ seats: SeatStatus[] }> {
    const {
      argv,
      flags: { all, drain, purge },
    } = await this.parse(Retire);
    if (Boolean(all) === argv.length > 0) throw new UsageError("Name the seats to retire, or give --all.");
    const ids = all
      ? (await this.hosts.status()).seats.flatMap(({ id, state }) => (purge || state !== "retired" ? id : []))
      : argv.map((name) => requireSeat(this.hosts.home, String(name)).id);
    const seats = await withProgress(
      this.jsonEnabled(),
      drain ? "Waiting for the turn to finish" : "Retiring",
      async () => {
        const retiring: Promise<SeatStatus>[] = [];
        for (const id of new Set(ids)) retiring.push((await this.hosts.hostOf(id)).retire(id, { drain, purge }));
        return Promise.all(retiring);
      },
    );
    for (const { name } of seats)
      this.log(purge ? `Purged ${name}.` : `Retired ${name}. Revive it with: cotal-pi restart ${shellWord(name)}`);
    if (seats.length === 0) this.log("No seats to retire.");
    return { seats };
  }
}
