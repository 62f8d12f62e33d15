import { readFileSync, realpathSync, statSync } from "node:fs";
import { hostname } from "node:os";
import { digest } from "../base/digest.ts";
import { ifReadableNow } from "../base/files.ts";
import type { Home } from "../config/home.ts";
import type { Place } from "./records.ts";

/** Nothing of it is stored in the home, because a copy would take that along. */
export function placeOf({ root }: Home): Place {
  const home = realpathSync(root);
  const boot = ifReadableNow(() => readFileSync("/proc/sys/kernel/random/boot_id", "utf8"));
  const { ino, dev } = statSync(home);
  return {
    host: hostname(),
    home,
    folder: digest(`${home} ${ino}`),
    // Containers on one machine share its boot, and their volumes can have the same path and inode.
    boot: digest(`${boot ?? hostname()} ${dev}`),
  };
}

/** There the home's own locks see to it that a seat runs only once. */
export function isSamePlace(a: Place, b: Place): boolean {
  return a.folder === b.folder && a.boot === b.boot;
}

/** It may also be a clone of a virtual machine that still runs. */
export function looksRebooted(before: Place, now: Place): boolean {
  return before.folder === now.folder && before.host === now.host && before.boot !== now.boot;
}

export function describePlace({ host, home }: Place): string {
  return `${host} (home ${home})`;
}
