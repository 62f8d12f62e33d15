import { Command, Errors } from "@oclif/core";
import { describe, UsageError } from "../base/errors.ts";
import { locateHome } from "../config/home.ts";
import { Hosts } from "../local/hosts.ts";
import { visible } from "./style.ts";

/** Gives every command its hosts, `--json`, and errors as one message with no stack trace. */
export abstract class BaseCommand extends Command {
  static override enableJsonFlag = true;
  protected readonly hosts: Hosts = new Hosts(locateHome());

  /** A warning goes to stderr, so that stdout stays the result. With `--json` the result carries it. */
  protected caution(message: string): void {
    this.logToStderr(`Warning: ${visible(message)}`);
  }

  /** Waits for a slow reader, so that a stream of output does not pile up in memory. */
  protected async stream(line: string): Promise<void> {
    await new Promise((resolve) => process.stdout.write(`${line}\n`, resolve));
  }

  protected override async catch(error: unknown): Promise<void> {
    if (error instanceof Errors.ExitError) throw error;
    const message = describe(error);
    process.exitCode = error instanceof UsageError || error instanceof Errors.CLIError ? 2 : 1;
    if (this.jsonEnabled()) this.logJson({ error: { message } });
    else this.logToStderr(`Error: ${visible(message)}`);
  }

  protected override async finally(): Promise<void> {
    await this.hosts.close();
  }
}
