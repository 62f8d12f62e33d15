import { type FSWatcher, mkdirSync, watch, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PRIVATE_FILE, PRIVATE_FOLDER } from "./files.ts";
import { pause } from "./time.ts";

const BELL = "bell";
// A watch dies with its folder, and the system may have none to spare.
const LOOK_ANYWAY_MS = 5000;
const UNWATCHED_MS = 250;

/** Tells other processes that a database in this folder has changed. Its own files change before a commit can be seen. */
export function ring(folder: string): void {
  writeFileSync(join(folder, BELL), "", PRIVATE_FILE);
}

/** Yields at once, and then whenever the folder's bell may have rung, until `signal` aborts. No ring is missed. */
export async function* rings(folder: string, signal: AbortSignal): AsyncGenerator<void> {
  let rung = new AbortController();
  const onRing = (): void => rung.abort();
  const watcher = watchBell(folder, onRing);
  signal.addEventListener("abort", onRing);
  try {
    while (!signal.aborted) {
      rung = new AbortController();
      yield;
      await pause(watcher ? LOOK_ANYWAY_MS : UNWATCHED_MS, rung.signal);
    }
  } finally {
    signal.removeEventListener("abort", onRing);
    watcher?.close();
  }
}

function watchBell(folder: string, onRing: () => void): FSWatcher | undefined {
  mkdirSync(folder, PRIVATE_FOLDER);
  try {
    return watch(folder, (_, name) => name === BELL && onRing()).on("error", onRing);
  } catch {
    return undefined;
  }
}
