import type { ConsumerInfo } from "@nats-io/jetstream";
import { millis, type Msg } from "@nats-io/nats-core";
import { describe, type Warn } from "../base/errors.ts";
import { doubling, pause } from "../base/time.ts";
import type { Wire } from "./dial.ts";
import { decodeFrame, decodeMessage, type Message } from "./envelope.ts";
import {
  ACK_PAYLOADS,
  type AckKind,
  isSameConsumer,
  type Lease,
  leaseOf,
  readHandle,
  reclaim,
  type Source,
} from "./lease.ts";
import { mayBeCluster, type Pull, pull } from "./pull.ts";

export interface ReaderOwner {
  /** How many more messages it takes from a source now. At 0 the broker is the queue. */
  room: (source: Source) => number;
  receive: (message: Message, lease?: Lease, historical?: boolean) => void;
  leases: () => Lease[];
  /** Recently finished leases. Their acks are repeated at each bind, since an outage or a killed broker loses them. */
  finished: () => Lease[];
  /** The leases of mail that was set aside, whose termination is repeated likewise. */
  setAside?: () => Lease[];
  warn: Warn;
}

export interface ReaderPlan {
  source: Source;
  bind: (wire: Wire) => Promise<ConsumerInfo | undefined>;
  /** Asked before a message is handed on. The next pull waits for the answer. */
  admit?: (wire: Wire, message: Message, lease: Lease, wanted: () => boolean) => Promise<boolean>;
}

const BACKSTOP_HISTORY_MS = 5 * 60_000;
const BACKSTOP_LIMIT = 1000;
const CONFIRM_MS = 5000;

/** Pulls one durable consumer while there is room, and keeps the leases of what is held. */
export class DurableReader {
  /** How many messages wait in the broker, as it last reported. */
  backlog = 0;
  readonly #plan: ReaderPlan;
  readonly #owner: ReaderOwner;
  #bound: { wire: Wire; info: ConsumerInfo } | undefined;
  #pull: Pull | undefined;
  #resume: (() => void) | undefined;
  #renewal: NodeJS.Timeout | undefined;

  constructor(plan: ReaderPlan, owner: ReaderOwner) {
    this.#plan = plan;
    this.#owner = owner;
  }

