import { handle, run, settings } from "@oclif/core";

/** `entry` is the URL of the program's file, from which oclif finds the package. */
export async function main(entry: string, args: string[]): Promise<void> {
  settings.enableAutoTranspile = false;
  // oclif's `execute` would give a slow reader, such as a pager, ten seconds and then fail.
  await run(args[0] === "help" ? [...args.slice(1), "--help"] : args, entry).catch(handle);
}
