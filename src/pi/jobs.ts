import { type OwnedProcess, withDescendants } from "./process-owners.ts";
import { inputPipe } from "./process-table.ts";
import { findOwned, reap, SEAT_MARKER, signal, summarise, type Sweep, terminate } from "./process-tree.ts";
import { unlessShortage } from "./shortage.ts";

// With the 1.2 s that Pi gets, this stays inside the 3 s that Cotal's manager allows.
export const TOOL_GRACE_MS = 1000;

/** The pids of what an idle Pi has left running. Helpers that come back with Pi, such as MCP servers, are not jobs. */
export async function findJobs(mark: string, pi: number): Promise<number[]> {
  // No command runs in an idle Pi, so where a server cannot be told by its input, any child is taken for one.
  const isServer = process.platform === "linux" ? takesRequests : () => true;
  return withoutHelpers(await findOwned(SEAT_MARKER, [mark]), pi, isServer).map(({ pid }) => pid);
}

/**
 * Ends a Pi and all that it started, in order. Its tools get SIGTERM and time to clean up first, because Pi would kill
 * them outright. Pi is held still meanwhile, or it would see a tool end and make another paid request.
 * `stopPi` must send Pi its signal before it first waits, and resolve once Pi has ended.
 */
export async function stopWithTools(
  pi: number | undefined,
  mark: string,
  stopPi: () => Promise<void>,
  graceMs = TOOL_GRACE_MS,
): Promise<Sweep> {
  const marks = new Set([mark]);
  if (pi === undefined) return stopPi().then(() => reap(SEAT_MARKER, marks, graceMs));
  const findTools = async (): Promise<OwnedProcess[]> =>
    withoutHelpers(await findOwned(SEAT_MARKER, marks), pi, takesRequests);
  let told: OwnedProcess[] = [];
  let stopped: Promise<void>;
  // The whole group, because `pi` may be a wrapper with the real Pi as its child.
  signal(-pi, "SIGSTOP");
  try {
    told = (await terminate(findTools, graceMs).catch(unlessShortage)) ?? [];
  } finally {
    stopped = stopPi();
    signal(-pi, "SIGCONT");
    await stopped;
  }
  const { ended, more } = await reap(SEAT_MARKER, marks);
  return summarise([...told, ...ended], more);
}

/** Pi leads a session, and each of its shell commands and MCP servers leads another. */
function withoutHelpers(
  processes: OwnedProcess[],
  pi: number,
  isServer: (pid: number, pi: number) => boolean,
): OwnedProcess[] {
  const besidePi = new Set(processes.filter(({ session }) => session === pi).map(({ pid }) => pid));
  const servers = withDescendants(processes, ({ pid, parent }) => besidePi.has(parent) && isServer(pid, pi));
  const sessions = new Set([pi, ...servers.map(({ session }) => session)]);
  return processes.filter(({ session }) => !sessions.has(session));
}

/** Pi gives a shell command no input, and a wrapper hands Pi its own. */
function takesRequests(pid: number, pi: number): boolean {
  const input = inputPipe(pid);
  return input !== undefined && input !== inputPipe(pi);
}
