import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import type { Successor } from "../api/calls.ts";
import { Failure } from "../api/errors.ts";
import { describe } from "../base/errors.ts";
import { within } from "../base/time.ts";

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
