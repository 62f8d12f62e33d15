import { Args } from "@oclif/core";
import { logEntryOf } from "../src/api/log-entry.ts";
import { describe } from "../src/base/errors.ts";
import type { Attachment, LogEntry, SeatStatus } from "../src/client/index.ts";
import { openAttachView } from "../src/terminal/attach-view.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { fit } from "../src/terminal/layout.ts";
import { logLine } from "../src/terminal/log-view.ts";
import { oneLine, paint, terminalWidth, visible } from "../src/terminal/style.ts";

const RECENT_ENTRIES = 20;

export default class Attach extends BaseCommand {
  static override summary = "Watch a seat live, prompt it, abort its turn and answer its dialogs";
  static override description =
    "A line is a prompt, or the answer while a dialog is open. /abort ends the turn. /detach, Ctrl-C or Ctrl-D leaves, and the seat goes on.";
  static override enableJsonFlag = false;
  static override args = { name: Args.string({ description: "The seat", required: true, ignoreStdin: true }) };

  async run(): Promise<void> {
    const { args } = await this.parse(Attach);
    const attachment = await this.client.attach(args.name);
    let seat = await attachment.status();
    const view = openAttachView();
    const show = (entry: LogEntry): void => view.show(logLine(entry, 0, terminalWidth()));
    const showState = (): void =>
      view.setPrompt(`${fit(oneLine(seat.name), 24)} (${seat.dialog ? "answer" : seat.state})`);
    attachment.recent.slice(-RECENT_ENTRIES).forEach(show);
    view.show(paint("dim", "Type a prompt. /abort ends the turn. Ctrl-C leaves, and the seat goes on."));
    showState();

    const watch = async (): Promise<void> => {
      for await (const event of attachment.events) {
        if (event.type === "seat.state") seat = { ...seat, state: event.data.state };
        if (event.type === "dialog.opened" || event.type === "dialog.closed") seat = await attachment.status();
        const entry = logEntryOf(event);
        if (entry) show(entry);
        showState();
      }
    };
    const type = async (): Promise<void> => {
      for await (const typed of view.lines) {
        const line = typed.trim();
        if (line === "/detach") break;
        if (line)
          await act(attachment, seat, line).catch((error: unknown) =>
            view.show(paint("red", visible(describe(error)))),
          );
      }
      attachment.detach();
    };
    await Promise.all([watch(), type()]).finally(() => view.close());
  }
}

function act(attachment: Attachment, { dialog }: SeatStatus, line: string): Promise<void> {
  if (line === "/abort") return attachment.abort();
  return dialog ? attachment.answer(dialog, line) : attachment.prompt(line);
}
