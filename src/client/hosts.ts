import { type DaemonApi, type HostApi, PROTOCOL } from "../api/calls.ts";
import { Failure } from "../api/errors.ts";
import type { MeshAddress, MeshChoice } from "../api/mesh-address.ts";
import { daemonSocket, Disconnected, foregroundSockets } from "../daemon/protocol.ts";
import type { Caller } from "../local/caller.ts";
import { connectTo, ensureDaemon, type Host, requireSameProtocol } from "./dial-host.ts";

// A call that itself kills the daemon must not do so for ever.
const MAX_TRIES = 10;

/** Reading records is a slow thing to load, which `status` does not need while the daemon runs. */
export function storedSeats(): Promise<typeof import("../local/stored-seats.ts")> {
  return import("../local/stored-seats.ts");
}

interface Running {
  daemon?: Host<DaemonApi>;
  foreground: Host[];
}

/** For a call that may be made twice, and should go on through a reload or the death of a daemon. */
export async function throughRestarts<T>(call: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await call();
    } catch (error) {
      if (!(error instanceof Disconnected) || tries === MAX_TRIES) throw error;
    }
  }
}

/** One command's connections to the processes that run a home's seats. */
export class Hosts {
  readonly #caller: Caller;
  #closed = false;
  #daemon: Host<DaemonApi> | undefined;
  #starting: Promise<unknown> | undefined;
  readonly #foreground = new Map<string, Host>();

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  /** Starts it if need be. */
  async daemon(): Promise<DaemonApi> {
    const isGone = !this.#daemon || this.#daemon.socket.destroyed;
    if (isGone && !this.#closed)
      await (this.#starting ??= ensureDaemon(this.#caller.home, this.#caller.env.PATH)
        .then((daemon) => (this.#daemon = daemon))
        .finally(() => (this.#starting = undefined)));
    // A connection that is redialling can outlast its command.
    if (this.#closed || !this.#daemon) throw new Failure("interrupted", "This command has finished with the daemon.");
    return requireSameProtocol(this.#daemon).api;
  }

  /** Starts the daemon if a seat needs it and nothing runs that seat, as after a reboot. */
  async revive(): Promise<void> {
    if (await this.#runningDaemon()) return;
    const { needsDaemon } = await storedSeats();
    if (needsDaemon(this.#caller.home, (await this.#foregroundHosts()).length)) await this.daemon();
  }

  /** The processes that run now. Nothing is started. */
  async running(): Promise<Running> {
    const { daemon, foreground } = await this.ofAnyVersion();
    return { daemon: daemon && requireSameProtocol(daemon), foreground: foreground.map(requireSameProtocol) };
  }

  async ofAnyVersion(): Promise<Running> {
    return { daemon: await this.#runningDaemon(), foreground: await this.#foregroundHosts() };
  }

  /** Gives a function that finds, for each seat, the process that runs it or would. */
  async owners(): Promise<(id: string) => Promise<HostApi>> {
    const owners = new Map<string, HostApi>();
    for (const { api } of (await this.#foregroundHosts()).map(requireSameProtocol))
      for (const { id } of (await api.status({})).seats) owners.set(id, api);
    return async (id) => owners.get(id) ?? this.daemon();
  }

  async ownerOf(id: string): Promise<HostApi> {
    return (await this.owners())(id);
  }

  async address(mesh: MeshChoice): Promise<MeshAddress> {
    return mesh.kind === "remote" ? mesh.address : (await this.localMesh(mesh.space)).address;
  }

  async localMesh(space: string, keepMs?: number): ReturnType<DaemonApi["localMesh"]> {
    return (await this.daemon()).localMesh({ space, path: this.#caller.env.PATH ?? "", keepMs });
  }

  /** If this command was all that the daemon was there for, it is gone by the time this returns. */
  async close(): Promise<void> {
    this.#closed = true;
    // A command that is interrupted must not leave behind the daemon that it was starting.
    await Promise.allSettled([this.#starting]);
    const daemon = this.#daemon;
    try {
      if (daemon?.protocol === PROTOCOL && !daemon.socket.destroyed && (await daemon.api.release()))
        await daemon.closed;
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
    } finally {
      for (const host of [daemon, ...this.#foreground.values()]) host?.socket.destroy();
    }
  }

  async #runningDaemon(): Promise<Host<DaemonApi> | undefined> {
    if (!this.#daemon || this.#daemon.socket.destroyed)
      this.#daemon = await connectTo<DaemonApi>(daemonSocket(this.#caller.home));
    return this.#daemon;
  }

  async #foregroundHosts(): Promise<Host[]> {
    for (const [path, { socket }] of this.#foreground) if (socket.destroyed) this.#foreground.delete(path);
    for (const path of foregroundSockets(this.#caller.home)) {
      const host = this.#foreground.get(path) ?? (await connectTo(path));
      if (host) this.#foreground.set(path, host);
    }
    return [...this.#foreground.values()];
  }
}
