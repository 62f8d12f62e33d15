import { closeSync, readFileSync } from "node:fs";
import { ifPresent, listFolder } from "../base/files.ts";

const OPEN_FILES = "/proc/self/fdinfo";
const CLOSE_ON_EXEC = 0o2000000;

/**
 * Closes what the caller's shell had open, such as the lock of `flock 200`, which the daemon and every tool would hold
 * for good. Node passes on such high descriptors, and opens its own to close on exec.
 */
export function closeInherited(): void {
  for (const descriptor of listFolder(OPEN_FILES).map(Number)) {
    const info = ifPresent(() => readFileSync(`${OPEN_FILES}/${descriptor}`, "utf8")) ?? "";
    const [, flags] = /^flags:\s+(\d+)/m.exec(info) ?? [];
    if (descriptor > 2 && flags && !(Number.parseInt(flags, 8) & CLOSE_ON_EXEC)) closeSync(descriptor);
  }
}
