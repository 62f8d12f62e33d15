import { type FSWatcher, statSync, watch } from "node:fs";
import { describe } from "../base/errors.ts";
import type { Home } from "../config/home.ts";

// A deletion of the whole home takes a moment, and a socket's file appears before anyone listens on it.
const SETTLE_MS = 150;
// Nothing announces that a folder above the home has been moved.
const LOOK_ANYWAY_MS = 5000;

/** Calls `look` soon after a file has come or gone in the home or among its sockets. Returns how to stop. */
export function watchHome(home: Home, look: () => void): () => void {
  const watchers = new Map<string, { inode: number; watcher: FSWatcher }>();
  let timer: NodeJS.Timeout | undefined;
  const lookIn = (ms: number): void => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      lookIn(LOOK_ANYWAY_MS);
      try {
        look();
        follow();
      } catch (error) {
        // The next look may find descriptors or memory again.
        console.error(`The home cannot be looked at for now: ${describe(error)}`);
      }
    }, ms).unref();
  };
  const follow = (): void => {
    for (const folder of [home.root, home.sockets]) {
      const inode = inodeOf(folder);
      if (inode === undefined || inode === watchers.get(folder)?.inode) continue;
      watchers.get(folder)?.watcher.close();
      const watcher = watch(folder, { persistent: false }, (type) => type === "rename" && lookIn(SETTLE_MS));
      watchers.set(folder, { inode, watcher: watcher.on("error", console.error) });
    }
  };
  lookIn(0);
  return () => {
    clearTimeout(timer);
    for (const { watcher } of watchers.values()) watcher.close();
  };
}

export function inodeOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.ino;
}
