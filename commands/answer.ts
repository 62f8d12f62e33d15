import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { oneLine, visible } from "../src/terminal/style.ts";
import { dialogView } from "../src/terminal/views/status.ts";

export default class Answer extends BaseCommand {
  static override summary = "Show or answer a seat's open dialog, or else its open question";
  static override examples = ["<%= config.bin %> answer ada", "<%= config.bin %> answer ada yes"];
  static override args = {
    name: Args.string({ description: "The seat, or the id of the task that asks", required: true, ignoreStdin: true }),
    value: Args.string({
      description: "yes or no, a choice or its number, or the text that was asked for",
      ignoreStdin: true,
    }),
  };
  static override flags = flagsOf(COMMANDS.answer);

  async run(): ReturnType<Client["answer"]> {
    const {
      args: { name, value },
      flags,
    } = await this.parse(Answer);
    const { dialog, question, answered } = await this.client.answer(name, value, flags);
    if (question && answered) this.log(`Answered: ${oneLine(question.text)}`);
    else if (question) this.log(`${visible(question.text)}\n\nAnswer with: ${commandLine("answer", [name, "TEXT"])}`);
    else if (!dialog) this.log(oneLine(`${name} has no open dialog or question.`));
    else if (answered) this.log(`${flags.deny ? "Denied" : "Answered"}: ${oneLine(dialog.question)}`);
    else this.log(`${dialogView(dialog)}\n\nAnswer with: ${commandLine("answer", [name, "VALUE"])}`);
    return { dialog, question, answered };
  }
}
