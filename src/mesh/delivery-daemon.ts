import { randomUUID } from "node:crypto";
import { NoRespondersError } from "@nats-io/nats-core";
import * as v from "valibot";
import { describe } from "../base/errors.ts";
import { principalOf } from "../api/identity.ts";
import type { Wire } from "./dial.ts";
import { type Author, senderOf } from "./publish.ts";

const Reply = v.object({
  ok: v.boolean(),
  code: v.optional(v.string()),
  error: v.optional(v.string()),
  data: v.optional(v.unknown()),
});
const Joined = v.object({ durable: v.boolean(), reason: v.optional(v.string()) });
const Memberships = v.object({ memberships: v.array(v.object({ channel: v.string(), generation: v.number() })) });

export class DaemonAbsent extends Error {}

export async function joinDurably(wire: Wire, author: Author, channel: string): Promise<void> {
  const { durable, reason } = v.parse(Joined, await control(wire, author, "durableJoin", { channel }, 30_000));
  if (!durable) throw new Error(reason ?? "the delivery daemon declined");
}

export async function leaveDurably(wire: Wire, author: Author, channel: string): Promise<void> {
  const { lifecycleUid } = author.identity;
  const { memberships } = v.parse(
    Memberships,
    await control(wire, author, "listMemberships", { lifecycleUid, channel }),
  );
  for (const { generation } of memberships.filter((membership) => membership.channel === channel)) {
    await control(wire, author, "durableLeave", { channel, generation, lifecycleUid });
  }
}

/** A Cotal from before takes grants no subject to ask on, and nobody would answer there. */
export function usesTakes({ authenticated, mayPublish, space }: Wire, author: Author): boolean {
  return authenticated && mayPublish(`${space.prefix}.${takeRail(author)}`);
}

/** Asks leave to show a role request. It answers `granted`, or the daemon's code for why not. */
export async function requestTake(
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
