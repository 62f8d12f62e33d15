import { Failure } from "../api/errors.ts";
import type { Settings } from "../api/seat-record.ts";
import type { Warn } from "../base/errors.ts";
import { within } from "../base/time.ts";
import { type MeshHosts, meshKey } from "../mesh/hosts/hosts.ts";
import { leaseKeys, NameLease } from "../mesh/hosts/leases.ts";
import { RoleClaims } from "../tasks/role-claims.ts";
import type { Machine, MachineEvent, Start } from "./machine/types.ts";

interface Leaseholder {
  readonly machine: Machine;
  dispatch: (event: MachineEvent) => void;
}

// After that the seat starts as it would in any outage, and reads no mail until it has its lease.
const PATIENCE_MS = 10_000;

/** A seat's right to run on a shared mesh. On any other mesh it does nothing. */
export class SeatLease {
  readonly claims: RoleClaims;
  readonly #hosts: MeshHosts;
  readonly #seat: Leaseholder;
  readonly #onChange: () => void;
  readonly #warn: Warn;
  #wanted: { id: string; stopWaiting?: () => void } | undefined;
  #nameLease: NameLease | undefined;
  /** It has a Pi from before this daemon, and so has been the holder. */
  #wasRunning = false;

  constructor(hosts: MeshHosts, seat: Leaseholder, onChange: () => void, warn: Warn) {
    this.#hosts = hosts;
    this.#seat = seat;
    this.#onChange = onChange;
    this.#warn = warn;
    this.claims = new RoleClaims(() => this.#nameLease, warn);
  }

  /** Returns once the seat may start, or has been told that it may not. A Pi that already runs is never held up. */
  async take({ settings, takesOver }: Pick<Start, "settings" | "takesOver">, signal: AbortSignal): Promise<void> {
    this.#want(settings);
    this.#wasRunning ||= takesOver === true;
    const nameLease = this.#nameLease;
    if (!nameLease || takesOver) return;
    const isDecided = (): unknown => nameLease.life ?? nameLease.rival;
    if (!isDecided()) await within(PATIENCE_MS, nameLease.until(isDecided, signal));
    // A command waits for this new seat. It is refused only if the name's holder proves to be alive.
    if (this.#seat.machine.record.provisional) {
      await nameLease.until(() => !nameLease.rival || nameLease.rival.isProved, signal);
      if (nameLease.rival)
        throw new Failure(nameLease.rival.code, `${nameLease.rival.message} ${adviceFor(nameLease.rival.code)}`);
    }
    signal.throwIfAborted();
    this.#actOnRival();
    signal.throwIfAborted();
  }

  /** Throws while another process may be the one that reads this seat's mail. */
  async require(): Promise<void> {
    await this.#nameLease?.requireLease();
  }

  async release(state: "released" | "retired"): Promise<void> {
    const [nameLease, id] = [this.#nameLease, this.#wanted?.id];
    this.#wanted?.stopWaiting?.();
    [this.#wanted, this.#nameLease, this.#wasRunning] = [undefined, undefined, false];
    this.claims.forget();
    await nameLease?.end(state, () => this.#wanted?.id === id);
  }

  #want(settings: Settings): void {
    const { mesh } = settings.spec;
    const id = [meshKey(mesh), ...leaseKeys(settings)].join(" ");
    if (this.#wanted?.id === id) return;
    void this.release("released");
    const begin = (): void => {
      const host = this.#hosts.of(mesh, true);
      if (host) this.#nameLease = new NameLease(host, settings, () => this.#changed(), this.#warn);
    };
    begin();
    const mayBeShared = !this.#nameLease && mesh.kind === "local";
    const stopWaiting = mayBeShared ? this.#hosts.listen((key) => key === meshKey(mesh) && begin()) : undefined;
    this.#wanted = { id, stopWaiting };
  }

  #changed(): void {
    const { phase, record } = this.#seat.machine;
    if (!(record.provisional && phase.name === "starting")) this.#actOnRival();
    this.#onChange();
  }

  #actOnRival(): void {
    const { rival, life } = this.#nameLease ?? {};
    const { barredBy, record } = this.#seat.machine;
    if (!rival) return barredBy === undefined ? undefined : this.#seat.dispatch({ type: "barred", by: undefined });
    if (life === undefined && !this.#wasRunning) {
      const by = `${rival.message} It waits until that one stops, or its host stays away.`;
      return by === barredBy ? undefined : this.#seat.dispatch({ type: "barred", by });
    }
    const fix = { lead: "To have it wait for its turn here:", command: "restart", seat: record.settings.spec.name };
    const reason = `Its lease was taken while this host was away. ${rival.message}`;
    this.#seat.dispatch({ type: "halt", goal: "stop", when: "now", by: "seat", code: rival.code, reason, fix });
  }
}

function adviceFor(code: string): string {
  return code === "name_in_use" ? "Choose another --name, or stop that seat." : "Stop it there first.";
}
