import { randomUUID } from "node:crypto";
import { NoRespondersError } from "@nats-io/nats-core";
import * as v from "valibot";
import { isConcrete } from "../api/grammar.ts";
import { principalOf } from "../api/identity.ts";
import { describe } from "../base/errors.ts";
import { doubling, pause } from "../base/time.ts";
import type { Wire } from "./dial.ts";
import type { Message } from "./envelope.ts";
import { ACK_PAYLOADS, type Lease, readHandle } from "./lease.ts";
import { type Author, senderOf } from "./publish.ts";
import { type Registry, settingsOf } from "./registry.ts";
import { streamName } from "./subjects.ts";

const Reply = v.object({
  ok: v.boolean(),
  code: v.optional(v.string()),
  error: v.optional(v.string()),
  data: v.optional(v.unknown()),
});
const Joined = v.object({ durable: v.boolean(), reason: v.optional(v.string()) });
const Memberships = v.object({ memberships: v.array(v.object({ channel: v.string(), generation: v.number() })) });

class DaemonAbsent extends Error {}

async function joinDurably(wire: Wire, author: Author, channel: string): Promise<void> {
  const { durable, reason } = v.parse(Joined, await control(wire, author, "durableJoin", { channel }, 30_000));
  if (!durable) throw new Error(reason ?? "the delivery daemon declined");
}

async function leaveDurably(wire: Wire, author: Author, channel: string): Promise<void> {
  const { lifecycleUid } = author.identity;
  const { memberships } = v.parse(
    Memberships,
    await control(wire, author, "listMemberships", { lifecycleUid, channel }),
  );
  for (const { generation } of memberships.filter((membership) => membership.channel === channel)) {
    await control(wire, author, "durableLeave", { channel, generation, lifecycleUid });
  }
}

/** Whether a role request must be granted by Cotal's delivery daemon first. An older Cotal's creds have no subject to ask on. */
export function usesTakes({ authenticated, mayPublish, space }: Wire, author: Author): boolean {
  return authenticated && mayPublish(`${space.prefix}.${takeRail(author)}`);
}

/** Asks for permission to show a role request. It answers `granted`, or the daemon's code for why not. */
async function requestTake(
  wire: Wire,
  author: Author,
  claim: { seq: number; id: string; count: number; epoch: string },
): Promise<string> {
  const { id, name } = senderOf(author);
  const { ok, code } = await ask(wire, takeRail(author), { from: { id, name }, ...claim }, 5000);
  return ok ? "granted" : (code ?? "busy");
}

function takeRail({ role, identity }: Author): string {
  return `take.${role}.${principalOf(identity)}`;
}

async function control(wire: Wire, author: Author, op: string, args: object, timeout = 5000): Promise<unknown> {
  const reply = await ask(
    wire,
    `ctl.delivery.${principalOf(author.identity)}`,
    { op, args, from: senderOf(author) },
    timeout,
  );
  if (!reply.ok) throw new Error(reply.error ?? `the delivery daemon refused ${op}`);
  return reply.data;
}

async function ask(
  { nc, space }: Wire,
  rail: string,
  body: object,
  timeout: number,
): Promise<v.InferOutput<typeof Reply>> {
  const subject = `${space.prefix}.${rail}`;
  try {
    // The daemon answers only under the request's own subject, never to an inbox.
    const reply = await nc.request(subject, JSON.stringify(body), {
      timeout,
      noMux: true,
      reply: `${subject}.reply.${randomUUID()}`,
    });
    return v.parse(Reply, reply.json());
  } catch (cause) {
    if (cause instanceof Error && cause.cause instanceof NoRespondersError)
      throw new DaemonAbsent("Cotal's delivery daemon is not running", { cause });
    throw new Error(`Cotal's delivery daemon did not answer (${describe(cause)})`, { cause });
  }
}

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

const RETRY_MS = 10_000;
const CHECK_MS = 250;
const FINAL_REFUSALS = ["cancelled", "taken", "gone", "mismatch"];

/** On an authenticated mesh the delivery daemon decides who gets a role request, so that its sender can cancel it. */
export class RoleTakes {
  /** Why a request is being held unseen. */
  problem: string | undefined;
  readonly #author: Author;
  #epoch = "";

  constructor(author: Author) {
    this.#author = author;
  }

  async readEpoch({ jsm, space }: Wire): Promise<boolean> {
    const before = this.#epoch;
    this.#epoch = (await jsm.streams.info(streamName(space, "TASK"))).created;
    return this.#epoch !== before;
  }

  async admit(wire: Wire, { id }: Message, lease: Lease, wanted: () => boolean): Promise<boolean> {
    const { seq, count } = readHandle(lease);
    for (let nextTry = 0; wanted(); await pause(CHECK_MS)) {
      wire.nc.publish(lease.handle, ACK_PAYLOADS.renew);
      if (Date.now() < nextTry) continue;
      const answer = await requestTake(wire, this.#author, { seq, id, count, epoch: this.#epoch }).catch(describe);
      const decided = answer === "granted" || FINAL_REFUSALS.includes(answer);
      this.problem = decided ? undefined : `A role request is held unseen: ${answer}.`;
      if (answer === "mismatch" && (await this.readEpoch(wire))) break;
      if (decided) return answer === "granted";
      nextTry = Date.now() + RETRY_MS;
    }
    this.problem = undefined;
    if (!wire.nc.isClosed()) wire.nc.publish(lease.handle, ACK_PAYLOADS.giveBack);
    return false;
  }
}
