import { Args, Flags } from "@oclif/core";
import { commandLine } from "../src/api/command-line.ts";
import { Role, Text } from "../src/api/grammar.ts";
import { findUnsupported } from "../src/api/unsupported.ts";
import { describe, UsageError } from "../src/base/errors.ts";
import type { SeatStatus, SpawnOptions } from "../src/client/index.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import {
  checkedFlag,
  envFlag,
  fallbackModelFlag,
  limitFlags,
  meshFlags,
  setupFlag,
  notifyFlag,
  toolsFlag,
  verifyFlag,
} from "../src/terminal/flags.ts";
import { fit } from "../src/terminal/layout.ts";
import { oneLine, terminalWidth } from "../src/terminal/style.ts";

const REFUSED_FLAGS = /^--(?:(resume)|(variant)|(share-tools|share-mcp|mcp[\w-]*)|(opt|))(?:=|$)/;
// Time for the last lines to reach a pipe.
const EXIT_DELAY_MS = 100;

export default class Spawn extends BaseCommand {
  static override summary = "Start a seat: a supervised Pi agent on the mesh";
  static override examples = [
    "<%= config.bin %> spawn --name ada --model anthropic/claude-sonnet-4-6",
    '<%= config.bin %> spawn reviewer.md --prompt "Review the open branch" --max-cost 5 --sleep-after 10m',
  ];
  static override args = {
    persona: Args.string({ description: "A persona file, or the name of one in .cotal/agents" }),
  };
  static override flags = {
    name: Flags.string({ summary: "The seat's name (the persona's, or pi)", helpValue: "NAME" }),
    role: checkedFlag(Role, { summary: "Share the requests that are sent to @ROLE", helpValue: "ROLE" }),
    model: checkedFlag(Text, {
      summary: "The model, which beats the persona's (Pi's default)",
      helpValue: "PROVIDER/ID",
    }),
    "fallback-model": fallbackModelFlag,
    prompt: checkedFlag(Text, { summary: "The first thing to work on", helpValue: "TEXT" }),
    cwd: Flags.string({ summary: "The working directory (this one)", helpValue: "DIR" }),
    worktree: Flags.boolean({ summary: "Work in a git worktree of its own, on the branch cotal/NAME" }),
    setup: setupFlag,
    env: envFlag,
    tools: toolsFlag,
    verify: verifyFlag,
    notify: notifyFlag,
    subscribe: Flags.string({
      summary: "Channels to join, separated by commas",
      helpValue: "CHANNELS",
      multiple: true,
      multipleNonGreedy: true,
    }),
    foreground: Flags.boolean({
      summary: "Supervise the seat in this process, and show its log",
      exclusive: ["detach"],
    }),
    detach: Flags.boolean({ summary: "Leave the seat to the daemon, which is the default" }),
    ...limitFlags,
    ...meshFlags,
  };

  async run(): Promise<SeatStatus | undefined> {
    this.#refuseUnsupported();
    const {
      args,
      flags: { foreground, ...flags },
    } = await this.parse(Spawn);
    const options = { ...flags, ...args };
    if (foreground) return this.#runHere(options);

    const seat = await this.withProgress("Starting", () => this.client.spawn(options));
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
    // A dial or a send that waits on a dead broker must not hold the process past its launcher's patience.
    if (this.argv.includes("--foreground")) setTimeout(() => process.exit(), EXIT_DELAY_MS).unref();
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
