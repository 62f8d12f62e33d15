import { Failure } from "../api/errors.ts";
import type { Settings } from "../api/seat-record.ts";
import type { Warn } from "../base/errors.ts";
import { within } from "../base/time.ts";
import { leaseKeys } from "../hosts/leases.ts";
import { RoleClaims } from "../hosts/role-claims.ts";
import { meshKey, type Sites } from "../hosts/sites.ts";
import { Tenure } from "../hosts/tenure.ts";
import type { Machine, MachineEvent, Start } from "./machine-types.ts";

interface Leaseholder {
  readonly machine: Machine;
  dispatch: (event: MachineEvent) => void;
}

// After that the seat starts as it would in any outage, and reads no mail until it has its lease.
const PATIENCE_MS = 10_000;

/** A seat's right to run on a shared mesh. On any other mesh it does nothing. */
export class SeatLease {
  readonly claims: RoleClaims;
  readonly #sites: Sites;
  readonly #seat: Leaseholder;
  readonly #onChange: () => void;
  readonly #warn: Warn;
  #wanted: { id: string; stopWaiting?: () => void } | undefined;
  #tenure: Tenure | undefined;
  /** It has a Pi from before this supervisor, and so has been the holder. */
  #wasRunning = false;

  constructor(sites: Sites, seat: Leaseholder, onChange: () => void, warn: Warn) {
    this.#sites = sites;
    this.#seat = seat;
    this.#onChange = onChange;
    this.#warn = warn;
    this.claims = new RoleClaims(() => this.#tenure, warn);
  }

  /** Returns once the seat may start, or has been told that it may not. A Pi that already runs is never held up. */
  async take({ settings, takesOver }: Pick<Start, "settings" | "takesOver">, signal: AbortSignal): Promise<void> {
    this.#want(settings);
    this.#wasRunning ||= takesOver === true;
    const tenure = this.#tenure;
    if (!tenure || takesOver) return;
    const hasWord = (): unknown => tenure.life ?? tenure.rival;
    if (!hasWord()) await within(PATIENCE_MS, tenure.until(hasWord, signal));
    // Somebody waits for a new seat, and is refused only for a holder that is still there.
    if (this.#seat.machine.record.provisional) {
      await tenure.until(() => !tenure.rival || tenure.rival.isProved, signal);
      if (tenure.rival) throw new Failure(tenure.rival.code, `${tenure.rival.message} ${adviceFor(tenure.rival.code)}`);
    }
    signal.throwIfAborted();
    this.#judge();
    signal.throwIfAborted();
  }

  /** Throws while another process may be the one that reads this seat's mail. */
  async require(): Promise<void> {
    await this.#tenure?.requireLease();
  }

  async release(state: "released" | "retired"): Promise<void> {
    const [tenure, id] = [this.#tenure, this.#wanted?.id];
    this.#wanted?.stopWaiting?.();
    [this.#wanted, this.#tenure, this.#wasRunning] = [undefined, undefined, false];
    this.claims.forget();
    await tenure?.end(state, () => this.#wanted?.id === id);
  }

  #want(settings: Settings): void {
    const { mesh } = settings.spec;
    const id = [meshKey(mesh), ...leaseKeys(settings)].join(" ");
    if (this.#wanted?.id === id) return;
    void this.release("released");
    const begin = (): void => {
      const site = this.#sites.of(mesh, true);
      if (site) this.#tenure = new Tenure(site, settings, () => this.#changed(), this.#warn);
    };
    begin();
    const mayBeShared = !this.#tenure && mesh.kind === "local";
    const stopWaiting = mayBeShared ? this.#sites.listen((key) => key === meshKey(mesh) && begin()) : undefined;
    this.#wanted = { id, stopWaiting };
  }

  #changed(): void {
    const { phase, record } = this.#seat.machine;
    if (!(record.provisional && phase.name === "starting")) this.#judge();
    this.#onChange();
  }

  #judge(): void {
    const { rival, life } = this.#tenure ?? {};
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
