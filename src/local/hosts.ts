import type { MeshAddress, MeshChoice } from "../api/mesh-address.ts";
import type { Home } from "../config/home.ts";
import type { Remote } from "../base/call-channel.ts";
import { pause } from "../base/time.ts";
import { isActive } from "../seat/record.ts";
import { type SeatStatus, statusOf } from "../seat/status.ts";
import { readSeat, readSeats, requireSeat, seatIds } from "../seat/store.ts";
import { connectTo, ensureDaemon, type Host, requireSameProtocol } from "./dial-host.ts";
import {
  type DaemonApi,
  daemonSocket,
  Disconnected,
  foregroundSockets,
  type HostApi,
  PROTOCOL,
} from "../daemon/protocol.ts";

export interface HomeStatus {
  supervisor: { pid: number } | null;
  seats: SeatStatus[];
  /** Records that could not be read. */
  problems: string[];
}

const COMMIT_POLL_MS = 25;

/** A home's seats as a command sees them, whichever process runs each. */
export class Hosts {
  readonly home: Home;
  #closed = false;
  #daemon: Host<DaemonApi> | undefined;
  readonly #foreground = new Map<string, Host>();

  constructor(home: Home) {
    this.home = home;
  }

  async daemon(): Promise<Remote<DaemonApi>> {
    if (this.#closed) throw new Error("This command has finished with the daemon.");
    if (!this.#daemon || this.#daemon.socket.destroyed) {
      const daemon = await ensureDaemon(this.home);
      // A connection that is redialling can outlast its command.
      if (this.#closed) daemon.socket.destroy();
      this.#daemon = daemon;
    }
    return requireSameProtocol(this.#daemon).api;
  }

  /** Starts the daemon if a seat should be running and nothing runs it, as after a reboot. */
  async revive(): Promise<void> {
    if (await this.#runningDaemon()) return;
    const active = readSeats(this.home, seatIds(this.home), console.error).filter(isActive);
    const hosts = await this.#foregroundHosts();
    if (active.some(({ foreground }) => !foreground) || active.length > hosts.length) await this.daemon();
  }

  async hostOf(id: string): Promise<Remote<HostApi>> {
    for (const host of readSeat(this.home, id)?.foreground ? await this.#foregroundHosts() : []) {
      if ((await requireSameProtocol(host).api.status({})).seats.some((seat) => seat.id === id)) return host.api;
    }
    return this.daemon();
  }

  async seat(name: string): Promise<SeatStatus> {
    return (await this.status(name)).seats[0] ?? statusOf(this.home, requireSeat(this.home, name));
  }

  async status(name?: string): Promise<HomeStatus> {
    const only = name === undefined ? undefined : requireSeat(this.home, name);
    await this.revive();
    const hosts = await this.#hosts();
    const daemon = this.#daemon;
    const asked =
      only && !only.foreground && daemon
        ? [daemon.api.status({ id: only.id })]
        : hosts.map(({ api }) => api.status({}));
    let replies: Awaited<(typeof asked)[number]>[];
    try {
      replies = await Promise.all(asked);
    } catch (error) {
      if (error instanceof Disconnected) return this.status(name);
      throw error;
    }
    const problems = replies.flatMap((reply) => reply.problems);
    const stored = daemon
      ? []
      : readSeats(this.home, seatIds(this.home), (problem) => problems.push(problem)).map((record) =>
          statusOf(this.home, record),
        );
    const seats = [
      ...new Map([...stored, ...replies.flatMap((reply) => reply.seats)].map((seat) => [seat.id, seat])).values(),
    ];
    const { compare } = new Intl.Collator("en", { numeric: true });
    const pid = hosts[0]?.pid;
    return {
      supervisor: pid ? { pid } : null,
      seats: seats
        .filter(({ id }) => !only || id === only.id)
        .sort((a, b) => compare(a.name, b.name) || compare(a.id, b.id)),
      problems,
    };
  }

  /** Waits until a seat has committed the message, through any restart of its supervisor. Empty if `signal` ends the wait. */
  async committers(messageId: string, signal: AbortSignal): Promise<string[]> {
    for (; !signal.aborted; await pause(COMMIT_POLL_MS, signal)) {
      try {
        await this.revive();
        const names = (await Promise.all((await this.#hosts()).map(({ api }) => api.committers(messageId)))).flat();
        if (names.length > 0) return names;
      } catch (error) {
        if (!(error instanceof Disconnected)) throw error;
      }
    }
    return [];
  }

  async address(mesh: MeshChoice): Promise<MeshAddress> {
    return mesh.kind === "remote" ? mesh.address : (await this.localMesh(mesh.space)).address;
  }

  async localMesh(space: string, keepMs?: number): ReturnType<DaemonApi["localMesh"]> {
    return (await this.daemon()).localMesh({ space, path: process.env.PATH ?? "", keepMs });
  }

  /** Works across versions. Returns the names of the seats that it stopped. */
  async down(): Promise<string[]> {
    const stop = async ({ api, closed }: Host): Promise<string[]> => {
      const names = await api.down();
      await closed;
      return names;
    };
    await this.revive();
    const names = (await Promise.all((await this.#foregroundHosts()).map(stop))).flat();
    const daemon = await this.#runningDaemon();
    return daemon ? [...names, ...(await stop(daemon))] : names;
  }

  /** If this command was all that the daemon was there for, it is gone by the time this returns. */
  async close(): Promise<void> {
    const daemon = this.#daemon;
    this.#closed = true;
    try {
      if (daemon?.protocol === PROTOCOL && !daemon.socket.destroyed && (await daemon.api.release()))
        await daemon.closed;
    } catch (error) {
      if (!(error instanceof Disconnected)) throw error;
    } finally {
      for (const host of [daemon, ...this.#foreground.values()]) host?.socket.destroy();
    }
  }

  async #hosts(): Promise<Host[]> {
    const daemon = await this.#runningDaemon();
    return [...(daemon ? [daemon] : []), ...(await this.#foregroundHosts())].map(requireSameProtocol);
  }

  async #runningDaemon(): Promise<Host<DaemonApi> | undefined> {
    if (!this.#daemon || this.#daemon.socket.destroyed)
      this.#daemon = await connectTo<DaemonApi>(daemonSocket(this.home));
    return this.#daemon;
  }

  async #foregroundHosts(): Promise<Host[]> {
    for (const [path, { socket }] of this.#foreground) if (socket.destroyed) this.#foreground.delete(path);
    for (const path of foregroundSockets(this.home)) {
      const host = this.#foreground.get(path) ?? (await connectTo(path));
      if (host) this.#foreground.set(path, host);
    }
    return [...this.#foreground.values()];
  }
}
