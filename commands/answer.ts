import { Args, Flags } from "@oclif/core";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { UsageError } from "../src/base/errors.ts";
import type { Dialog } from "../src/pi/dialog.ts";
import { dialogView } from "../src/terminal/status-view.ts";
import { oneLine, shellWord } from "../src/terminal/style.ts";

export default class Answer extends BaseCommand {
  static override summary = "Show or answer a seat's open dialog";
  static override examples = ["<%= config.bin %> answer ada", "<%= config.bin %> answer ada yes"];
  static override args = {
    name: Args.string({ description: "The seat", required: true, ignoreStdin: true }),
    value: Args.string({
      description: "yes or no, a choice or its number, or the text that was asked for",
      ignoreStdin: true,
    }),
  };
  static override flags = { deny: Flags.boolean({ summary: "Dismiss the dialog, whatever its kind" }) };

  async run(): Promise<{ dialog: Dialog | null; answered: boolean }> {
    const {
      args: { name, value },
      flags,
    } = await this.parse(Answer);
    if (flags.deny && value !== undefined) throw new UsageError("Give an answer or --deny, not both.");
    const { id, dialog } = await this.hosts.seat(name);
    if (value === undefined && !flags.deny) {
      this.log(
        dialog
          ? `${dialogView(dialog)}\n\nAnswer with: cotal-pi answer ${shellWord(name)} VALUE`
          : `${name} has no open dialog.`,
      );
      return { dialog, answered: false };
    }
    if (!dialog)
      throw new Error(`${name} has no open dialog. It may have expired: see cotal-pi logs ${shellWord(name)}`);
    await (await this.hosts.hostOf(id)).answer(id, { dialogId: dialog.id, value });
    this.log(`${flags.deny ? "Denied" : "Answered"}: ${oneLine(dialog.question)}`);
    return { dialog, answered: true };
  }
}
