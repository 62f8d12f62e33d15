import { Args, Flags } from "@oclif/core";
import type { SpawnRequest } from "../src/api/seat-spec.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { checkedFlag, envFlag, limitFlags, meshFlags } from "../src/terminal/flags.ts";
import { withProgress } from "../src/terminal/progress.ts";
import { describe, UsageError } from "../src/base/errors.ts";
import { ChannelPattern, checked, listOf, Role, Text } from "../src/api/grammar.ts";
import { absorbLaunchMaterial } from "../src/config/launch-material.ts";
import { buildSpawnRequest } from "../src/config/seat-spec.ts";
import { findUnsupported } from "../src/config/unsupported.ts";
import { LogFollower } from "../src/local/log-follower.ts";
import type { SeatStatus } from "../src/seat/status.ts";
import { fit } from "../src/terminal/layout.ts";
import { logLine } from "../src/terminal/log-view.ts";
import { oneLine, shellWord, terminalWidth } from "../src/terminal/style.ts";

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
    prompt: checkedFlag(Text, { summary: "The first thing to work on", helpValue: "TEXT" }),
    cwd: Flags.string({ summary: "The working directory (this one)", helpValue: "DIR" }),
    env: envFlag,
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
    const { args, flags } = await this.parse(Spawn);
    const subscribe = flags.subscribe && checked(listOf(ChannelPattern), flags.subscribe.join(","), "--subscribe");
    const request = buildSpawnRequest(
      { ...flags, ...args, subscribe },
      absorbLaunchMaterial(process.env),
      process.cwd(),
    );
    if (flags.foreground) return this.#runHere(request);

    const seat = await withProgress(this.jsonEnabled(), "Starting the supervisor", async (say) => {
      const daemon = await this.hosts.daemon();
      say("Finding the mesh");
      await this.hosts.address(request.spec.mesh);
      say("Starting Pi and joining the mesh");
      return daemon.spawn(request);
    });
    this.#announce(seat);
    const name = shellWord(seat.name);
    this.log(`\nNext:\n  cotal-pi send ${name} "Hello" --reply\n  cotal-pi attach ${name}\n  cotal-pi status`);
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
    await super.finally();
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
    for (const warning of seat.warnings) this.caution(warning);
  }

  async #runHere(request: SpawnRequest): Promise<SeatStatus | undefined> {
    const { runInForeground } = await import("../src/local/foreground.ts");
    const ended = new AbortController();
    let showing: Promise<void> | undefined;
    const showLog = async (seat: SeatStatus): Promise<void> => {
      this.#announce(seat);
      for await (const entry of new LogFollower(this.hosts.home, seat.id).follow(ended.signal))
        this.log(logLine(entry, 0, terminalWidth()));
    };
    const seat = await runInForeground(this.hosts, request, (ready) => {
      showing = showLog(ready);
    }).finally(() => ended.abort());
    await showing;
    if (seat?.needsPerson) throw new Error(`Retired: ${seat.reason}`);
    return seat;
  }
}
