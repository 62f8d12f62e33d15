import { spawn } from "node:child_process";
import { join } from "node:path";
import { listFolder } from "../base/files.ts";
import { tryLock } from "../base/lock.ts";
import { builtFile } from "../base/package-files.ts";
import { pause, timeLimit } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { markFor, reap, SPARED_ENV, TOOL_GRACE_MS } from "../process/tree.ts";
import { seatPaths } from "../seat/store.ts";
import { hasVisitor } from "../seat/visit.ts";

// A shell that blocks on a pipe from this process. A line dismisses it, and end of file means that the process died.
const SCRIPT = 'read -r _ || exec "$@"';

/**
 * Ends the seats' tools if this daemon is killed, since no keeper would start another. Returns a function that cancels
 * this.
 */
export function startGuard(home: Home): () => Promise<void> {
  const program = [process.execPath, builtFile("bundle", "daemon", "sweep-home.js")];
  const shell = spawn("/bin/sh", ["-c", SCRIPT, "cotal-pi-guard", ...program], {
    env: { ...process.env, ...SPARED_ENV, COTAL_PI_HOME: home.root },
    cwd: "/",
    detached: true,
    stdio: ["pipe", "ignore", "ignore"],
  });
  const report = (error: unknown): void =>
    console.error("If this process is killed, its seats' tools may live on:", error);
  const ended = new Promise<void>((resolve) => shell.on("close", () => resolve()).on("error", report));
  shell.stdin.on("error", report);
  return () => (shell.stdin.writable && shell.stdin.end("\n"), ended);
}

/** What a guard does once its daemon has died. If another has the home by then, that one has swept up. */
export async function sweepHome(home: Home): Promise<void> {
  let unlock = tryLock(home.lock);
  // The dying process closes the guard's pipe and the lock one after the other.
  for (const limit = timeLimit(1000); !unlock && !limit.aborted; unlock = tryLock(home.lock)) await pause(20);
  if (!unlock) return;
  const seats = listFolder(home.seats)
    .map((id) => seatPaths(home, id))
    .filter((paths) => !hasVisitor(paths));
  const marks = seats.flatMap(({ folder }) => [folder, join(folder, "check"), join(folder, "setup")].map(markFor));
  await reap(SEAT_MARKER, new Set(marks), TOOL_GRACE_MS).finally(unlock);
}
