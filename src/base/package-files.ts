import { join } from "node:path";

/** A file under `dist/`. The build puts every module that calls this two folders below it. */
export function builtFile(...segments: string[]): string {
  return join(import.meta.dirname, "..", "..", ...segments);
}

export function cliEntry(): string {
  return builtFile("..", "bin", "run.js");
}
