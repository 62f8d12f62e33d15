import { once } from "node:events";
import { execa } from "execa";
import type { Notification } from "../../api/operator.ts";
import { describe } from "../../base/errors.ts";
import { within } from "../../base/time.ts";
import { noteChild } from "../../process/notes.ts";
import { SEAT_MARKER } from "../../process/table.ts";
import { reap, withUmask } from "../../process/tree.ts";

export interface NotifyCommand {
  command: string;
  cwd: string;
  env: Record<string, string | undefined>;
  timeoutMs: number;
}

const TAIL_CHARS = 300;
const LAST_OUTPUT_MS = 200;

/** Gives the command one notification on its stdin. Returns why it did not take it, or nothing if it did. */
export async function runNotifyCommand(
  { command, cwd, env, timeoutMs }: NotifyCommand,
  notification: Notification,
  signal: AbortSignal,
): Promise<string | undefined> {
  const child = withUmask(env, () =>
    execa("/bin/sh", ["-c", command], {
      cwd,
      env: { ...env, COTAL_PI_NOTIFICATION: notification.id, [SEAT_MARKER]: markOf(notification) },
      extendEnv: false,
      input: `${JSON.stringify(notification)}\n`,
      stdout: "ignore",
      detached: true,
      buffer: false,
      reject: false,
    }),
  );
  noteChild(child.nodeChildProcess, markOf(notification));
  let tail = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => (tail = (tail + text).slice(-TAIL_CHARS)));
  // A background job that it left would hold the pipe open, so it is the exit that counts.
  const exited = once(child.nodeChildProcess, "exit", { signal }).then(
    ([code, killer]) => (killer ? `It was ended by ${killer}.` : code === 0 ? "" : `It exited with ${code}.`),
    (error: unknown) => (signal.aborted ? undefined : `It could not be run: ${describe(error)}`),
  );
  const end = await within(
    timeoutMs,
    child.pid ? exited : child.then(({ cause }) => `It could not be run: ${describe(cause)}`),
  );
  if (end === undefined) {
    child.kill("SIGKILL");
    await endLeftovers(notification);
  }
  await within(LAST_OUTPUT_MS, child);
  child.stderr.destroy();
  if (end === "") return undefined;
  const how = end ?? (signal.aborted ? "The daemon went down." : `It was stopped after ${timeoutMs / 1000} s.`);
  return `${how} ${tail.toWellFormed().trim()}`.trimEnd();
}

/** Ends what an earlier try left running, as when its daemon was killed. */
export async function endLeftovers(notification: Notification): Promise<void> {
  await reap(SEAT_MARKER, new Set([markOf(notification)]));
}

/** Marks its processes apart from those of any seat. */
function markOf({ id }: Notification): string {
  return id.replaceAll("-", "").slice(-16);
}
