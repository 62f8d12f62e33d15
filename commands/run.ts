import { text as readText } from "node:stream/consumers";
import { Args } from "@oclif/core";
import { COMMANDS } from "../src/api/commands.ts";
import { whereLanded } from "../src/api/task.ts";
import { describeBranch } from "../src/api/worktree.ts";
import type { Client, SeatStatus } from "../src/client/index.ts";
import { BaseCommand, flagsOf } from "../src/terminal/base-command.ts";
import { exitSoon, followLog, stopSignals } from "../src/terminal/foreground.ts";
import { terminalWidth, visible } from "../src/terminal/style.ts";
import { logLine } from "../src/terminal/views/log.ts";

export default class Run extends BaseCommand {
  static override summary = "Have a seat of its own do one task, print the answer, and leave nothing running";
  static override description = "Progress goes to stderr. It exits with 0 only if the task is done.";
  static override examples = ['<%= config.bin %> run "Fix the tests" --verify "npm test" --max-cost 2 --timeout 30m'];
  static override args = {
    task: Args.string({ description: "What to do, or - to read it from stdin", required: true, ignoreStdin: true }),
    persona: Args.string({ description: "A persona file, or the name of one in .cotal/agents", ignoreStdin: true }),
  };
  static override flags = flagsOf(COMMANDS.run);

  async run(): ReturnType<Client["run"]> {
    const { args, flags } = await this.parse(Run);
    const task = args.task === "-" ? await readText(process.stdin) : args.task;
    let stopLog: (() => Promise<void>) | undefined;
    const onReady = ({ id, warnings }: SeatStatus): void => {
      for (const warning of warnings) this.caution(warning);
      stopLog = followLog(
        this.client,
        { seat: id, after: 0 },
        (entry) => process.stderr.write(`${logLine(entry, 0, terminalWidth())}\n`),
        (text) => this.caution(text),
      );
    };
    const options = { ...flags, persona: args.persona, signal: stopSignals().signal, onReady };
    const result = await this.client.run(task, options).finally(() => stopLog?.());
    const { state, answer, question, reason, lastSaid } = result.task;
    const said = state === "asking" ? question : (answer ?? lastSaid);
    if (said) this.log(process.stdout.isTTY ? visible(said) : said);
    const { worktree } = result.seat;
    const landed = whereLanded(result.task);
    if (landed) this.logToStderr(visible(landed));
    if (worktree && worktree.ahead > 0) this.logToStderr(visible(`Its work is on ${describeBranch(worktree)}.`));
    if (worktree?.kept && (result.task.branch || worktree.uncommitted > 0)) this.logToStderr(visible(worktree.kept));
    if (state === "done") return result;
    process.exitCode = 1;
    const what =
      state === "asking"
        ? "The agent asked a question, which nobody is here to answer."
        : `The task ended as ${state}.`;
    this.logToStderr(visible(`${what} ${reason ?? ""}`.trim()));
    return result;
  }

  protected override async finally(): Promise<void> {
    exitSoon();
  }
}
