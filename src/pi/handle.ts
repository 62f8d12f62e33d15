import { closeSync, constants, existsSync, mkdirSync, openSync, rmSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import type { Duplex, Readable, Writable } from "node:stream";
import { execa, execaSync } from "execa";
import type { SeatEnv } from "../api/seat-spec.ts";
import { describe, hasCode } from "../base/errors.ts";
import { PRIVATE_FOLDER } from "../base/files.ts";
import { noteChild } from "../process/notes.ts";
import { isAlive, SEAT_MARKER } from "../process/table.ts";
import { withUmask } from "../process/tree.ts";

/** A daemon's ends of Pi's pipes. */
interface Stdio {
  stdin: Writable;
  stdout: Readable;
  stderr: Readable;
}

const { O_RDONLY, O_WRONLY, O_RDWR, O_NONBLOCK } = constants;
const NAMES = ["stdin", "stdout", "stderr"] as const;

/** Named pipes, new for each Pi, so that none reads what was meant for the last. */
export function makePipes(folder: string): void {
  removePipes(folder);
  mkdirSync(folder, PRIVATE_FOLDER);
  execaSync("mkfifo", NAMES, { cwd: folder, env: { PATH: `/usr/bin:/bin:${process.env.PATH}` } });
}

export function removePipes(folder: string): void {
  rmSync(folder, { recursive: true, force: true });
}

/** Pi holds each pipe for reading and writing both, so that it sees no end of file when its daemon dies. */
function withPiEnds<T>(folder: string, start: (stdio: number[]) => T): T {
  const ends: number[] = [];
  try {
    for (const name of NAMES) ends.push(openSync(join(folder, name), O_RDWR));
    return start(ends);
  } finally {
    for (const end of ends) closeSync(end);
  }
}

/** Throws ENXIO if no Pi holds them. */
function openPipes(folder: string): Stdio {
  const opened: Socket[] = [];
  const open = (name: keyof Stdio): Socket => {
    const writable = name === "stdin";
    const fd = openSync(join(folder, name), (writable ? O_WRONLY : O_RDONLY) | O_NONBLOCK);
    const socket = new Socket({ fd, writable, readable: !writable });
    opened.push(socket);
    return socket;
  };
  try {
    return { stdin: open("stdin"), stdout: open("stdout"), stderr: open("stderr") };
  } catch (error) {
    for (const socket of opened) socket.destroy();
    throw error;
  }
}

/** Whether a Pi that an earlier daemon started is still there. */
export function hasPi(folder: string): boolean {
  if (!existsSync(folder)) return false;
  try {
    closeSync(openSync(join(folder, "stdin"), O_WRONLY | O_NONBLOCK));
    return true;
  } catch (error) {
    if (hasCode(error, "ENXIO", "ENOENT")) return false;
    throw error;
  }
}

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
    noteChild(child, env[SEAT_MARKER]);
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

/** Reaches a Pi that an earlier daemon started. Only its parent could learn how it exits. */
export function reachPi(pipes: string): PiHandle {
  const { promise: ended, resolve } = Promise.withResolvers<string>();
  const handle: PiHandle = { ...openPipes(pipes), pid: undefined, ended };
  const end = (): void => {
    clearInterval(check);
    resolve("Pi ended.");
  };
  const check = setInterval(() => handle.pid !== undefined && !isAlive(handle.pid) && end(), ALIVE_CHECK_MS).unref();
  handle.stdout.once("close", end);
  // Ends a line that the last daemon may have left half written.
  handle.stdin.write("\n");
  return handle;
}
