import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { obedient, order } from "../mesh/support/obedient.ts";
import { freePorts, startBroker } from "../support/broker.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { CLI, type World } from "../support/world.ts";
import { runInTerminal } from "./support/stand-in-manager.ts";

const LONG_TOOL = order("bash", { command: "setsid sleep 600 & sleep 601" });

async function foreground(world: World, ...flags: string[]) {
  world.script = obedient;
  const args = [CLI, "spawn", "--foreground", "--name", "ada", ...flags];
  const run = await runInTerminal(world, { command: process.execPath, args, env: world.env });
  await until(() => run.screen().includes("ada is running"), run.screen);
  return run;
}

function untilToolRuns(world: World) {
  return until(() => world.processes().some(({ command }) => command === "sleep 601"));
}

function untilNothingRuns(world: World) {
  return until(
    () => world.processes().length === 0,
    () => `these to end: ${JSON.stringify(world.processes())}`,
  );
}

test("send, logs, status, restart and retire work on a foreground seat, and the daemon can then revive it", async () => {
  const world = await testWorld();
  const run = await foreground(world);
  const ping = order("cotal_dm", { to: "operator", text: "pong" });
  expect(await world.json(["send", "ada", ping, "--reply", "--wait"])).toMatchObject({
    committedBy: ["ada"],
    reply: { text: "pong" },
  });
  expect((await world.cli(["logs", "ada"])).stdout).toContain("cotal_dm");
  expect((await world.cli(["spawn", "--name", "ada"])).stderr).toContain("is in use");
  const [before] = (await world.json(["status"])).seats;
  const after = await world.json(["restart", "ada"]);
  expect(after).toMatchObject({ foreground: true, sessionId: before.sessionId });
  expect(after.pid).not.toBe(before.pid);

  expect((await world.json(["retire", "ada"])).seats).toMatchObject([{ state: "retired" }]);
  expect(await run.exitCode).toBe(0);
  await untilNothingRuns(world);
  expect(await world.json(["restart", "ada"])).toMatchObject({ foreground: false, sessionId: before.sessionId });
});

test("retire --purge ends the process and leaves no seat and no inbox", async () => {
  const world = await testWorld();
  const run = await foreground(world);
  const peer = await world.peer();
  const seat = await world.untilSeat("ada", "idle");
  expect(await world.cli(["retire", "ada", "--purge"])).toMatchObject({ exitCode: 0, stdout: "Purged ada." });
  expect(await run.exitCode, run.screen()).toBe(0);
  expect(readdirSync(world.home.seats)).toEqual([]);
  expect((await world.json(["status", "--all"])).seats).toEqual([]);
  await expect(peer.inbox(seat)).rejects.toThrow("consumer not found");
});

test("down ends it with everything else, and up does not take it over", async () => {
  const world = await testWorld();
  const run = await foreground(world, "--prompt", LONG_TOOL);
  await untilToolRuns(world);
  expect(await world.json(["down"])).toEqual({ stopped: ["ada"], daemon: true });
  expect(await run.exitCode).toBe(0);
  expect(world.processes()).toEqual([]);
  expect(await world.json(["up"])).toEqual({ seats: [], warnings: [] });
});

test("after a SIGKILL the daemon sweeps up, and never revives it", async () => {
  const world = await testWorld();
  const run = await foreground(world, "--prompt", LONG_TOOL);
  await untilToolRuns(world);
  process.kill(run.pid, "SIGKILL");
  await untilNothingRuns(world);
  expect(await world.json(["status", "--all"])).toMatchObject({
    supervisor: null,
    seats: [{ state: "retired", reason: "Its foreground process was killed.", pid: null }],
  });
  expect(world.requests).toHaveLength(1);

  const unreachable = `127.0.0.1:${(await freePorts(1))[0]}`;
  expect(await world.cli(["spawn", "--foreground", "--server", unreachable])).toMatchObject({ exitCode: 1 });
  expect(readdirSync(world.home.sockets), "a start that fails leaves no daemon").toEqual([]);
});

test("on a remote mesh too, a SIGKILL leaves nothing running", async () => {
  const world = await testWorld();
  const broker = await startBroker(world);
  const run = await foreground(world, "--server", broker.url, "--prompt", LONG_TOOL);
  await untilToolRuns(world);
  process.kill(run.pid, "SIGKILL");
  await run.exitCode;
  await until(() => world.processes().every(({ pid }) => pid === broker.pid));
  expect((await world.json(["status", "--all"])).seats).toMatchObject([{ state: "retired" }]);
});

test("it goes on in mid-tool through a reload and a killed daemon, and still ends with its caller", async () => {
  const world = await testWorld();
  const run = await foreground(world, "--prompt", LONG_TOOL);
  await untilToolRuns(world);
  const { pid } = await world.untilSeat("ada", "working");
  await world.json(["reload"]);
  expect(await world.untilSeat("ada", "working")).toMatchObject({ pid, foreground: true });
  const daemon = await world.pidOf("daemon");
  process.kill(daemon, "SIGKILL");
  await until(async () => (await world.pidOf("daemon")) !== daemon);
  expect(await world.untilSeat("ada", "working")).toMatchObject({ pid, foreground: true, restarts: 0 });
  await untilToolRuns(world);

  process.kill(run.pid, "SIGTERM");
  expect(await run.exitCode, run.screen()).toBe(0);
  await untilNothingRuns(world);
  expect(await world.seat("ada")).toMatchObject({
    state: "retired",
    reason: "Its foreground process was told to stop.",
  });
  expect(world.requests).toHaveLength(1);
});

test("a caller that is killed together with the daemon leaves nothing running", async () => {
  const world = await testWorld();
  const run = await foreground(world, "--prompt", LONG_TOOL);
  await untilToolRuns(world);
  const daemon = await world.pidOf("daemon");
  process.kill(daemon, "SIGSTOP");
  process.kill(run.pid, "SIGKILL");
  await run.exitCode;
  process.kill(daemon, "SIGKILL");
  await untilNothingRuns(world);
  expect(await world.seat("ada")).toMatchObject({ state: "retired", reason: "Its foreground process was killed." });
});

test.each(["Ctrl-C", "a closed terminal"])(
  "%s stops it cleanly in mid-tool, even with the broker frozen",
  async (how) => {
    const world = await testWorld();
    const broker = await startBroker(world);
    const run = await foreground(world, "--server", broker.url, "--prompt", LONG_TOOL);
    await untilToolRuns(world);
    process.kill(broker.pid, "SIGSTOP");
    if (how === "Ctrl-C") run.type("\u0003");
    else run.hangUp();
    await until(
      () => world.processes().length === 1,
      () => JSON.stringify(world.processes()),
    );
    expect(readdirSync(world.home.sockets)).toEqual([]);
    expect(await world.seat("ada")).toMatchObject({
      state: "retired",
      reason: "Its foreground process was told to stop.",
      foreground: false,
      restarts: 0,
    });
  },
);
