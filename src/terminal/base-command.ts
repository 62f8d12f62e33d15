import { Command, Errors } from "@oclif/core";
import { type Problem, problemOf } from "../api/errors.ts";
import { type Client, connect } from "../client/index.ts";
import { visible } from "./style.ts";

/** Gives every command its client, `--json`, and errors as one message with no stack trace. */
export abstract class BaseCommand extends Command {
  static override enableJsonFlag = true;
  protected client!: Client;
  #showStep: ((step: string) => void) | undefined;

  protected override async init(): Promise<void> {
    await super.init();
    this.client = await connect({
      onWarning: (message) => this.caution(message),
      onProgress: (step) => this.#showStep?.(step),
    });
  }

  /** A warning goes to stderr, so that stdout stays the result. With `--json` the result carries it. */
  protected caution(message: string): void {
    this.logToStderr(`Warning: ${visible(message)}`);
  }

  /** Shows a spinner on stderr while the work runs, if a person is watching. */
  protected async withProgress<T>(text: string, work: () => Promise<T>): Promise<T> {
    if (this.jsonEnabled() || !process.stderr.isTTY) return work();
    const { withSpinner } = await import("./progress.ts");
    return withSpinner(text, (showStep) => {
      this.#showStep = showStep;
      return work();
    });
  }

  /** Waits for a slow reader, so that a stream of output does not pile up in memory. */
  protected async stream(line: string): Promise<void> {
    await new Promise((resolve) => process.stdout.write(`${line}\n`, resolve));
  }

  protected override async catch(error: unknown): Promise<void> {
    if (error instanceof Errors.ExitError) throw error;
    const problem: Problem =
      error instanceof Errors.CLIError ? { code: "usage", message: error.message } : problemOf(error);
    process.exitCode = problem.code === "usage" ? 2 : 1;
    if (this.jsonEnabled()) this.logJson({ error: problem });
    else this.logToStderr(`Error: ${visible(problem.message)}`);
  }
}
