import { AckPolicy } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import { expect, test } from "vitest";
import { completeIdentity, principalOf } from "../../src/api/identity.ts";
import { dial } from "../../src/mesh/dial.ts";
import { OUR_MARK } from "../../src/mesh/streams.ts";
import { bindInbox, bindOperatorInbox, deleteInbox, ensureSpace } from "../../src/mesh/topology.ts";
import { trimMail } from "../../src/mesh/trim.ts";
import type { BarePeer } from "../support/bare-peer.ts";
import { startBroker } from "../support/broker.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { createSpace } from "./support/stand-in-cotal-up.ts";

/** The texts that the DM stream still holds. */
async function stored({ jsm }: BarePeer) {
  const { first_seq, last_seq } = (await jsm.streams.info("DM_main")).state;
  const texts: string[] = [];
  for (let seq = Math.max(first_seq, 1); seq <= last_seq; seq++) {
    const message = await jsm.streams.getMessage("DM_main", { seq }).catch(() => null);
    if (message) texts.push(message.json<{ parts: { text: string }[] }>().parts[0]!.text);
  }
  return texts;
}

/** Mail is kept for as long as the broker looks for repeats of it, which is this long from now on. */
async function shortenWindow({ jsm }: BarePeer) {
  const { state } = await jsm.streams.update("DM_main", { duplicate_window: nanos(100) });
  await until(() => Date.now() > Date.parse(state.last_ts) + 110);
}

async function setUp(isCotals = false) {
  const world = await testWorld();
  const broker = await startBroker(world);
  const peer = await world.peer({ servers: broker.url });
  if (isCotals) await createSpace(peer.jsm);
  const wire = await dial({ space: "main", servers: [broker.url], tls: false }, { name: "test", actor: "test" });
  world.onClose(() => wire.nc.close());
  await ensureSpace(wire);
  const someone = async (identity = completeIdentity()) => {
    return { identity, principal: principalOf(identity), inbox: (await bindInbox(wire, identity)).name };
  };
  /** Takes the next messages of a consumer, and acknowledges those that are marked true. */
  const read = async (name: string, ...acks: boolean[]) => {
    const consumer = await peer.js.consumers.get("DM_main", name);
    for (const ack of acks) {
      const message = (await consumer.next())!;
      if (ack) await message.ackAck();
    }
  };
  return { peer, wire, someone, read };
}

test("only old DMs that all their readers have acknowledged go, and one who is away holds up nobody", async () => {
  const { peer, wire, someone, read } = await setUp();
  const [late, operator] = [completeIdentity(), completeIdentity()];
  await peer.dm({ principal: principalOf(late) }, "from before its inbox");
  const [away, busy, watched] = [await someone(), await someone(late), await someone()];
  const filter_subject = `cotal.main.inst.${watched.principal}.>`;
  await peer.jsm.consumers.add("DM_main", { durable_name: "archive", filter_subject, ack_policy: AckPolicy.Explicit });
  await peer.dm(away, "for a stopped seat");
  await peer.dm({ principal: principalOf(operator) }, "for an operator with no inbox yet");
  for (const text of ["read", "held", "read out of turn", "waiting"]) await peer.dm(busy, text);
  for (const text of ["archived", "not archived"]) await peer.dm(watched, text);
  await peer.anycast("crew", "a request");
  await peer.post("general", "a post");
  await read(busy.inbox, true, false, true);
  await read(watched.inbox, true, true);
  await read("archive", true);
  expect(await trimMail(wire), "while it is young").toBe(0);

  await shortenWindow(peer);
  const counts = await Promise.all([trimMail(wire), trimMail(wire)]);
  expect(counts[0] + counts[1], "by two hosts at once").toBeGreaterThanOrEqual(2);
  expect(await stored(peer)).toEqual([
    "from before its inbox",
    "for a stopped seat",
    "for an operator with no inbox yet",
    "held",
    "read out of turn",
    "waiting",
    "not archived",
  ]);
  expect(await peer.unacked({ ...away, ...away.identity })).toBe(1);
  expect(await peer.unacked({ ...busy, ...busy.identity })).toBe(2);
  expect((await bindOperatorInbox(wire, operator)).num_pending).toBe(1);
  for (const name of ["TASK_main", "CHAT_main"]) expect((await peer.jsm.streams.info(name)).state.messages).toBe(1);

  await peer.dm(away, "never read");
  await read(away.inbox, true);
  await deleteInbox(wire, away.identity);
  await trimMail(wire);
  expect((await stored(peer)).filter((text) => /stopped|never/.test(text))).toEqual(["never read"]);
});

test("a stream that Cotal made is left alone", async () => {
  const { peer, wire, someone, read } = await setUp(true);
  const ada = await someone();
  await peer.dm(ada, "read");
  await read(ada.inbox, true);
  await shortenWindow(peer);
  await trimMail(wire);
  await deleteInbox(wire, ada.identity);
  expect(await stored(peer)).toEqual(["read"]);
});

test("the daemon trims a remote mesh, and a local stream from before the mark, but not a paused seat's mail", async () => {
  const world = await testWorld();
  const broker = await startBroker(world);
  await Promise.all([world.spawn("ada"), world.spawn("bob", "--server", broker.url)]);
  const [local, remote] = [await world.peer(), await world.peer({ servers: broker.url })];
  await Promise.all(["ada", "bob"].map((name) => world.json(["send", name, "read", "--wait"])));
  await world.json(["pause", "ada"]);
  await world.json(["send", "ada", "unread"]);
  await local.jsm.consumers.delete("DM_main", OUR_MARK);
  await Promise.all([local, remote].map(shortenWindow));
  await world.json(["reload"]);
  await until(async () => (await stored(remote)).length === 0 && (await stored(local)).length < 2);
  expect(await stored(local)).toEqual(["unread"]);
  await world.json(["resume", "ada"]);
  await world.untilRequest("unread");
});
