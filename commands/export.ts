import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import { UsageError } from "../src/base/errors.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { exitSoon } from "../src/terminal/foreground.ts";
import { nameList } from "../src/terminal/layout.ts";

export default class Export extends BaseCommand {
  static override summary = "Pause seats after their turn, and write an archive for another host";
  static override examples = [
    "<%= config.bin %> export --all | ssh server <%= config.bin %> import --cwd /srv/shop",
    "<%= config.bin %> export ada bob --output seats.tar.gz",
  ];
  static override strict = false;
  static override args = { name: Args.string({ description: "The seats to export", ignoreStdin: true }) };
  static override flags = flagsOf(COMMANDS.export);

  async run(): ReturnType<Client["export"]> {
    const { argv, flags } = await this.parse(Export);
    const file = flags.output === "-" ? undefined : flags.output;
    if (file === undefined && process.stdout.isTTY)
      throw new UsageError(
        'The archive cannot go to a terminal. Give --output FILE, or add "| ssh server cotal-pi import".',
      );
    if (file === undefined && this.jsonEnabled())
      throw new UsageError("The archive and the JSON cannot both go to stdout. Give --output FILE.");
    // The write that fails reports a reader that has gone, and oclif's listener would exit as if all were well.
    if (file === undefined) process.stdout.removeAllListeners("error").on("error", () => undefined);
    const interrupted = new AbortController();
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(signal, () => interrupted.abort());
    const { seats } = await this.withProgress(
      "Waiting for the turn to finish",
      () =>
        this.client.export(argv.map(String), { ...flags, output: file ?? process.stdout, signal: interrupted.signal }),
      // A write to a reader that has stalled would keep the process alive.
    ).finally(() => interrupted.signal.aborted && exitSoon());
    const refs = flags.all ? [] : seats.map(({ ref }) => ref);
    const resume = commandLine("resume", refs, [...(flags.all ? ["--all"] : []), "--force"]);
    this.logToStderr(`Exported ${nameList(seats)}. If the import fails, go on here with: ${resume}`);
    return { seats };
  }
}
