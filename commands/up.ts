import { existsSync } from "node:fs";
import { Args } from "@oclif/core";
import { TEAM_FILE } from "../src/api/seat-spec.ts";
import type { Client, SeatOutcome } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { labelled, pad } from "../src/terminal/layout.ts";
import { paint, terminalWidth, visible } from "../src/terminal/style.ts";

const NAMES_SHOWN = 30;

export default class Up extends BaseCommand {
  static override summary = "Make the seats match a team file, or with none resume the stopped seats";
  static override examples = ["<%= config.bin %> up", "<%= config.bin %> up teams/review.yaml"];
  static override args = {
    file: Args.string({ description: `The team file (${TEAM_FILE}, if there is one here)` }),
  };

  async run(): ReturnType<Client["up"]> {
    const { args } = await this.parse(Up);
    const { seats, warnings } = await this.withProgress("Starting seats", () => this.client.up(args.file));
    for (const alike of Map.groupBy(seats, ({ action, detail }) => `${action} ${detail}`).values()) this.#report(alike);
    if (seats.length === 0)
      this.log(
        args.file || existsSync(TEAM_FILE)
          ? "The team file has no seats."
          : `No ${TEAM_FILE} here, and no stopped seat to resume.`,
      );
    if (seats.some(({ action }) => action === "failed")) process.exitCode = 1;
    return { seats, warnings };
  }

  #report(alike: SeatOutcome[]): void {
    const [{ action, detail }] = alike as [SeatOutcome];
    const names =
      alike
        .slice(0, NAMES_SHOWN)
        .map(({ name }) => name)
        .join(", ") + (alike.length > NAMES_SHOWN ? ` and ${alike.length - NAMES_SHOWN} more` : "");
    this.log(
      labelled(
        paint(action === "failed" ? "red" : "green", pad(action, 9)),
        visible(detail ? `${names}: ${detail}` : names),
        terminalWidth(),
      ),
    );
  }
}
