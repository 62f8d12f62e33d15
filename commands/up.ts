import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { Args } from "@oclif/core";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { withProgress } from "../src/terminal/progress.ts";
import { readTeam } from "../src/config/team.ts";
import type { SeatOutcome } from "../src/supervisor/team-sync.ts";
import { labelled, pad } from "../src/terminal/layout.ts";
import { paint, terminalWidth, visible } from "../src/terminal/style.ts";

const DEFAULT_FILE = "cotal-pi.yaml";
const NAMES_SHOWN = 30;

export default class Up extends BaseCommand {
  static override summary = "Make the seats match a team file, or with none resume the stopped seats";
  static override examples = ["<%= config.bin %> up", "<%= config.bin %> up teams/review.yaml"];
  static override args = {
    file: Args.string({ description: `The team file (${DEFAULT_FILE}, if there is one here)` }),
  };

  async run(): Promise<{ seats: SeatOutcome[] }> {
    const { args } = await this.parse(Up);
    const file = args.file ?? [DEFAULT_FILE].find(existsSync);
    const team = file === undefined ? undefined : readTeam(resolve(file), process.env);
    const seats = await withProgress(this.jsonEnabled(), "Starting seats", async () => {
      const daemon = await this.hosts.daemon();
      for (const { request } of team?.groups ?? []) await this.hosts.address(request.spec.mesh);
      return team ? daemon.up(team) : daemon.resume();
    });
    for (const alike of Map.groupBy(seats, ({ action, detail }) => `${action} ${detail}`).values()) this.#report(alike);
    if (seats.length === 0)
      this.log(team ? "The team file has no seats." : `No ${DEFAULT_FILE} here, and no stopped seat to resume.`);
    if (seats.some(({ action }) => action === "failed")) process.exitCode = 1;
    return { seats };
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
