// A stand-in for Cotal's delivery daemon, written from its published contract.
import { headers, type Msg } from "@nats-io/nats-core";
import type { BarePeer, Envelope } from "../../support/bare-peer.ts";

interface Take {
  from: { id: string; name: string };
  seq: number;
  id: string;
  count: number;
  epoch: string;
}

export async function standInDeliveryDaemon({ nc, js, jsm }: BarePeer) {
  const { created: epoch } = await jsm.streams.info("TASK_main");
  /** By principal and channel. */
  const members = new Set<string>();
  const calls: { op: string; args: Record<string, unknown>; from: { id: string } }[] = [];
  const takes: Take[] = [];
  const cancelled = new Set<string>();
  const declined = new Set<unknown>();

  const serve = (subject: string, answer: (request: Msg) => object) =>
    nc.subscribe(`cotal.main.${subject}`, {
      callback: (_, request) => {
        if (request.reply?.startsWith(`${request.subject}.reply.`)) request.respond(JSON.stringify(answer(request)));
      },
    });
  const subscriptions = [
    serve("ctl.delivery.*.*", (request) => {
      const call = request.json<(typeof calls)[number]>();
      calls.push(call);
      const { channel } = call.args;
      const member = `${request.subject.split(".").slice(-2).join(".")} ${String(channel)}`;
      if (call.op === "listMemberships")
        return {
          ok: true,
          data: { memberships: members.has(member) ? [{ channel, generation: 7, activated: true }] : [] },
        };
      if (call.op === "durableLeave")
        return { ok: call.args.generation === 7 && members.delete(member), data: { channel } };
      if (declined.has(channel)) return { ok: true, data: { durable: false, reason: "no room" } };
      members.add(member);
      return { ok: call.op === "durableJoin", data: { durable: true, generation: 7 } };
    }),
    serve("take.*.*.*", (request) => {
      const take = request.json<Take>();
      takes.push(take);
      const code = take.epoch !== epoch ? "mismatch" : cancelled.has(take.id) ? "cancelled" : undefined;
      return code ? { ok: false, code, error: code } : { ok: true };
    }),
  ];
  await nc.flush();

  return {
    members,
    calls,
    takes,
    cancelled,
    declined,
    epoch,
    /** Writes a member's copy of a post. */
    copy: (to: { principal: string; lifecycleUid: string }, msg: Envelope, frame: object = {}, limit = 1000) => {
      const header = headers();
      header.set("Cotal-Delivery-Frame", "1");
      header.set("Cotal-Delivery-Limit", String(limit));
      const body = JSON.stringify({ version: 1, channel: msg.channel, msg, ...frame });
      return js.publish(`cotal.main.dlv.${to.principal}.${to.lifecycleUid}`, body, { headers: header });
    },
    stop: () => Promise.all(subscriptions.map((subscription) => subscription.drain())),
  };
}
