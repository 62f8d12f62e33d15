import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { holdInTool, PRICED } from "../support/held-tool.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { dm } from "../tasks/crew.ts";
import { releasedCli } from "./released-program.ts";

const isMigrated = (world: World) => existsSync(join(world.home.root, "state.db"));

/** The released daemon, with a seat that is inside a tool for one task and has another queued. */
async function releaseAtWork() {
  const world = await testWorld({ model: PRICED });
  const release = await releasedCli(world, "0a2bfce");
  const json = async (...args: string[]) => JSON.parse((await release(...args, "--json")).stdout);
  const tool = holdInTool(world);
  const holding = world.script;
  world.script = (request) =>
    /the tool finished|<next>/.test(request.news) ? dm("operator", "Finished.", { outcome: "done" }) : holding(request);
  const seat = await json("spawn", "--name", "ada");
  const first = await json("send", "ada", "hold", "--task");
  await tool.begun();
  const second = await json("send", "ada", "<next>", "--task");
  const expectTasksDone = async () => {
    await world.json(["wait", "--timeout", "60s"]);
    for (const { id } of [first, second])
      expect((await world.json(["tasks", id])).tasks).toMatchObject([{ state: "done", answer: "Finished." }]);
  };
  return { world, tool, seat, daemon: await world.pidOf("daemon"), expectTasksDone };
}

test("reload takes a seat over from the released daemon, and does not cut its tool off", async () => {
  const { world, tool, seat, daemon, expectTasksDone } = await releaseAtWork();
  const broker = await world.pidOf("broker");
  expect(await world.json(["reload"])).toMatchObject({
    replaced: { pid: daemon, handedOver: true },
    seats: [{ id: seat.id, pid: seat.pid, state: "working", tool: { name: "bash" } }],
  });
  expect([isMigrated(world), await world.pidOf("broker")]).toEqual([true, broker]);

  tool.finish();
  await expectTasksDone();
  const after = await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
  expect(after).toMatchObject({ sessionId: seat.sessionId, restarts: 0, costUsd: world.requests.length });
  expect([tool.count(), world.requests[1]?.news]).toEqual([1, expect.stringContaining("the tool finished")]);
});

test("status, doctor and down work on the released daemon, whose home is left alone while it runs", async () => {
  const { world, tool, seat, daemon, expectTasksDone } = await releaseAtWork();
  expect(await world.json(["status"])).toMatchObject({
    supervisor: { pid: daemon, notice: expect.stringContaining("cotal-pi reload") },
    seats: [{ pid: seat.pid, state: "working" }],
  });
  expect(await world.cli(["status", "ada"])).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("working") });
  expect(await world.cli(["status", "--check"])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/ada +working/),
    stderr: expect.stringContaining("cotal-pi reload"),
  });
  expect((await world.cli(["doctor"])).stdout).toContain("cotal-pi reload");
  expect(isMigrated(world)).toBe(false);

  expect(await world.json(["down"])).toEqual({ stopped: ["ada"], daemon: true });
  await until(
    () => world.processes().length === 0,
    () => JSON.stringify(world.processes()),
  );

  tool.finish();
  const script = world.script;
  const resumed = world.requests.length;
  world.script = (request) => script(world.requests[resumed] === request ? { ...request, news: "hold" } : request);
  await world.json(["up"]);
  await expectTasksDone();
});

test("the release starts no second team in a home that has been upgraded", async () => {
  const world = await testWorld();
  const release = await releasedCli(world, "0a2bfce");
  world.write("cotal-pi.yaml", "seats: [{ name: ada }]\n");
  await release("up");
  await release("down");
  await world.json(["tasks"]);
  expect(await release("up")).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("Upgrade cotal-pi") });
  await until(() => world.processes().length === 0);
  expect((await world.json(["up"])).seats).toMatchObject([{ name: "ada", action: "resumed" }]);
});

test("a foreground seat of the release makes the migration wait, and the command says why", async () => {
  const world = await testWorld();
  const release = await releasedCli(world, "0a2bfce");
  const foreground = release("spawn", "--name", "ada", "--foreground");
  await until(async () => JSON.parse((await release("status", "--json")).stdout).seats[0]?.state === "idle");
  const { id } = JSON.parse((await release("send", "ada", "Anything", "--result", "--json")).stdout);
  // Its daemon, which only runs the broker, would keep the home too. The keeper goes first, or it would start another.
  for (const which of ["keeper", "daemon"] as const) process.kill(await world.pidOf(which), "SIGKILL");

  const refused = await world.cli(["tasks", "--json"]);
  const why = expect.stringMatching(/the seat ada\b.* in the foreground/s);
  expect(refused.exitCode).toBe(1);
  expect(JSON.parse(refused.stdout).error).toMatchObject({ code: "locked", message: why });
  expect(isMigrated(world)).toBe(false);

  const waiting = world.cli(["tasks"]);
  expect(String(await once(waiting.stderr, "data"))).toEqual(why);
  foreground.kill("SIGTERM");
  await foreground;
  expect(await waiting).toMatchObject({ exitCode: 0, stdout: expect.stringContaining(id.slice(0, 8)) });
  expect(isMigrated(world)).toBe(true);
});
