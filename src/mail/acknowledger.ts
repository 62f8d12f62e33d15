import { describe, type Warn } from "../base/errors.ts";
import { pause } from "../base/time.ts";
import type { AckKind, Lease } from "../mesh/lease.ts";

export interface AcknowledgerOwner {
  /** Resolves once everything recorded would survive a power cut. */
  sync: () => Promise<void>;
  /** Resolves once the broker has received the acknowledgements. */
  settle: (acks: [Lease, AckKind][]) => Promise<void>;
  roomChanged: () => void;
  warn: Warn;
}

const SYNC_RETRY_MS = 500;

/** Tells the broker what became of a message, and never before that is on the disk. */
export class Acknowledger {
  readonly #owner: AcknowledgerOwner;
  readonly #unsaved: [Lease, AckKind][] = [];
  #unconfirmed = 0;
  #saving: Promise<void> | undefined;
  #closed = false;

  constructor(owner: AcknowledgerOwner) {
    this.#owner = owner;
  }

  /** Leases that must not be acknowledged yet. */
  get unsaved(): Lease[] {
    return this.#unsaved.map(([lease]) => lease);
  }

  /** The broker has one queue for acks and another for pulls, so a message takes up room until its ack is confirmed. */
  get pending(): number {
    return this.#unsaved.length + this.#unconfirmed;
  }

  add(leases: readonly Lease[], kind: AckKind): void {
    for (const lease of leases) this.#unsaved.push([lease, kind]);
    if (this.#unsaved.length > 0) this.#saving ??= this.#saveAndSettle();
  }

  /** Waits for what can still be saved. The broker delivers the rest again. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#saving;
  }

  async #saveAndSettle(): Promise<void> {
    for (let warned = false; this.#unsaved.length > 0;) {
      const saving = this.#unsaved.length;
      try {
        await this.#owner.sync();
        void this.#settle(this.#unsaved.splice(0, saving));
      } catch (error) {
        if (!warned) this.#owner.warn(describe(error));
        warned = true;
        if (this.#closed) break;
        await pause(SYNC_RETRY_MS);
      }
    }
    this.#saving = undefined;
  }

  async #settle(acks: [Lease, AckKind][]): Promise<void> {
    this.#unconfirmed += acks.length;
    // Acknowledgements that an outage has lost are repeated at the next bind. The outage itself is reported elsewhere.
    await Promise.allSettled([this.#owner.settle(acks)]);
    this.#unconfirmed -= acks.length;
    this.#owner.roomChanged();
  }
}
