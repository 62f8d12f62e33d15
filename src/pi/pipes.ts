import { closeSync, constants, existsSync, mkdirSync, openSync, rmSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import type { Readable, Writable } from "node:stream";
import { execaSync } from "execa";
import { hasCode } from "../base/errors.ts";
import { PRIVATE_FOLDER } from "../base/files.ts";

/** A supervisor's ends of Pi's pipes. */
export interface Stdio {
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

/** Pi holds each pipe for reading and writing both, so that it sees no end of file when its supervisor dies. */
export function withPiEnds<T>(folder: string, start: (stdio: number[]) => T): T {
  const ends: number[] = [];
  try {
    for (const name of NAMES) ends.push(openSync(join(folder, name), O_RDWR));
    return start(ends);
  } finally {
    for (const end of ends) closeSync(end);
  }
}

/** Throws ENXIO if no Pi holds them. */
export function openPipes(folder: string): Stdio {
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

/** Whether a Pi that an earlier supervisor started is still there. */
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
