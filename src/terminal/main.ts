import { execute, settings } from "@oclif/core";

/** `entry` is the URL of the program's file, from which oclif finds the package. */
export async function main(entry: string, args: string[]): Promise<void> {
  settings.enableAutoTranspile = false;
  // When the reader has gone, as `head` does, oclif would wait for ever for the output to drain.
  process.stdout.on("error", () => process.stdout.emit("drain"));
  await execute({ dir: entry, args: args[0] === "help" ? [...args.slice(1), "--help"] : args });
}
