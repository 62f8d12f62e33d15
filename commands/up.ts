import { existsSync } from "node:fs";
import { Args, Flags } from "@oclif/core";
import { TEAM_FILE } from "../src/api/seat-spec.ts";
import type { Client, SeatOutcome } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { labelled, pad } from "../src/terminal/layout.ts";
import { nameList } from "../src/terminal/name-list.ts";
import { paint, terminalWidth, visible } from "../src/terminal/style.ts";
import { limitsLine } from "../src/terminal/team-view.ts";

export default class Up extends BaseCommand {
  static override summary = "Make the seats match a team file. With no FILE, also resume the seats of no team";
  static override description = `With no FILE, it reads the ${TEAM_FILE} of this folder, and also resumes the seats of no team that down stopped. Where there is no such file, it resumes every stopped seat. A paused seat stays paused.`;
  static override examples = [
    "<%= config.bin %> up",
    "<%= config.bin %> up teams/review.yaml --dry-run",
    "<%= config.bin %> up --budget 20 --until 06:00",
  ];
  static override args = {
    file: Args.string({ description: `The team file (${TEAM_FILE}, if there is one here)` }),
  };
  static override flags = {
    "dry-run": Flags.boolean({ summary: "Show what would change, and change nothing" }),
    budget: Flags.string({ summary: "Start a period in which the team may spend this much, or off", helpValue: "USD" }),
    until: Flags.string({
      summary: "Start a period that ends at a time like 06:00, after a duration like 8h, or off",
      helpValue: "WHEN",
    }),
    "max-awake": Flags.string({
      summary: "How many seats with sleep-after may be awake at once, or off",
      helpValue: "COUNT",
    }),
  };

  async run(): ReturnType<Client["up"]> {
    const { args, flags } = await this.parse(Up);
    const up = (): ReturnType<Client["up"]> => this.client.up(args.file, flags);
    const result = await (flags["dry-run"] ? up() : this.withProgress("Starting seats", up));
    const { seats, limits } = result;
    if (flags["dry-run"]) this.log("Nothing has been changed. Without --dry-run, the result would be:");
    for (const alike of Map.groupBy(seats, ({ action, detail }) => `${action} ${detail}`).values()) this.#report(alike);
    if (seats.length === 0)
      this.log(
        args.file || existsSync(TEAM_FILE)
          ? "The team file has no seats."
          : `No ${TEAM_FILE} here, and no stopped seat to resume.`,
      );
    if (limits) this.log(labelled(paint("dim", pad("limits", 9)), limitsLine(limits), terminalWidth()));
    if (seats.some(({ action }) => action === "failed")) process.exitCode = 1;
    return result;
  }

  #report(alike: SeatOutcome[]): void {
    const [{ action, detail }] = alike as [SeatOutcome];
    const names = nameList(alike);
    this.log(
      labelled(
        paint(action === "failed" ? "red" : "green", pad(action, 9)),
        visible(detail ? `${names}: ${detail}` : names),
        terminalWidth(),
      ),
    );
  }
}
