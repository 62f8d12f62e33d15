import { Args, Flags } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { COMMANDS } from "../src/api/commands.ts";
import { findUnsupported } from "../src/api/seat-spec.ts";
import { describe, UsageError } from "../src/base/errors.ts";
import type { SeatStatus, SpawnOptions } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { exitSoon } from "../src/terminal/foreground.ts";
import { fit } from "../src/terminal/layout.ts";
import { oneLine, terminalWidth } from "../src/terminal/style.ts";

const REFUSED_FLAGS = /^--(?:(resume)|(variant)|(share-tools|share-mcp|mcp[\w-]*)|(opt|))(?:=|$)/;

export default class Spawn extends BaseCommand {
  static override summary = "Start a seat: a supervised Pi agent on the mesh";
  static override examples = [
    "<%= config.bin %> spawn --name ada --model anthropic/claude-sonnet-4-6",
    '<%= config.bin %> spawn reviewer.md --prompt "Review the branch" --max-cost 5',
  ];
  static override args = {
    persona: Args.string({ description: "A persona file, or the name of one in .cotal/agents", ignoreStdin: true }),
  };
  static override flags = {
    ...flagsOf(COMMANDS.spawn),
    detach: Flags.boolean({ summary: "Leave the seat to the daemon, which is the default", exclusive: ["foreground"] }),
  };

  async run(): Promise<SeatStatus | undefined> {
    this.#refuseUnsupported();
    const {
      args,
      flags: { foreground, detach: _, ...flags },
    } = await this.parse(Spawn);
    const options = { ...flags, ...args };
    if (foreground) return this.#runHere(options);

    const seat = await this.withProgress(
      "Starting",
      () => this.client.spawn(options),
      () =>
        `The seat goes on starting.\nFollow it with: ${commandLine("status", [], ["--watch"])}\nEnd it with: ${commandLine("retire", [flags.name ?? "NAME"])}`,
    );
    this.#announce(seat);
    const next = [
      commandLine("send", [seat.ref, "Hello"], ["--reply"]),
      commandLine("attach", [seat.ref]),
      commandLine("status"),
    ];
    this.log(["\nNext:", ...next].join("\n  "));
    return seat;
  }

  /** A launcher reports the last row of the screen as the cause, so a long message is followed by its beginning. */
  protected override async catch(error: unknown): Promise<void> {
    await super.catch(error);
    if (!this.argv.includes("--foreground") || !process.stderr.isTTY || this.jsonEnabled()) return;
    const message = `Error: ${describe(error)}`;
    const row = fit(oneLine(message), terminalWidth() - 1);
    if (row !== message) this.logToStderr(row);
  }

  protected override async finally(): Promise<void> {
    if (this.argv.includes("--foreground")) exitSoon();
  }

  #refuseUnsupported(): void {
    for (const word of this.argv) {
      const [, resume, variant, mcpServers, raw] = REFUSED_FLAGS.exec(word) ?? [];
      const refusal = findUnsupported({ resume, variant, mcpServers, launchOptions: raw !== undefined });
      if (refusal) throw new UsageError(`${word.split("=")[0]}: ${refusal[1]}.`);
    }
  }

  #announce(seat: SeatStatus): void {
    this.log(oneLine(`${seat.name} is running ${seat.model} on ${seat.mesh}.`));
    if (seat.worktree) this.log(oneLine(`It works on the branch ${seat.worktree.branch}, in ${seat.cwd}`));
    for (const warning of seat.warnings) this.caution(warning);
  }

  async #runHere(options: SpawnOptions): Promise<SeatStatus | undefined> {
    const { showInForeground } = await import("../src/terminal/foreground-seat.ts");
    return showInForeground(this.client, options, {
      log: (line) => this.log(line),
      caution: (message) => this.caution(message),
      announce: (seat) => this.#announce(seat),
    });
  }
}
