import { COMMANDS } from "../src/api/commands.ts";
import type { Client } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { labelled, pad } from "../src/terminal/layout.ts";
import { paint, terminalWidth, visible } from "../src/terminal/style.ts";

const COLOURS = { ok: "green", warning: "yellow", problem: "red" } as const;

export default class Doctor extends BaseCommand {
  static override summary = "Check Node, Pi, model keys, the broker, the home and project trust";
  static override flags = flagsOf(COMMANDS.doctor);

  async run(): ReturnType<Client["doctor"]> {
    const { flags } = await this.parse(Doctor);
    const { findings } = await this.withProgress("Checking", () => this.client.doctor(flags));
    for (const { check, level, message } of findings) {
      this.log(labelled(`${paint(COLOURS[level], pad(level, 7))} ${pad(check, 7)}`, visible(message), terminalWidth()));
    }
    if (findings.some(({ level }) => level === "problem")) process.exitCode = 1;
    return { findings };
  }
}
