import { Flags } from "@oclif/core";
import { Failure } from "../src/api/errors.ts";
import { cliEntry } from "../src/base/package-files.ts";
import { BaseCommand } from "../src/terminal/base-command.ts";
import { type DemoResult, runDemo } from "../src/terminal/demo/story.ts";
import { labelled, pad } from "../src/terminal/layout.ts";
import { paint, terminalWidth, visible } from "../src/terminal/style.ts";
import { reportScreen } from "../src/terminal/views/report.ts";

const REPORT_ROWS = 40;

export default class Demo extends BaseCommand {
  static override summary = "Watch a team work through a small backlog, in a throwaway repository. Needs no API key";
  static override flags = {
    model: Flags.string({ summary: "Use this real model instead of the scripted one", helpValue: "PROVIDER/ID" }),
  };

  async run(): Promise<DemoResult> {
    const { flags } = await this.parse(Demo);
    const interrupted = new AbortController();
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const)
      process.on(signal, () =>
        interrupted.abort(new Failure("interrupted", "Interrupted. Everything has been cleaned up.")),
      );
    return runDemo({
      cli: cliEntry(),
      model: flags.model,
      signal: interrupted.signal,
      say: (text) => this.log(text.startsWith("\n$") ? paint("bold", text) : visible(text)),
      show: (report) => this.log(reportScreen(report, terminalWidth(), REPORT_ROWS)),
      quote: (speaker, text) =>
        this.log(labelled(paint("cyan", `  ${pad(speaker, 3)}`), visible(text), terminalWidth())),
    });
  }
}
