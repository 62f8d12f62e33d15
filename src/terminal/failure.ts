// Every error and warning reaches the terminal through here, so that all read alike.
import { Errors } from "@oclif/core";
import { adviceText, type Fix, fixLine } from "../api/command-line.ts";
import { type Problem, problemOf } from "../api/errors.ts";
import { didYouMean } from "../base/text.ts";
import { wrap } from "./layout.ts";
import { visible } from "./style.ts";

const NO_BREAK = "\u00a0";

/** Words oclif's own errors as ours are worded. `flags` are the names of those that the command has. */
export function problemOfCommand(error: unknown, flags: readonly string[]): Problem {
  const problem: Problem =
    error instanceof Errors.CLIError ? { code: "usage", message: error.message } : problemOf(error);
  if (problem.code !== "usage") return problem;
  const known = flags.map((name) => `--${name}`);
  const message = problem.message
    .replace(/^Nonexistent flags?: ([^=,\n]+).*/, (line, flag: string) => `${line}.${didYouMean(flag, known)}`)
    .replace(/^Unexpected arguments?: .*/, "$&. A text of several words needs quotes.");
  return { ...problem, message };
}

export function showProblem(problem: Problem, asJson: boolean): void {
  process.exitCode = problem.code === "usage" ? 2 : 1;
  if (asJson) process.stdout.write(`${JSON.stringify(errorResult(problem), null, 2)}\n`);
  else process.stderr.write(`${forStderr(`Error: ${adviceText(problem)}`, problem.fix)}\n`);
}

/** What `--json` prints for a failure. */
export function errorResult(problem: Problem): { error: Pick<Problem, "code" | "message"> } {
  return { error: { code: problem.code, message: adviceText(problem) } };
}

export function forStderr(text: string, fix?: Fix): string {
  const { isTTY, columns } = process.stderr;
  return isTTY && columns > 0 ? wrapAroundCommand(visible(text), columns, fix && visible(fixLine(fix))) : visible(text);
}

/** A command is never broken, which would spoil it for pasting. A line that may hold some other is left to the terminal. */
export function wrapAroundCommand(text: string, columns: number, command?: string): string {
  const wrapLine = (line: string): string => {
    const indent = /^ */.exec(line)?.[0] ?? "";
    const joined = command ? line.replace(command, () => command.replaceAll(" ", NO_BREAK)) : line;
    if (joined.includes("cotal-pi ")) return line;
    return wrap(joined, Math.max(columns - indent.length, 1))
      .replace(/^/gm, indent)
      .replaceAll(NO_BREAK, " ");
  };
  return text.split("\n").map(wrapLine).join("\n");
}
