import { basename } from "node:path";
import { Args, Flags } from "@oclif/core";
import { UsageError } from "../src/base/errors.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { choicesFor, SCRIPTS } from "../src/terminal/completion.ts";

export default class Autocomplete extends BaseCommand {
  static override summary = "Print the script that makes Tab complete commands, flags and seat names";
  static override examples = [
    `echo 'eval "$(<%= config.bin %> autocomplete bash)"' >> ~/.bashrc`,
    `echo 'eval "$(<%= config.bin %> autocomplete zsh)"' >> ~/.zshrc`,
    "<%= config.bin %> autocomplete fish > ~/.config/fish/completions/cotal-pi.fish",
  ];
  static override args = {
    shell: Args.string({ description: "The shell (yours)", options: Object.keys(SCRIPTS), ignoreStdin: true }),
  };
  static override flags = {
    words: Flags.boolean({ summary: "Print the choices for the words after --", hidden: true }),
  };

  async run(): Promise<{ shell: string; script: string } | undefined> {
    // The words are half a command line of their own, which the parser must not see.
    const words = this.argv[0] === "--words" ? this.argv.splice(1).slice(1) : undefined;
    const { args } = await this.parse(Autocomplete);
    if (words) {
      const seatNames = async (): Promise<string[]> => (await this.client.autocomplete()).seats;
      for (const choice of await choicesFor(words, this.config.commands, seatNames)) this.log(choice);
      return undefined;
    }
    const shell = args.shell ?? basename(process.env.SHELL ?? "");
    const [, script] = Object.entries(SCRIPTS).find(([name]) => name === shell) ?? [];
    if (!script) throw new UsageError(`Name your shell. It can be ${Object.keys(SCRIPTS).join(", ")}.`);
    this.log(script);
    if (process.stdout.isTTY) this.logToStderr(`\nTo turn it on, see: ${this.config.bin} autocomplete --help`);
    return { shell, script };
  }
}
