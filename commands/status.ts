import { setTimeout as sleep } from "node:timers/promises";
import { Args, Flags } from "@oclif/core";
import { type HomeStatus, retiredUnderOwnName } from "../src/api/status.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { seatDetail, statusScreen, totalsLine } from "../src/terminal/status-view.ts";
import { terminalWidth } from "../src/terminal/style.ts";
import { teamLine } from "../src/terminal/team-view.ts";

const WATCH_MS = 1000;

export default class Status extends BaseCommand {
  static override summary = "Show what the seats are doing, and which need you";
  static override examples = ["<%= config.bin %> status --watch", "<%= config.bin %> status ada"];
  static override args = { name: Args.string({ description: "Show this seat in detail, with its recent crashes" }) };
  static override flags = {
    all: Flags.boolean({ summary: "Include retired seats" }),
    watch: Flags.boolean({
      summary: "Refresh every second until Ctrl-C. With --json, print one line each time",
      exclusive: ["check"],
    }),
    check: Flags.boolean({ summary: "Exit 1 if a seat or a task needs a person" }),
  };

  async run(): Promise<HomeStatus> {
    const { args, flags } = await this.parse(Status);
    const look = async (maxLines?: number): Promise<{ status: HomeStatus; screen: () => string; isWell: boolean }> => {
      const { seats: all, ...rest } = await this.client.status(args.name, { all: true });
      const active = all.filter(({ state }) => state !== "retired");
      const seats = flags.all || args.name !== undefined ? all : active;
      const hidden = flags.all ? [] : retiredUnderOwnName(all);
      const [only] = args.name === undefined ? [] : seats;
      return {
        status: { ...rest, seats },
        screen: () =>
          only
            ? seatDetail(only, terminalWidth(), rest.needs)
            : [
                statusScreen(
                  seats,
                  hidden,
                  terminalWidth(),
                  maxLines && maxLines - 2 - (rest.teams ? rest.teams.length + 1 : 0),
                  rest.needs,
                ),
                ...(rest.teams ? [rest.teams.map((team) => teamLine(team, terminalWidth())).join("\n")] : []),
                ...(all.length + rest.openTasks > 0 ? [totalsLine({ ...rest, seats: all }, terminalWidth())] : []),
              ].join("\n\n"),
        isWell:
          rest.problems.length + rest.needs.length === 0 &&
          ![...active, ...retiredUnderOwnName(all)].some(({ needsPerson }) => needsPerson),
      };
    };

    for (; flags.watch; await sleep(WATCH_MS)) {
      const { status, screen } = await look(process.stdout.rows);
      if (this.jsonEnabled()) await this.stream(JSON.stringify(status));
      else await this.stream(process.stdout.isTTY ? `\u001b[H\u001b[J${screen()}` : `${screen()}\n`);
    }
    const { status, screen, isWell } = await look();
    if (!this.jsonEnabled()) this.log(screen());
    if (status.supervisor?.notice) this.caution(status.supervisor.notice);
    for (const problem of status.problems) this.caution(problem);
    if (flags.check && !isWell) process.exitCode = 1;
    return status;
  }
}
