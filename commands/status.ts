import { Args, Flags } from "@oclif/core";
import { COMMANDS, type OptionsOf } from "../src/api/commands.ts";
import { type Problem, problemOf } from "../src/api/errors.ts";
import { type HomeStatus, type MeshStatus, retiredUnderOwnName } from "../src/api/status.ts";
import { describe } from "../src/base/errors.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { terminalWidth, visible } from "../src/terminal/style.ts";
import { meshScreen } from "../src/terminal/views/mesh.ts";
import { elsewhereLine, seatDetail, statusScreen, teamLine, totalsLine } from "../src/terminal/views/status.ts";

interface Look {
  status: HomeStatus | MeshStatus;
  screen: () => string;
  cautions: (string | undefined)[];
  isWell: boolean;
}

export default class Status extends BaseCommand {
  static override summary = "Show what the seats are doing, and which need you";
  static override examples = [
    "<%= config.bin %> status --watch",
    "<%= config.bin %> status ada",
    "<%= config.bin %> status --mesh",
  ];
  static override args = {
    name: Args.string({ description: "Show this seat in detail, with its recent crashes", ignoreStdin: true }),
  };
  static override flags = {
    ...flagsOf(COMMANDS.status),
    watch: Flags.boolean({
      summary: "Refresh every second until Ctrl-C. With --json, print one line each time",
      exclusive: ["check"],
      char: "f",
      aliases: ["follow"],
    }),
  };

  async run(): Promise<HomeStatus | MeshStatus> {
    const {
      args,
      flags: { watch, ...flags },
    } = await this.parse(Status);
    const look = (maxLines?: number): Promise<Look> =>
      flags.mesh ? this.#lookAtMesh(args.name, flags, maxLines) : this.#lookAtHome(args.name, flags, maxLines);

    if (watch)
      return this.watch(async () => {
        const { status, screen } = await look(process.stdout.rows).catch(outage);
        return { result: status, screen };
      });
    const { status, screen, cautions, isWell } = await look();
    if (!this.jsonEnabled()) this.log(screen());
    for (const caution of [...cautions, ...status.problems]) if (caution) this.caution(caution);
    if (flags.check && !isWell) process.exitCode = 1;
    return status;
  }

  async #lookAtHome(name: string | undefined, flags: OptionsOf<"status">, maxLines?: number): Promise<Look> {
    const withRetired = flags.all;
    const { seats: all, ...rest } = await this.client.status(name, { ...flags, all: true });
    const active = all.filter(({ state }) => state !== "retired");
    const seats = withRetired || name !== undefined ? all : active;
    const hidden = withRetired ? [] : retiredUnderOwnName(all);
    const [only] = name === undefined ? [] : seats;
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
                maxLines &&
                  maxLines - 2 - (rest.teams ? rest.teams.length + 1 : 0) - (rest.project?.seatsElsewhere ? 2 : 0),
                rest.needs,
              ),
              ...(rest.teams ? [rest.teams.map((team) => teamLine(team, terminalWidth())).join("\n")] : []),
              ...(all.length + rest.openTasks > 0 ? [totalsLine({ ...rest, seats: all }, terminalWidth())] : []),
              ...elsewhereLine(rest, terminalWidth()),
            ].join("\n\n"),
      cautions: [rest.supervisor?.notice, ...(rest.waits ?? [])],
      isWell:
        !rest.isStuck &&
        rest.problems.length + rest.needs.length === 0 &&
        ![...active, ...retiredUnderOwnName(all)].some(({ needsPerson }) => needsPerson),
    };
  }

  async #lookAtMesh(name: string | undefined, flags: OptionsOf<"status">, maxLines?: number): Promise<Look> {
    const status = await this.client.status(name, { ...flags, mesh: true });
    return {
      status,
      screen: () => meshScreen(status, terminalWidth(), maxLines),
      cautions: [status.notice],
      isWell: status.problems.length === 0 && !status.seats.some(({ needsPerson }) => needsPerson),
    };
  }
}

/** A watch outlasts an outage of the broker, and shows it meanwhile. */
function outage(cause: unknown): { status: { error: Problem }; screen: () => string } {
  const error = { code: problemOf(cause).code, message: describe(cause) };
  if (error.code !== "mesh_unreachable") throw cause;
  return { status: { error }, screen: () => visible(error.message) };
}
