import type { Socket } from "node:net";
import { join } from "node:path";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { openChannel, type Remote } from "../base/call-channel.ts";
import { linesOf } from "../base/lines.ts";
import type { Home } from "../config/home.ts";

/** The other end went away, as opposed to having refused. */
export class Disconnected extends Failure {
  constructor(cause?: Error) {
    super(
      "daemon_lost",
      `The supervisor went away before it answered. Check ${commandLine("status")}, and try again.`,
      { cause },
    );
  }
}

export function daemonSocket(home: Home): string {
  return join(home.sockets, "daemon.sock");
}

export function speakOver<Api extends object>(socket: Socket, local: object): Remote<Api> {
  const { remote, receive } = openChannel<Api>(local, (line) => socket.writable && socket.write(`${line}\n`));
  let cause: Error | undefined;
  socket.on("error", (error) => (cause = error));
  socket.on("close", () => remote.$close(new Disconnected(cause)));
  linesOf(socket).on("data", (line: string) => void receive(line).catch((error: Error) => socket.destroy(error)));
  return remote;
}
