import { nanos } from "@nats-io/nats-core";
import { expect, test } from "vitest";
import { LANE_CAPS } from "../../src/mail/inbox.ts";
import { until } from "../support/until.ts";
import { Desk } from "./desk.ts";

const desk = new Desk({}, ["--role", "crew", "--subscribe", "news"]);
const range = (length: number) => Array.from({ length }, (_, index) => index);
const numbers = (kind: string) =>
  desk.rig.requests.flatMap(({ news }) =>
    [...news.matchAll(new RegExp(`${kind}-(\\d+)`, "g"))].map(([, n]) => Number(n)),
  );
const roleQueue = () => desk.peer.jsm.consumers.info("TASK_main", "svc_crew");

test("a turn ten times longer than ack_wait causes no redelivery", async () => {
  const ACK_WAIT_MS = 600;
  const { name } = await desk.peer.inbox(desk.seat);
  await desk.world.json(["retire", "ada"]);
  await desk.peer.jsm.consumers.update("DM_main", name, { ack_wait: nanos(ACK_WAIT_MS) });
  await desk.world.json(["restart", "ada"]);
  const answer = desk.rig.hold();
  await desk.dm("slow-0");
  await desk.rig.request(0);
  await desk.dm("slow-1");
  // The broker's own clock measures the turn: a message that nobody renews comes ten more times.
  await desk.peer.jsm.consumers.add("DM_main", {
    name: "clock",
    ack_policy: "explicit",
    ack_wait: nanos(ACK_WAIT_MS),
    max_ack_pending: 1,
  });
  const clock = await desk.peer.js.consumers.get("DM_main", "clock");
  await until(async () => ((await clock.next())?.info.deliveryCount ?? 0) > 10);
  expect(await desk.peer.inbox(desk.seat)).toMatchObject({
    num_ack_pending: 2,
    num_redelivered: 0,
    delivered: { consumer_seq: 2 },
  });
  answer();
  await desk.drained();
  expect(numbers("slow")).toEqual([0, 1]);
  await desk.peer.jsm.consumers.update("DM_main", name, { ack_wait: nanos(60_000) });
});

test("2,000 unread quiet posts hold up nothing, and the overflow is reported", async () => {
  await desk.call("cotal_channel_mode", { channel: "news", mode: "quiet" });
  await Promise.all(range(2000).map((n) => desk.peer.post("news", `quiet-${n}`)));
  await desk.peer.post("news", "mention-0", { mentions: ["ada"] });
  await until(() => numbers("mention").length > 0);
  expect(await desk.flush()).toContain(`${2000 - LANE_CAPS.quiet} older channel posts overflowed`);
  expect(numbers("quiet")).toEqual([]);
  while ((await desk.call("cotal_inbox")).includes("Call cotal_inbox again"));
  expect(numbers("quiet")).toEqual(range(2000).slice(-LANE_CAPS.quiet));
});

test("2,000 DMs to a busy seat arrive once each and in order, while the inbox stays within its cap", async () => {
  const answer = desk.rig.hold();
  await desk.dm("Get busy.");
  await desk.rig.request(0);
  await Promise.all(range(2000).map((n) => desk.dm(`dm-${n}`)));
  await until(async () => (await desk.peer.inbox(desk.seat)).num_ack_pending >= LANE_CAPS.direct);
  answer();
  let mostHeld = 0;
  await until(async () => {
    const { num_ack_pending: held, num_pending: waiting } = await desk.peer.inbox(desk.seat);
    mostHeld = Math.max(mostHeld, held);
    return held + waiting === 0;
  });
  expect(numbers("dm")).toEqual(range(2000));
  expect(mostHeld).toBeLessThanOrEqual(LANE_CAPS.direct);
});

test("a busy seat takes one role request, gives it back on stop, and two seats share 100, each handled once", async () => {
  desk.rig.moves.push({ stream: "silent" });
  await desk.peer.anycast("crew", "Given back.");
  await desk.rig.request(0);
  await Promise.all(range(100).map((n) => desk.peer.anycast("crew", `job-${n}`)));
  expect(await roleQueue()).toMatchObject({ num_ack_pending: 1, num_pending: 100 });
  await desk.world.json(["retire", "ada"]);

  const bobAnswers = desk.rig.hold();
  await desk.world.spawn("bob", "--role", "crew", "--model", "scripted/other");
  expect((await desk.rig.request(1)).news).toMatch(/another holder of the role may also[^]*Given back/);
  await desk.world.json(["restart", "ada"]);
  await until(() => numbers("job").length > 0);
  bobAnswers();
  await until(async () => (await desk.peer.jsm.streams.info("TASK_main")).state.messages === 0);
  expect(numbers("job").toSorted((a, b) => a - b)).toEqual(range(100));
  const takers = desk.rig.requests.filter(({ news }) => news.includes("job-")).map(({ model }) => model);
  expect([takers.length, new Set(takers).size]).toEqual([100, 2]);
});
