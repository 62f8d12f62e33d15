import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ifPresent, PRIVATE_FILE } from "../base/files.ts";
import { withLock } from "../base/lock.ts";
import { builtFile } from "../base/package-files.ts";
import type { Home } from "../config/home.ts";
import { TOOL_GRACE_MS } from "../pi/jobs.ts";
import { markFor, reap, SEAT_MARKER, SPARED_ENV } from "../pi/process-tree.ts";
import { seatIds, seatPaths } from "./store.ts";

// A shell that blocks on a pipe from this process. A line dismisses it, and end of file means that the process died.
const SCRIPT = 'read -r _ || exec "$@"';

/**
 * Ends the tools of a supervisor that is killed, where no other would take its seats over. Each seat's folder names its
 * guard, so that a guard that acts late leaves alone a seat which has a new supervisor by then.
 */
export class Guard {
  readonly #home: Home;
  readonly #token = randomUUID();
  #dismiss: (() => Promise<void>) | undefined;

  constructor(home: Home) {
    this.#home = home;
  }

  /** To be called before the seat starts anything. */
  cover(id: string): void {
    try {
      writeFileSync(guardFile(this.#home, id), this.#token, PRIVATE_FILE);
      this.#dismiss ??= this.#start();
    } catch (error) {
      report(error);
    }
  }

  async dismiss(): Promise<void> {
    await this.#dismiss?.();
  }

  #start(): () => Promise<void> {
    const program = [process.execPath, builtFile("bundle", "daemon", "aftermath.js"), this.#token];
    const shell = spawn("/bin/sh", ["-c", SCRIPT, "cotal-pi-guard", ...program], {
      env: { ...process.env, ...SPARED_ENV, COTAL_PI_HOME: this.#home.root },
      cwd: "/",
      detached: true,
      stdio: ["pipe", "ignore", "ignore"],
    });
    const ended = new Promise<void>((resolve) => shell.on("close", () => resolve()).on("error", report));
    shell.stdin.on("error", report);
    return () => (shell.stdin.writable && shell.stdin.end("\n"), ended);
  }
}

/** What a guard does once its supervisor has died. */
export function sweepGuarded(home: Home, token: string): Promise<unknown> {
  return withLock(guardsLock(home), () => {
    const guarded = seatIds(home).filter((id) => ifPresent(() => readFileSync(guardFile(home, id), "utf8")) === token);
    const folders = guarded.map((id) => seatPaths(home, id).folder);
    const marks = folders.flatMap((folder) => [markFor(folder), markFor(join(folder, "check"))]);
    return reap(SEAT_MARKER, new Set(marks), TOOL_GRACE_MS);
  });
}

/** Returns once no earlier guard will touch these seats any more. */
export async function relieveGuards(home: Home, ids: readonly string[]): Promise<void> {
  const files = ids.map((id) => guardFile(home, id)).filter((file) => existsSync(file));
  if (files.length > 0)
    await withLock(guardsLock(home), async () => files.forEach((file) => rmSync(file, { force: true })));
}

function guardFile(home: Home, id: string): string {
  return join(seatPaths(home, id).folder, "guard");
}

function guardsLock(home: Home): string {
  return join(home.root, "guards.lock");
}

function report(error: unknown): void {
  console.error("If this process is killed, its seats' tools may live on:", error);
}
