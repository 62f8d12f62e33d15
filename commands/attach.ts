import { Args } from "@oclif/core";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { describe } from "../src/base/errors.ts";
import { pause } from "../src/base/time.ts";
import { LogFollower } from "../src/local/log-follower.ts";
import type { SeatStatus } from "../src/seat/status.ts";
import { type AttachView, openAttachView } from "../src/terminal/attach-view.ts";
import { fit } from "../src/terminal/layout.ts";
import { logLine } from "../src/terminal/log-view.ts";
import { oneLine, paint, terminalWidth, visible } from "../src/terminal/style.ts";

const RECENT_ENTRIES = 20;
const REFRESH_MS = 200;

export default class Attach extends BaseCommand {
  static override summary = "Watch a seat live, prompt it, abort its turn and answer its dialogs";
  static override description =
    "A line is a prompt, or the answer while a dialog is open. /abort ends the turn. /detach, Ctrl-C or Ctrl-D leaves, and the seat goes on.";
  static override enableJsonFlag = false;
  static override args = { name: Args.string({ description: "The seat", required: true, ignoreStdin: true }) };

  async run(): Promise<void> {
    const {
      args: { name },
    } = await this.parse(Attach);
    let seat = await this.hosts.seat(name);
    const log = new LogFollower(this.hosts.home, seat.id);
    const view = openAttachView();
    const left = new AbortController();
    const watch = async (): Promise<void> => {
      let entries = log.read().slice(-RECENT_ENTRIES);
      view.show(paint("dim", "Type a prompt. /abort ends the turn. Ctrl-C leaves, and the seat goes on."));
      for (; !left.signal.aborted; entries = log.read()) {
        for (const entry of entries) view.show(logLine(entry, 0, terminalWidth()));
        seat = await this.hosts.seat(name);
        view.setPrompt(`${fit(oneLine(seat.name), 24)} (${seat.dialog ? "answer" : seat.state})`);
        await pause(REFRESH_MS, left.signal);
      }
    };
    const type = async (): Promise<void> => {
      for await (const line of view.lines) {
        if (line.trim() === "/detach") break;
        if (line.trim()) await this.#act(seat, line.trim(), view);
      }
      left.abort();
    };
    await Promise.all([watch(), type()]).finally(() => view.close());
  }

  async #act({ id, dialog }: SeatStatus, line: string, view: AttachView): Promise<void> {
    try {
      const host = await this.hosts.hostOf(id);
      if (line === "/abort") await host.abort(id);
      else if (dialog) await host.answer(id, { dialogId: dialog.id, value: line });
      else await host.prompt(id, line);
    } catch (error) {
      view.show(paint("red", visible(describe(error))));
    }
  }
}
