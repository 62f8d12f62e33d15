import { Args, Flags } from "@oclif/core";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { sinceFlag } from "../src/terminal/flags.ts";
import { LogFollower } from "../src/local/log-follower.ts";
import type { LogEntry } from "../src/journal/seat-log.ts";
import { requireSeat } from "../src/seat/store.ts";
import { logLine, nameColumns } from "../src/terminal/log-view.ts";
import { terminalWidth } from "../src/terminal/style.ts";

export default class Logs extends BaseCommand {
  static override summary = "Show turns, tools, mail and crashes";
  static override examples = ["<%= config.bin %> logs ada --follow", "<%= config.bin %> logs --since 1h"];
  static override args = { name: Args.string({ description: "One seat, instead of all" }) };
  static override flags = {
    follow: Flags.boolean({ char: "f", summary: "Keep printing until Ctrl-C. With --json, print one entry a line" }),
    since: sinceFlag,
  };

  async run(): Promise<{ entries: LogEntry[] }> {
    const { args, flags } = await this.parse(Logs);
    const log = new LogFollower(this.hosts.home, args.name && requireSeat(this.hosts.home, args.name).id);
    await this.hosts.revive();
    await this.hosts.close();
    const entries = log.read().filter(({ at }) => Date.parse(at) >= (flags.since ?? 0));
    if (this.jsonEnabled() && !flags.follow) return { entries };

    const names = new Set(entries.map(({ seat }) => seat));
    const print = (entry: LogEntry): Promise<void> =>
      this.stream(
        this.jsonEnabled()
          ? JSON.stringify(entry)
          : logLine(entry, args.name ? 0 : nameColumns([...names.add(entry.seat)]), terminalWidth()),
      );
    for (const entry of entries) await print(entry);
    if (flags.follow) for await (const entry of log.follow()) await print(entry);
    if (entries.length === 0) this.logToStderr("Nothing in the log.");
    return { entries };
  }
}
