import { Failure } from "../api/errors.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { describe } from "../base/errors.ts";
import { despitePauses, doubling, pause, within } from "../base/time.ts";
import { dial, type DialOptions, type Wire } from "./dial.ts";

type Listener = (wire: Wire | undefined) => void;

const REDIAL_FIRST_MS = 25;
const REDIAL_MAX_MS = 2000;
const STABLE_MS = 1000;

/**
 * Keeps a wire open. Each redial makes a new `Wire`, so its users boot afresh: a restarted broker has lost its
 * presence bucket and recent acks, which a reconnect inside the NATS client would hide.
 */
export class Connection {
  wire: Wire | undefined;
  /** Why the last dial failed. Listeners hear of each failure as a missing wire. */
  problem: Error | undefined;
  readonly #listeners = new Set<Listener>();
  readonly #closed = new AbortController();

  constructor(address: () => MeshAddress | Promise<MeshAddress>, client: DialOptions) {
    void this.#keepDialling(address, client);
  }

  watch(listener: Listener): () => void {
    this.#listeners.add(listener);
    if (this.wire) listener(this.wire);
    return () => this.#listeners.delete(listener);
  }

  /** The current wire or the next one. With no `patienceMs`, one failed dial is enough to give up. */
  async ready(patienceMs?: number): Promise<Wire> {
    const { promise, resolve } = Promise.withResolvers<Wire | undefined>();
    const unwatch = this.watch((wire) => (wire || patienceMs === undefined) && resolve(wire));
    const wire = await (patienceMs === undefined ? promise : within(patienceMs, promise));
    unwatch();
    if (!wire) throw this.problem ?? new Failure("mesh_unreachable", "The mesh is not connected. Try again later.");
    return wire;
  }

  async close(): Promise<void> {
    this.#closed.abort();
    await this.wire?.nc.close();
  }

  async #keepDialling(address: () => MeshAddress | Promise<MeshAddress>, client: DialOptions): Promise<void> {
    const { signal } = this.#closed;
    let clusterNodes: string[] = [];
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        const wire = await despitePauses(async () => dial(await address(), client, clusterNodes));
        if (signal.aborted) return await wire.nc.close();
        const since = Date.now();
        this.problem = undefined;
        this.#announce(wire);
        const cause = await wire.nc.closed();
        clusterNodes = wire.nc.getServers().map((server) => `nats://${server.listen}`);
        this.problem = new Failure(
          "mesh_unreachable",
          `The connection to the broker was lost${cause ? `: ${describe(cause)}` : ""}.`,
        );
        if (Date.now() - since > STABLE_MS) failures = 0;
      } catch (error) {
        this.problem = error instanceof Error ? error : new Error(describe(error));
      }
      this.#announce(undefined);
      await pause(doubling(REDIAL_FIRST_MS, failures, REDIAL_MAX_MS), signal);
    }
  }

  #announce(wire: Wire | undefined): void {
    this.wire = wire;
    for (const listener of this.#listeners) listener(wire);
  }
}
