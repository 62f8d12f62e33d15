import { describe } from "../base/errors.ts";
import { isConcrete } from "../api/grammar.ts";
import { doubling, pause } from "../base/time.ts";
import { DaemonAbsent, joinDurably, leaveDurably } from "./delivery-daemon.ts";
import type { Wire } from "./dial.ts";
import type { Author } from "./publish.ts";
import { type Registry, settingsOf } from "./registry.ts";

interface Membership {
  /** It stays so across connections, since the daemon keeps a membership until it is left. */
  confirmed: boolean;
  problem?: string;
}

/** Memberships with Cotal's delivery daemon, which keeps copies of a durable channel's posts for absent members. */
export class Backstop {
  readonly #author: Author;
  readonly #memberships = new Map<string, Membership>();

  constructor(author: Author) {
    this.#author = author;
  }

  get problem(): string | undefined {
    const [channel, membership] = [...this.#memberships].find(([, { problem }]) => problem) ?? [];
    return membership && `#${channel} is live only: ${membership.problem}.`;
  }

  describe(channel: string): string {
    const membership = this.#memberships.get(channel);
    if (!membership) return "live";
    return membership.confirmed && !membership.problem
      ? "durable"
      : `live only, backstop unavailable: ${membership.problem ?? "not confirmed yet"}`;
  }

  /** Resolves after the first try, and keeps trying while the channel is joined. */
  async join(wire: Wire, registry: Registry, channel: string, signal: AbortSignal): Promise<void> {
    const isFamily = channel.endsWith(".>") && isConcrete(channel.slice(0, -2));
    const durable = isFamily || (isConcrete(channel) && settingsOf(registry, channel).deliveryClass === "durable");
    if (!wire.authenticated || !durable) return;
    const membership: Membership = { confirmed: this.#memberships.get(channel)?.confirmed ?? false };
    this.#memberships.set(channel, membership);
    const attempt = async (failures: number): Promise<void> => {
      if (signal.aborted || this.#memberships.get(channel) !== membership) return;
      try {
        await joinDurably(wire, this.#author, channel);
        Object.assign(membership, { confirmed: true, problem: undefined });
      } catch (error) {
        membership.problem = describe(error);
        void pause(doubling(1000, failures, 30_000), signal).then(() => attempt(failures + 1));
      }
    };
    await attempt(0);
  }

  async leave(wire: Wire, channel: string): Promise<void> {
    const membership = this.#memberships.get(channel);
    if (!membership) return;
    try {
      await leaveDurably(wire, this.#author, channel);
    } catch (error) {
      if (membership.confirmed || !(error instanceof DaemonAbsent)) throw error;
    }
    this.#memberships.delete(channel);
  }
}
