import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import type { Successor } from "../api/calls.ts";
import { Failure } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { ifPresent, listFolder } from "../base/files.ts";
import { cliEntry } from "../base/package-files.ts";
import { shellLine } from "../base/text.ts";
import { within } from "../base/time.ts";
import { lastingCommand } from "../process/programs.ts";
import { signal } from "../process/tree.ts";

/** What a keeper tells the daemon that it starts. */
export interface Revival {
  keeperPid?: number;
  /** When earlier daemons were revived. */
  history: number[];
}

const WINDOW_MS = 60_000;
const MAX_REVIVALS = 20;
const REPLACE_MS = 200;

// The keeper is a shell that blocks on a pipe from the daemon. A line dismisses it, and end of file means that the
// daemon died. It then tries five times, until a new daemon has a keeper of its own and ends this one.
const SCRIPT = 'read -r _ && exit; for try in 1 2 3 4 5; do "$@" $$ && exit; done';
// An upgrade may have removed this daemon's Node, or its own file. Any command of the installed version revives the seats.
const LAST_RESORT = `exec ${shellLine(lastingCommand({ node: process.execPath, entry: cliEntry() }, "status"))} >/dev/null`;

export function parseRevival([history, keeperPid]: string[]): Revival {
  return history ? { history: [...JSON.parse(history), Date.now()], keeperPid: Number(keeperPid) } : { history: [] };
}

/** Restarts this daemon if it dies. Returns a function that cancels this. */
export function startKeeper({ keeperPid, history }: Revival): () => Promise<void> {
  let dismiss = (): Promise<unknown> => Promise.resolve();
  let dismissed = false;

  const start = (): void => {
    if (dismissed) return;
    const recent = history.filter((at) => Date.now() - at < WINDOW_MS);
    if (recent.length >= MAX_REVIVALS) {
      console.error(
        `The daemon has died ${recent.length} times in a minute. If it dies again soon, the next command restarts it.`,
      );
      return void setTimeout(start, WINDOW_MS).unref();
    }
    const command = [process.execPath, ...process.execArgv, process.argv[1] ?? "", JSON.stringify(recent)];
    const keeper = spawn("/bin/sh", ["-c", `${SCRIPT}; ${LAST_RESORT}`, "cotal-pi-keeper", ...command], {
      env: { ...process.env, HOME: homedir() },
      detached: true,
      stdio: ["pipe", "inherit", "inherit"],
    });
    const report = (error: Error): void => console.error(`The keeper failed: ${error.message}`);
    keeper.on("error", report).stdin.on("error", report);
    keeper.on("exit", () => {
      dismiss = () => Promise.resolve();
      setTimeout(start, REPLACE_MS).unref();
    });
    dismiss = () => (keeper.stdin.end("\n"), once(keeper, "exit"));
  };

  start();
  if (keeperPid === process.ppid) signal(keeperPid, "SIGKILL");
  return async () => {
    dismissed = true;
    await dismiss();
  };
}

const LOAD_TIMEOUT_MS = 30_000;

/** Starts the next daemon and lets it load, so that a broken install is found while this one still serves. */
export async function startSuccessor({ command: [program = "", ...args], path }: Successor): Promise<ChildProcess> {
  const child = spawn(program, args, {
    cwd: "/",
    env: { ...process.env, PATH: path },
    detached: true,
    stdio: ["ignore", "inherit", "inherit", "ipc"],
  });
  const outcome = new Promise<string>((resolve) => {
    child.on("message", () => resolve("loaded"));
    child.on("error", (error) => resolve(describe(error)));
    child.on("exit", (code, signal) => resolve(`it exited with ${signal ?? `code ${code}`}`));
  });
  const how = await within(LOAD_TIMEOUT_MS, outcome);
  if (how === "loaded") return child;
  child.kill("SIGKILL");
  throw new Failure(
    "daemon_failed",
    `The new daemon did not start (${how ?? "it hung"}), so the old one goes on. See daemon.log in the home.`,
  );
}

/** In a daemon that another has started, waits for that one to go. */
export async function awaitPredecessor(): Promise<void> {
  if (!process.send) return;
  const gone = once(process, "disconnect");
  process.send("loaded");
  await gone;
}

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
