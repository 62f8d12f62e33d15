import { Args } from "@oclif/core";
import { COMMANDS } from "../src/api/commands.ts";
import { logEntryOf } from "../src/api/events.ts";
import { describe, UsageError } from "../src/base/errors.ts";
import type { Attachment, LogEntry, SeatStatus } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { fit } from "../src/terminal/layout.ts";
import { oneLine, paint, terminalWidth, visible } from "../src/terminal/style.ts";
import { openAttachView } from "../src/terminal/views/attach.ts";
import { logLine } from "../src/terminal/views/log.ts";

const RECENT_ENTRIES = 20;
const HELP = `Type a prompt and press Enter. A pasted block is one prompt.
While a dialog is open, what you type answers it.
  /abort, Escape    End the turn
  /detach, Ctrl-C   Leave. The seat goes on
  /help             Show this
Pi's extensions, templates and skills may add other /commands.`;

export default class Attach extends BaseCommand {
  static override summary = "Watch a seat live, prompt it, abort its turn and answer its dialogs";
  static override description =
    "A line is a prompt, or the answer while a dialog is open. Escape or /abort ends the turn. /detach, Ctrl-C or Ctrl-D leaves, and the seat goes on.";
  static override enableJsonFlag = false;
  static override args = { name: Args.string({ description: "The seat", required: true, ignoreStdin: true }) };
  static override flags = flagsOf(COMMANDS.attach);

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Attach);
    if (flags.tui) return this.#openInPi(args.name);
    const attachment = await this.client.attach(args.name);
    let seat = await attachment.status();
    const complain = (error: unknown): void => view.show(paint("red", visible(describe(error))));
    const view = openAttachView(() => {
      if (seat.state === "working" || seat.state === "waiting") attachment.abort().catch(complain);
    });
    const show = (entry: LogEntry): void => view.show(logLine(entry, 0, terminalWidth()));
    const showState = (): void =>
      view.setPrompt(`${fit(oneLine(seat.name), 24)} (${seat.dialog ? "answer" : seat.state})`);
    attachment.recent.slice(-RECENT_ENTRIES).forEach(show);
    view.show(paint("dim", "Type a prompt, or /help. Escape ends the turn. Ctrl-C leaves the seat running."));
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
        if (line === "/help") view.show(paint("dim", HELP));
        else if (line) await act(attachment, seat, line).catch(complain);
      }
      attachment.detach();
    };
    await Promise.all([watch(), type()]).finally(() => view.close());
  }

  async #openInPi(name: string): Promise<void> {
    if (!process.stdin.isTTY || !process.stdout.isTTY) throw new UsageError("--tui needs a terminal.");
    const onPausing = (): void => this.log("Waiting for its turn to finish. Ctrl-C leaves the seat running.");
    const seat = await this.client.attach(name, { tui: true, onPausing });
    const state = seat.state === "stopped" || seat.state === "retired" ? `is ${seat.state}, as it was` : "has resumed";
    this.log(oneLine(`${seat.name} ${state}.`));
  }
}

function act(attachment: Attachment, { dialog }: SeatStatus, line: string): Promise<void> {
  if (line === "/abort") return attachment.abort();
  return dialog ? attachment.answer(dialog, line) : attachment.prompt(line);
}
