import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { sessionOf } from "../support/world.ts";

test("retire --drain waits through a running tool and the reply after it", async () => {
  const world = await testWorld();
  const reply = Promise.withResolvers<{ say: string }>();
  const command = "until [ -e go ]; do sleep 0.02; done; echo tool-$((6 * 7))";
  world.script = ({ news }) => (news.includes("<work>") ? { call: ["bash", { command }] } : reply.promise);
  const seat = await world.spawn("ada");
  const peer = await world.peer();
  await peer.dm(seat, "<work>");
  await world.untilSeat("ada", ({ tool }) => tool);

  let returned = false;
  const retiring = world.cli(["retire", "ada", "--drain", "--json"]).finally(() => (returned = true));
  const isDraining = async () => /finishing its turn/i.test((await world.cli(["logs", "ada"])).stdout);
  await until(async () => returned || (await isDraining()), "the drain to begin");
  const expectStillAtWork = async () => {
    expect((await world.json(["status", "ada"])).seats).toMatchObject([{ state: "working", pid: seat.pid }]);
    expect(returned).toBe(false);
  };
  await expectStillAtWork();

  world.write("go", "");
  await until(() => returned || world.requests.length === 2, "the tool's result");
  await expectStillAtWork();
  expect(world.requests[1]?.news).toContain("tool-42");

  reply.resolve({ say: "<last words>" });
  expect(JSON.parse((await retiring).stdout)).toMatchObject({ seats: [{ state: "retired", pid: null, queued: 0 }] });
  expect(sessionOf(seat)).toContain("<last words>");
  expect(await peer.unacked(seat)).toBe(0);
});
