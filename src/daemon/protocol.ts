import { readFileSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import { type Readable, Transform } from "node:stream";
import split from "split2";
import * as v from "valibot";
import { Build } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { openChannel, type Remote } from "../base/call-channel.ts";
import { builtFile } from "../base/package-files.ts";
import type { Home } from "../config/home.ts";

/** A stream's lines. split2 searches a whole unfinished line again for each chunk, so chunks wait here for a line's end. */
export function linesOf(source: Readable): Readable {
  const waiting: Buffer[] = [];
  const release = (): Buffer => Buffer.concat(waiting.splice(0));
  const gather = new Transform({
    transform: (chunk: Buffer, _, done) => {
      waiting.push(chunk);
      done(null, chunk.includes("\n") ? release() : undefined);
    },
    flush: (done) => done(null, release()),
  });
  return source.pipe(gather).pipe(split("\n"));
}

/** The other end went away, as opposed to having refused. */
export class Disconnected extends Failure {
  constructor(cause?: Error) {
    super("daemon_lost", `The daemon went away before it answered. Check ${commandLine("status")}, and try again.`, {
      cause,
    });
  }
}

export function daemonSocket(home: Home): string {
  return join(home.sockets, "daemon.sock");
}

export function speakOver<Api extends object>(socket: Socket, local: object): Remote<Api> {
  let cause: Error | undefined;
  // The channel's own way to close would fail a later call with an error that does not say why.
  const failCalls = (): void => void remote.$rejectPendingCalls(({ reject }) => reject(new Disconnected(cause)));
  const { remote, receive } = openChannel<Api>(local, (line) => {
    if (socket.writable) socket.write(`${line}\n`);
    else if (socket.closed) failCalls();
  });
  socket.on("error", (error) => (cause = error));
  socket.on("close", failCalls);
  linesOf(socket).on("data", (line: string) => void receive(line).catch((error: Error) => socket.destroy(error)));
  return remote;
}

/** The build that is installed now, which a running process may no longer be. */
export function installedBuild(): Build {
  return v.parse(Build, JSON.parse(readFileSync(builtFile("build.json"), "utf8")));
}
