import { shellLine } from "../base/shell.ts";

/** Builds every command that we print for a person to run, so that a name stays one argument whatever it holds. */
export function commandLine(command: string, args: readonly string[] = [], flags: readonly string[] = []): string {
  // After a bare --, a name that starts with a dash is no flag.
  const words = args.some((arg) => arg.startsWith("-")) ? [...flags, "--", ...args] : [...args, ...flags];
  return shellLine(["cotal-pi", command, ...words]);
}
