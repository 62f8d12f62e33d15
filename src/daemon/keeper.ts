import { spawn } from "node:child_process";
import { once } from "node:events";
import { homedir } from "node:os";
import { cliEntry } from "../base/package-files.ts";
import { shellLine } from "../base/shell.ts";
import { lastingCommand } from "../pi/launcher.ts";
import { signal } from "../pi/process-tree.ts";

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

/** Has this daemon restarted if it dies. Returns how to call that off. */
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
