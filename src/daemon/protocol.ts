import type { Socket } from "node:net";
import { join } from "node:path";
import split from "split2";
import type { MeshAddress } from "../api/mesh-address.ts";
import type { SpawnRequest, Team } from "../api/seat-spec.ts";
import { listFolder } from "../base/files.ts";
import type { Home } from "../config/home.ts";
import { openChannel, type Remote } from "../base/call-channel.ts";
import type { Dialog } from "../pi/dialog.ts";
import type { Answer, RestartOptions } from "../seat/commands.ts";
import type { SeatStatus } from "../seat/status.ts";
import type { SeatOutcome } from "../supervisor/team-sync.ts";

/** Raise it whenever a call changes. `hello` and `down` never change, so any CLI can stop any daemon. */
export const PROTOCOL = 1;

/** What the daemon and a foreground seat both serve. An `id` is a seat's. */
export interface HostApi {
  hello: () => { protocol: number; pid: number };
  /** Stops its seats and exits. Returns their names. */
  down: () => Promise<string[]>;
  status: (only: { id?: string }) => Promise<{ seats: SeatStatus[]; problems: string[] }>;
  retire: (id: string, options: { drain: boolean; purge: boolean }) => Promise<SeatStatus>;
  restart: (id: string, options: RestartOptions) => Promise<SeatStatus>;
  prompt: (id: string, text: string) => Promise<void>;
  abort: (id: string) => Promise<void>;
  answer: (id: string, answer: Answer) => Promise<Dialog>;
  /** The seats that have committed a message. */
  committers: (messageId: string) => string[];
}

export interface DaemonApi extends HostApi {
  spawn: (request: SpawnRequest) => Promise<SeatStatus>;
  up: (team: Team) => Promise<SeatOutcome[]>;
  resume: () => Promise<SeatOutcome[]>;
  /** Starts the local broker if need be, finding it on the caller's PATH. `keepMs` keeps it up for a peer yet to join. */
  localMesh: (request: {
    space: string;
    path: string;
    keepMs?: number;
  }) => Promise<{ address: MeshAddress; version: string }>;
  /** The caller is done. Returns whether the daemon, having nothing left to do, now exits. */
  release: () => Promise<boolean>;
}

/** The other end went away, as opposed to having refused. */
export class Disconnected extends Error {}

export function daemonSocket(home: Home): string {
  return join(home.sockets, "daemon.sock");
}

export function foregroundSocket(home: Home, pid: number): string {
  return join(home.sockets, `foreground-${pid}.sock`);
}

export function foregroundSockets(home: Home): string[] {
  return listFolder(home.sockets).flatMap((name) => (name.startsWith("foreground-") ? join(home.sockets, name) : []));
}

export function speakOver<Api extends object>(socket: Socket, local: object): Remote<Api> {
  const { remote, receive } = openChannel<Api>(local, (line) => socket.writable && socket.write(`${line}\n`));
  let cause: Error | undefined;
  socket.on("error", (error) => (cause = error));
  socket.on("close", () =>
    remote.$close(
      new Disconnected("The supervisor went away before it answered. Check cotal-pi status, and try again.", { cause }),
    ),
  );
  socket
    .pipe(split("\n"))
    .on("data", (line: string) => void receive(line).catch((error: Error) => socket.destroy(error)));
  return remote;
}
