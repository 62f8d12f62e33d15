import { writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Args, Command, Errors, Flags, type Interfaces } from "@oclif/core";
import { problemOf } from "../api/errors.ts";
import type { Given, Option, OptionTable } from "../api/options.ts";
import { type Client, connect } from "../client/index.ts";
import { errorResult, forStderr, problemOfCommand, showProblem } from "./failure.ts";

const WATCH_MS = 1000;

type Fields = Record<string, unknown>;

/** Gives every command its client, `--json`, and errors as one message with no stack trace. */
export abstract class BaseCommand extends Command {
  static override enableJsonFlag = true;
  protected client!: Client;
  #hasLostReader = false;
  #showStep: ((step: string) => void) | undefined;

  protected override async init(): Promise<void> {
    await super.init();
    this.client = await connect({
      onWarning: (message) => this.caution(message),
      onProgress: (step) => this.#showStep?.(step),
    });
  }

  /** The flags go to the client as they are, so `--json` is taken out. `jsonEnabled()` tells of it. */
  protected override async parse<F extends Fields, B extends Fields, A extends Fields>(
    options?: Interfaces.Input<F, B, A>,
    argv?: string[],
  ): Promise<Interfaces.ParserOutput<F, B, A>> {
    const parsed = await super.parse(options, argv);
    Reflect.deleteProperty(parsed.flags, "json");
    return parsed;
  }

  /** A warning goes to stderr, so that stdout stays the result. With `--json` the result carries it. */
  protected caution(message: string): void {
    this.logToStderr(forStderr(`Warning: ${message}`));
  }

  /**
   * Shows a spinner on stderr while the work runs, if a person is watching. Ctrl-C ends only the command and not what it
   * has asked of the daemon, so `afterCtrlC` says what goes on, and how to follow or undo it.
   */
  protected async withProgress<T>(text: string, work: () => Promise<T>, afterCtrlC?: () => string): Promise<T> {
    const isWatched = !this.jsonEnabled() && process.stderr.isTTY;
    const spinner = isWatched
      ? (await import("yocto-spinner")).default({ text, handleSignals: false }).start()
      : undefined;
    this.#showStep = spinner && ((step) => (spinner.text = step));
    const interrupted = (): void => {
      spinner?.stop();
      if (afterCtrlC) writeSync(process.stderr.fd, `${forStderr(`Stopped waiting. ${afterCtrlC()}`)}\n`);
      process.kill(process.pid, "SIGINT");
    };
    if (spinner || afterCtrlC) process.once("SIGINT", interrupted);
    try {
      return await work();
    } finally {
      process.off("SIGINT", interrupted);
      spinner?.stop();
    }
  }

  /** Waits for a slow reader, so that output does not pile up in memory. It ends the command once the reader has gone. */
  protected async write(text: string): Promise<void> {
    const error = await new Promise((resolve) => process.stdout.write(text, resolve));
    if (!error) return;
    this.#hasLostReader = true;
    throw error;
  }

  protected stream(line: string): Promise<void> {
    return this.write(`${line}\n`);
  }

  /**
   * Prints what `--json` would for a result whose first field is a long list, without holding that list. `work` passes
   * it to `print` in pages, and gives the result. A failure after the first page stands in the place of the other fields.
   */
  protected async streamJson<Field extends string>(
    field: Field,
    work: (print: (page: unknown[]) => Promise<void>) => Promise<Record<Field, unknown[]>>,
  ): Promise<undefined> {
    const [start, end] = [`{\n  "${field}": [`, "\n  ]"];
    let hasBegun = false;
    const print = async (page: unknown[]): Promise<void> => {
      if (page.length === 0) return;
      const lead = hasBegun ? "," : start;
      hasBegun = true;
      await this.write(lead + asJson({ [field]: page }).slice(start.length, -`${end}\n}`.length));
    };
    const result = await work(print).catch((error: unknown) => {
      if (!hasBegun || this.#hasLostReader) throw error;
      process.exitCode = 1;
      return { [field]: [], ...errorResult(problemOf(error)) };
    });
    await this.stream(hasBegun ? end + asJson(result).slice(`${start}]`.length) : asJson(result));
  }

  /** oclif's own takes the text apart to colour it, which needs fifty times its size in memory. */
  override logJson(result: unknown): void {
    process.stdout.write(`${asJson(result)}\n`);
  }

  /** Shows a new look every second, until Ctrl-C. With `--json`, each is one line. */
  protected async watch(look: () => Promise<{ result: unknown; screen: () => string }>): Promise<never> {
    for (; ; await sleep(WATCH_MS)) {
      const { result, screen } = await look();
      if (this.jsonEnabled()) await this.stream(JSON.stringify(result));
      else await this.stream(process.stdout.isTTY ? `\u001b[H\u001b[J${screen()}` : `${screen()}\n`);
    }
  }

  protected override async catch(error: unknown): Promise<void> {
    if (error instanceof Errors.ExitError) throw error;
    if (this.#hasLostReader) return;
    const { enableJsonFlag, flags } = this.ctor;
    const problem = problemOfCommand(error, Object.keys({ ...flags, ...(enableJsonFlag && { json: true }) }));
    showProblem(problem, enableJsonFlag ? this.jsonEnabled() : this.argv.includes("--json"));
  }

  /** oclif would give a slow reader, such as a pager, ten seconds and then fail. */
  protected override async finally(): Promise<void> {
    await new Promise((resolve) => process.stdout.write("", resolve));
  }
}

function asJson(value: unknown): string {
  return JSON.stringify(value, null, 2);
}

/** A flag gives text, a list of texts or a switch, whatever else a program may give for its option. */
type FlagValue<Input> = Extract<Input, string | string[] | boolean>;

type FlagsOf<Table extends OptionTable> = {
  [Name in keyof Table as FlagValue<Given<Table>[Name]> extends never ? never : Name]: Interfaces.OptionFlag<
    FlagValue<Given<Table>[Name]> | undefined
  >;
};

/** The flags of a command's options. They pass on what was typed, which the client checks. */
export function flagsOf<Table extends OptionTable>({ options }: { options: Table }): FlagsOf<Table> {
  const entries = Object.entries(options).flatMap(([name, option]) => (option.summary ? [[name, flagOf(option)]] : []));
  return Object.fromEntries(entries);
}

function flagOf({ summary, value, isList, hasNo, choices, group, char, aliases, excludes }: Option): unknown {
  const common = { summary, helpGroup: group, char, aliases, exclusive: excludes ? [excludes] : undefined };
  if (value === undefined) return Flags.boolean({ ...common, allowNo: hasNo ?? false });
  const valued = { ...common, helpValue: choices ? undefined : value, options: choices };
  return isList ? Flags.string({ ...valued, multiple: true, multipleNonGreedy: true }) : Flags.string(valued);
}

/** The argument of a command that takes one task or several. Such a command is not `strict`, and reads `argv`. */
export function taskIds(description = "The keys or the ids of the tasks, or the starts of the ids"): {
  ids: Interfaces.Arg<string>;
} {
  return { ids: Args.string({ description, required: true, ignoreStdin: true }) };
}

const FLAG = /^(?:-|--|--?[A-Za-z][\w-]*(?:=.*)?)$/s;

/** Moves a last argument like "- a list item" or "-5" behind a `--`, where it cannot be taken for a flag. */
export function withDashedTextLast(argv: string[]): string[] {
  const text = argv.findLastIndex((word) => word.startsWith("-") && !FLAG.test(word));
  return text === -1 || argv.includes("--") ? argv : [...argv.toSpliced(text, 1), "--", ...argv.slice(text, text + 1)];
}
