import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import { UsageError } from "../src/base/errors.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { nameList } from "../src/terminal/layout.ts";
import { oneLine } from "../src/terminal/style.ts";

export default class Import extends BaseCommand {
  static override summary = "Take in the seats that export wrote, and start those that were running";
  static override examples = ["<%= config.bin %> import seats.tar.gz --cwd /srv/shop"];
  static override args = {
    file: Args.string({ description: "The archive. Without it, or with -, it is read from stdin", ignoreStdin: true }),
  };
  static override flags = flagsOf(COMMANDS.import);

  async run(): ReturnType<Client["import"]> {
    const { args, flags } = await this.parse(Import);
    const file = args.file === "-" ? undefined : args.file;
    if (file === undefined && process.stdin.isTTY)
      throw new UsageError("Name an archive, or pipe one in from cotal-pi export. Do not give ssh the flag -t.");
    const imported = await this.withProgress(
      "Reading the archive",
      () => this.client.import(file ?? process.stdin, flags),
      () =>
        `An archive that was read to its end is still imported. See what has arrived with: ${commandLine("status", [], ["--everywhere"])}`,
    );
    const { seats, from } = imported;
    this.log(`Imported ${nameList(seats)} from ${oneLine(from)}.`);
    for (const { ref, state, reason, needsPerson } of seats)
      if (state === "stopped" || state === "retired" || needsPerson)
        this.log(oneLine(`${ref} is ${state}. ${reason ?? ""}`));
    if (seats.some(({ needsPerson }) => needsPerson)) process.exitCode = 1;
    return imported;
  }
}
