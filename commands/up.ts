import { existsSync } from "node:fs";
import { Args } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import { TEAM_FILE } from "../src/api/seat-spec.ts";
import type { SettingChange } from "../src/api/status.ts";
import { TaskState } from "../src/api/task.ts";
import type { LogEntry, SeatOutcome, TeamUp, UpOptions } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { exitSoon, followLog, stopSignals } from "../src/terminal/foreground.ts";
import { advised, labelled, nameList, pad } from "../src/terminal/layout.ts";
import { oneLine, paint, terminalWidth } from "../src/terminal/style.ts";
import { logLine } from "../src/terminal/views/log.ts";
import { limitsLine } from "../src/terminal/views/status.ts";

const NAME_COLUMNS = 12;

export default class Up extends BaseCommand {
  static override summary = "Make the seats match a team file. With no FILE, also resume the seats of no team";
  static override description = `With no FILE, it reads the ${TEAM_FILE} of this folder, and also resumes the seats of no team that down stopped, unless you give --foreground. Where there is no such file, it resumes every stopped seat. A paused seat stays paused.`;
  static override examples = [
    "<%= config.bin %> up",
    "<%= config.bin %> up teams/review.yaml --dry-run",
    "<%= config.bin %> up --budget 20 --until 06:00",
  ];
  static override args = {
    file: Args.string({ description: `The team file (${TEAM_FILE}, if there is one here)`, ignoreStdin: true }),
  };
  static override flags = flagsOf(COMMANDS.up);

  async run(): Promise<TeamUp> {
    const { args, flags } = await this.parse(Up);
    if (flags.foreground) return this.#runHere(args.file, flags);
    const up = (): Promise<TeamUp> => this.client.up(args.file, flags);
    const afterCtrlC = (): string =>
      `The seats go on starting.\nFollow it with: ${commandLine("status", [], ["--watch"])}\nStop them with: ${commandLine("down", args.file ? [args.file] : existsSync(TEAM_FILE) ? [TEAM_FILE] : [])}`;
    const result = await (flags["dry-run"] ? up() : this.withProgress("Starting seats", up, afterCtrlC));
    if (flags["dry-run"]) this.log("Nothing has been changed. Without --dry-run, the result would be:");
    this.#show(result, args.file);
    if (result.seats.some(({ action }) => action === "failed")) process.exitCode = 1;
    return result;
  }

  protected override async finally(): Promise<void> {
    if (this.argv.includes("--foreground")) exitSoon();
  }

  async #runHere(file: string | undefined, flags: UpOptions): Promise<TeamUp> {
    const show = (entry: LogEntry): void => this.log(logLine(entry, NAME_COLUMNS, terminalWidth()));
    const stopLog = followLog(this.client, {}, show, (text) => this.caution(text));
    const onReady = (up: TeamUp): void => this.#show(up, file);
    const { signal, forceSignal } = stopSignals();
    const result = await this.client.up(file, { ...flags, onReady, signal, forceSignal }).finally(stopLog);
    const { tasks, isDone } = result;
    if (tasks) {
      const byState = Map.groupBy(tasks, ({ state }) => state);
      const counts = TaskState.options.flatMap((state) =>
        byState.has(state) ? `${byState.get(state)?.length} ${state}` : [],
      );
      this.log(
        `Tasks: ${counts.join(", ") || "none"}.${isDone ? "" : ` See what is left with: ${commandLine("report")}`}`,
      );
    }
    if (isDone === false) process.exitCode = 1;
    return result;
  }

  #show({ seats, limits, limitsBefore, warnings }: TeamUp, file: string | undefined): void {
    for (const alike of Map.groupBy(seats, ({ action, detail, changes }) =>
      JSON.stringify([action, detail, changes]),
    ).values())
      this.#report(alike);
    // With no team and no seats, the only warning is the one that names a team file further up.
    const advice = warnings.length > 0 ? "" : ` Write a team with: ${commandLine("init")}`;
    if (seats.length === 0)
      this.log(
        file || existsSync(TEAM_FILE)
          ? "The team file has no seats."
          : `No ${TEAM_FILE} here, and no stopped seat to resume.${advice}`,
      );
    if (limits) this.log(labelled(paint("dim", pad("limits", 9)), limitsLine(limits), terminalWidth()));
    if (limitsBefore) this.log(labelled(paint("dim", pad("until now", 9)), limitsLine(limitsBefore), terminalWidth()));
  }

  #report(alike: SeatOutcome[]): void {
    const [{ action, detail, problem, changes = [] }] = alike as [SeatOutcome];
    const names = nameList(alike);
    const { message, fix } = problem ?? { message: detail };
    this.log(
      advised(
        paint(action === "failed" ? "red" : "green", pad(action, 9)),
        { message: message ? `${names}: ${message}` : names, fix },
        terminalWidth(),
      ),
    );
    for (const change of changes) this.log(labelled(pad("", 9), oneLine(changeText(change)), terminalWidth()));
  }
}

function changeText({ setting, from, to }: SettingChange): string {
  const shown = (value: string | null): string =>
    value === null ? "not set" : /\s/.test(value) ? `"${value}"` : value;
  return from === undefined || to === undefined
    ? `${setting}: changed`
    : `${setting}: from ${shown(from)} to ${shown(to)}`;
}
