import type { Duplex } from "node:stream";
import { execa } from "execa";
import type { SeatEnv } from "../api/seat-spec.ts";
import { describe } from "../base/errors.ts";
import { openPipes, type Stdio, withPiEnds } from "./pipes.ts";
import { isAlive, withUmask } from "./process-tree.ts";

export interface PiLaunch {
  binary: string;
  args: string[];
  cwd: string;
  env: SeatEnv;
  /** The folder of its named pipes. Without them, Pi ends with this process. */
  pipes?: string;
}

/** A Pi as the operating system gives it to us. */
export interface PiHandle extends Stdio {
  /** That of a Pi which we did not start is known only once Pi has told it. */
  pid: number | undefined;
  /** Resolves with a sentence on how it ended. */
  ended: Promise<string>;
}

type Spawned = PiHandle & { channel?: Duplex };

// End of file tells of Pi's exit at once, unless one of its children holds the pipe too.
const ALIVE_CHECK_MS = 2000;

/** A `channel` is a socket to the process's descriptor 3. */
export function spawnPi({ binary, args, cwd, env, pipes }: PiLaunch, withChannel = false): Spawned {
  const start = (standard: ("pipe" | number)[], ours?: Stdio): Spawned => {
    const stdio: unknown = withChannel ? [...standard, "pipe"] : standard;
    // Detached, so that a Ctrl-C meant for `up --foreground` does not reach Pi first and look like a crash.
    const options = { cwd, env, extendEnv: false, detached: true, buffer: false, reject: false };
    // execa takes any descriptor, though its types know only those below 10.
    const subprocess = withUmask(env, () => execa(binary, args, { ...options, stdio: stdio as "pipe" }));
    const child = subprocess.nodeChildProcess;
    // The subprocess's own promise stays pending for as long as a grandchild holds a pipe.
    const ended = new Promise<string>((resolve) => {
      child.once("exit", (code, signal) =>
        resolve(signal ? `Pi was killed by ${signal}.` : `Pi exited with code ${code}.`),
      );
      if (child.pid === undefined)
        void subprocess.then(({ cause }) => resolve(`Pi could not be started: ${describe(cause)}.`));
    });
    const { stdin, stdout, stderr } = ours ?? subprocess;
    return { stdin, stdout, stderr, pid: child.pid, ended, channel: child.stdio?.[3] as Duplex | undefined };
  };
  return pipes ? withPiEnds(pipes, (ends) => start(ends, openPipes(pipes))) : start(["pipe", "pipe", "pipe"]);
}

/** Reaches a Pi that an earlier supervisor started. Only its parent could learn how it exits. */
export function reachPi(pipes: string): PiHandle {
  const { promise: ended, resolve } = Promise.withResolvers<string>();
  const handle: PiHandle = { ...openPipes(pipes), pid: undefined, ended };
  const end = (): void => {
    clearInterval(check);
    resolve("Pi ended.");
  };
  const check = setInterval(() => handle.pid !== undefined && !isAlive(handle.pid) && end(), ALIVE_CHECK_MS).unref();
  handle.stdout.once("close", end);
  // Ends a line that the last supervisor may have left half written.
  handle.stdin.write("\n");
  return handle;
}
