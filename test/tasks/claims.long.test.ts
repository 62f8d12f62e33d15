import { existsSync } from "node:fs";
import { join } from "node:path";
import { nanos } from "@nats-io/nats-core";
import { afterAll, beforeAll, expect, test } from "vitest";
import { occurrences, until } from "../support/until.ts";
import { contextOf, sessionOf, World } from "../support/world.ts";
import { bash, crewIn, dm } from "./crew.ts";

let world: World;
let crew: Awaited<ReturnType<typeof crewIn>>;
let peer: Awaited<ReturnType<World["peer"]>>;

beforeAll(async () => {
  world = await World.create();
  crew = await crewIn(world);
  await crew.spawn("ann", { role: "builder" });
  await crew.spawn("bob", { role: "builder" });
  peer = await world.peer();
  // The lease of a minute, scaled down.
  await peer.jsm.consumers.update("TASK_main", "svc_builder", { ack_wait: nanos(1000) });
});
afterAll(() => world.close());

const queue = () => peer.jsm.consumers.info("TASK_main", "svc_builder");
const untilAcknowledged = () => until(async () => (await peer.jsm.streams.info("TASK_main")).state.messages === 0);

/** Sends a job that whoever takes it works on until it is cut off. */
async function beginJob(name: string) {
  const from = world.requests.length;
  for (const seat of ["ann", "bob"]) crew.plays(seat, bash(`touch ${name}; sleep 600`));
  const id = await peer.anycast("builder", `Do ${name}`);
  await until(() => existsSync(join(world.cwd, name)));
  const holder = (await crew.untilTask(id, "working")).task.seat!;
  return { id, from, holder, other: holder === "ann" ? "bob" : "ann" };
}

test("a holder keeps its request through down and up, and a copy at another seat is neither shown nor acknowledged", async () => {
  const { id, from, holder, other } = await beginJob("first");
  await crew.client.down();
  await crew.client.restart(other);
  const delivered = (await until(() => queue().catch(() => undefined))).delivered.consumer_seq;
  await until(
    async () => (await queue()).delivered.consumer_seq >= delivered + 2,
    "two copies to reach the other seat",
  );
  expect((await queue()).num_ack_pending).toBe(1);

  crew.plays(holder, dm("tester", "Built.", { outcome: "done" }));
  await crew.client.up();
  const { task, steps } = await crew.untilTask(id, "done");
  await untilAcknowledged();
  expect(task).toMatchObject({ seat: holder, answer: "Built." });
  expect(steps.map(({ kind }) => kind)).toEqual(["sent", "begun", "ended"]);
  expect(crew.requestsOf(other, from)).toEqual([]);
});

test("a retired holder gives its request back, the next is told who began it, and the first does not carry on", async () => {
  const { id, from, holder, other } = await beginJob("second");
  crew.plays(other, dm("tester", "Built by the other.", { outcome: "done" }));
  await crew.client.retire(holder);
  expect((await crew.untilTask(id, "done")).task.seat).toBe(other);
  expect(crew.requestsOf(other, from)[0]?.news).toContain(`was begun by ${holder}`);
  await untilAcknowledged();

  const before = world.requests.length;
  crew.plays(holder, dm("tester", "Built by the first.", { outcome: "done", replyTo: id }));
  const seat = await crew.client.restart(holder);
  await world.untilSeat(holder, "idle");
  await peer.dm(seat, "Anything new?");
  await world.untilRequest("Nothing was sent", before);
  const [first] = crew.requestsOf(holder, before);
  expect(first?.news).toMatch(/no longer yours[^]*Anything new/);
  expect(contextOf(first)).not.toContain("Do second");
  expect(peer.dms.filter(({ replyTo }) => replyTo === id).map(({ parts }) => parts)).toEqual([
    [
      { kind: "text", text: "Built by the other." },
      { kind: "cotal-pi.task", outcome: "done" },
    ],
  ]);
  await world.untilSeat(holder, "idle");
});

test("a DM that waited beside a request is not shown again when the request is given back", async () => {
  const seat = await crew.spawn("cy", { role: "sleeper", "sleep-after": 100 });
  await world.untilSeat("cy", "asleep");
  crew.plays("cy", bash("touch beside; sleep 600"));
  // Both arrive while Pi is starting.
  await peer.anycast("sleeper", "Do beside");
  await world.untilSeat("cy", ({ state }) => state !== "asleep");
  await peer.dm(seat, "Pay the invoice");
  await until(() => existsSync(join(world.cwd, "beside")));
  await crew.client.retire("cy");
  crew.plays("cy");
  await crew.client.restart("cy");
  await until(async () => (await peer.unacked(seat)) === 0);
  await untilAcknowledged();
  expect(occurrences(sessionOf(seat), "Pay the invoice")).toBe(1);
  await crew.client.retire("cy");
});

test("a request that the broker has let go of still moves on when its holder retires", async () => {
  for (const seat of ["ann", "bob"]) crew.plays(seat, dm("tester", "Which one?", { outcome: "question" }));
  const id = await peer.anycast("builder", "Do third");
  const holder = (await crew.untilTask(id, "asking")).task.seat!;
  const other = holder === "ann" ? "bob" : "ann";
  await untilAcknowledged();
  crew.plays(other, dm("tester", "Did both.", { outcome: "done" }));
  await crew.client.retire(holder);
  expect((await crew.untilTask(id, "done")).task).toMatchObject({ seat: other, answer: "Did both." });
});
