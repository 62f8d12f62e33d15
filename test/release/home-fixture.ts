import { isUtf8 } from "node:buffer";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";

export const FIXTURE = join(import.meta.dirname, "home-v1");
/** Each request of the scripted model costs $1. */
export const PRICED = { model: { cost: { input: 10_000, output: 0, cacheRead: 0, cacheWrite: 0 } } };

export function filesIn(folder: string) {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)));
}

/** Sets the modes of a home, which git does not keep. The broker's store has checksums, so it is never edited. */
export function copyFiles(from: string, to: string, files: string[], edit: (text: string, file: string) => string) {
  for (const file of files) {
    const bytes = readFileSync(join(from, file));
    const isText = isUtf8(bytes) && !file.startsWith("home/broker/store/");
    mkdirSync(dirname(join(to, file)), { recursive: true, mode: 0o700 });
    writeFileSync(join(to, file), isText ? edit(bytes.toString(), file) : bytes, { mode: 0o600 });
  }
}
