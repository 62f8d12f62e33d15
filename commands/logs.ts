import { Args, Flags } from "@oclif/core";
import * as v from "valibot";
import { COMMANDS } from "../src/api/commands.ts";
import { logEntryOf } from "../src/api/events.ts";
import { checked } from "../src/api/grammar.ts";
import { Since } from "../src/api/limits.ts";
import type { LogEntry } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { terminalWidth } from "../src/terminal/style.ts";
import { logLine, nameColumns } from "../src/terminal/views/log.ts";

export default class Logs extends BaseCommand {
  static override summary = "Show turns, tools, mail and crashes";
  static override examples = [
    "<%= config.bin %> logs ada --follow",
    "<%= config.bin %> logs --since 22:00",
    "<%= config.bin %> logs --task 3f2a -n 20",
  ];
  static override args = { name: Args.string({ description: "One seat, instead of all", ignoreStdin: true }) };
  static override flags = {
    ...flagsOf(COMMANDS.logs),
    follow: Flags.boolean({ char: "f", summary: "Keep printing until Ctrl-C. With --json, print one entry a line" }),
  };

  async run(): Promise<undefined> {
    const {
      args,
      flags: { follow, ...flags },
    } = await this.parse(Logs);
    // It takes its place first, so that nothing falls between the two.
    const later = follow ? this.client.events({ seat: args.name, task: flags.task }) : [];
    const read = (onEntries: (page: LogEntry[]) => Promise<void>): Promise<{ entries: LogEntry[] }> =>
      this.client.logs(args.name, { ...flags, onEntries });
    if (this.jsonEnabled() && !follow) return this.streamJson("entries", read);

    const [isJson, names] = [this.jsonEnabled(), new Set<string>()];
    const print = (entries: LogEntry[]): Promise<void> => {
      for (const { seat } of entries) names.add(seat);
      const [columns, width] = [args.name ? 0 : nameColumns([...names]), terminalWidth()];
      return this.stream(
        entries.map((entry) => (isJson ? JSON.stringify(entry) : logLine(entry, columns, width))).join("\n"),
      );
    };
    let after = 0;
    await read((entries) => {
      after = entries.reduce((last, { seq }) => Math.max(last, seq), after);
      return print(entries);
    });
    const since = checked(v.optional(Since), flags.since, "--since") ?? 0;
    for await (const event of later) {
      const isNew = event.seq > after || event.type === "journal.gap";
      const entry = isNew && Date.parse(event.at) >= since ? logEntryOf(event) : undefined;
      if (entry) await print([entry]);
    }
    if (names.size === 0) this.logToStderr("Nothing in the log.");
  }
}