  async bind(wire: Wire): Promise<void> {
    const info = await this.#plan.bind(wire);
    if (!info) return;
    this.#bound = { wire, info };
    this.backlog = info.num_pending;
    for (const lease of this.#owner.finished()) this.settle(lease, "done");
    for (const lease of this.#owner.setAside?.() ?? []) this.settle(lease, "reject");
    this.#renew();
    if (this.#plan.source !== "role") await reclaim(wire, info, this.#held());
  }

  async run(wire: Wire, signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.#interrupt(), { once: true });
    for (let failures = 0; !signal.aborted && this.#bound;) {
      try {
        if (failures > 0) await this.bind(wire);
        if (!signal.aborted) await this.#pullWhenThereIsRoom(this.#bound.wire, this.#bound.info, signal);
        failures = 0;
      } catch (error) {
        if (!signal.aborted && failures === 1)
          this.#owner.warn(`Reading the ${this.#plan.source} queue failed: ${describe(error)}`);
        await pause(doubling(50, failures++, 2000), signal);
      }
    }
  }

  /** The broker reports its backlog only with a delivery, so it has to be asked while we do not pull. */
  async refreshBacklog(): Promise<void> {
    if (!this.#bound || this.#owner.room(this.#plan.source) > 0) return;
    const { wire, info } = this.#bound;
    this.backlog = (await wire.jsm.consumers.info(info.stream_name, info.name)).num_pending;
  }

  roomChanged(): void {
    if (this.#owner.room(this.#plan.source) > 0) this.#resume?.();
    else if (!this.#letsPullExpire) this.#pull?.cancel();
  }

  settle(lease: Lease, kind: AckKind): void {
    if (lease.source !== this.#plan.source || !this.#bound) return;
    const { wire, info } = this.#bound;
    if (isSameConsumer(lease, info) && !wire.nc.isClosed()) wire.nc.publish(lease.handle, ACK_PAYLOADS[kind]);
  }

  /** A consumer handles acknowledgements in order, so an answer to the last proves that all have arrived. */
  async settleAll(acks: [Lease, AckKind][]): Promise<void> {
    if (!this.#bound) return;
    const { wire, info } = this.#bound;
    const ours = acks.filter(([lease]) => lease.source === this.#plan.source && isSameConsumer(lease, info));
    const last = ours.pop();
    for (const each of ours) this.settle(...each);
    if (last) await wire.nc.request(last[0].handle, ACK_PAYLOADS[last[1]], { timeout: CONFIRM_MS });
  }

  release(): void {
    clearTimeout(this.#renewal);
    this.#bound = undefined;
  }

  /** A cancelled pull drops what is between two servers, and a role request would then wait out its whole lease. */
  get #letsPullExpire(): boolean {
    return this.#plan.source === "role" && this.#bound !== undefined && mayBeCluster(this.#bound.wire);
  }

  async #pullWhenThereIsRoom(wire: Wire, info: ConsumerInfo, signal: AbortSignal): Promise<void> {
    const { source, admit } = this.#plan;
    const room = this.#owner.room(source);
    if (room <= 0) return new Promise((resolve) => (this.#resume = resolve));
    const candidates: [Message, Lease][] = [];
    const current = (this.#pull = pull(wire, info, { batch: room, wait: true }, (raw) => {
      const arrival = this.#decode(info, raw);
      if (!arrival) return;
      if (this.#letsPullExpire && this.#owner.room(source) <= 0) this.settle(arrival[1], "giveBack");
      else if (admit) candidates.push(arrival);
      else this.#handOn(...arrival);
    }));
    await current.done;
    for (const [message, lease] of candidates) {
      if (await admit?.(wire, message, lease, () => !signal.aborted && this.#owner.room(source) > 0))
        this.#handOn(message, lease);
    }
  }

  #decode(info: ConsumerInfo, raw: Msg): [Message, Lease] | undefined {
    const lease = leaseOf(this.#plan.source, info, raw);
    this.backlog = readHandle(lease).pending;
    if (
      lease.source === "backstop" &&
      this.backlog >= Number(raw.headers?.get("Cotal-Delivery-Limit") || BACKSTOP_LIMIT) - 1
    )
      this.#owner.warn("The backstop was full, so its oldest copies of channel posts may have been dropped.");
    const message = lease.source === "backstop" ? decodeFrame(raw) : decodeMessage(raw);
    if (typeof message !== "string") return [message, lease];
    this.settle(lease, message === "event-frame" ? "done" : "reject");
    if (message !== "event-frame") this.#owner.warn(`Rejected a message on ${raw.subject}: ${message}`);
    return undefined;
  }

  #handOn(message: Message, lease: Lease): void {
    this.#owner.receive(message, lease, lease.source === "backstop" && Date.now() - message.ts > BACKSTOP_HISTORY_MS);
    this.#scheduleRenewal();
  }

  #held(): Lease[] {
    return this.#owner.leases().filter((lease) => lease.source === this.#plan.source);
  }

  #renew(): void {
    const held = this.#held();
    for (const lease of held) this.settle(lease, "renew");
    if (held.length > 0) this.#scheduleRenewal();
  }

  #scheduleRenewal(): void {
    if (this.#renewal || !this.#bound) return;
    this.#renewal = setTimeout(
      () => {
        this.#renewal = undefined;
        this.#renew();
      },
      millis(this.#bound.info.config.ack_wait ?? 0) / 4,
    ).unref();
  }

  #interrupt(): void {
    this.#pull?.cancel();
    this.#resume?.();
  }
}
