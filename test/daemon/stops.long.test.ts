import { globSync, rmSync } from "node:fs";
import { execa } from "execa";
import { expect, test } from "vitest";
import { daemonSocket } from "../../src/daemon/protocol.ts";
import { holdInTool } from "../support/held-tool.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { CLI } from "../support/world.ts";

test("down --drain lets a turn finish, also through the daemon's death, and its timeout cuts one off", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  await world.spawn("ada", "--prompt", "hold");
  await tool.begun();
  const drained = world.json(["down", "--drain"]);
  await world.untilSeat("ada", ({ afterTurn }) => afterTurn === "stop");
  process.kill(await world.pidOf("daemon"), "SIGKILL");
  await until(() => world.log("ada").includes("taken over"));
  tool.finish();
  expect(await drained).toEqual({ stopped: ["ada"], daemon: true });
  expect(world.requests.map(({ news }) => news)).toEqual(["hold", expect.stringContaining("the tool finished")]);
  await until(() => world.processes().length === 0);

  tool.holdAgain();
  await world.json(["up"]);
  await world.json(["send", "ada", "hold"]);
  await tool.begun(2);
  expect(await world.json(["down", "--drain", "--timeout", "100ms"])).toEqual({ stopped: ["ada"], daemon: true });
  expect([world.requests.length, (await world.cli(["down", "--timeout", "1s"])).exitCode]).toEqual([3, 2]);
});

test("a command with which an agent stops its own seat takes effect after its turn, once", async () => {
  const world = await testWorld();
  world.script = ({ news }) => {
    const [command] = /cotal-pi [\w -]+(?=, please)/.exec(news) ?? [];
    return command ? { call: ["bash", { command }] } : { say: "Done." };
  };
  const seat = await world.spawn("ada");
  const ask = async (command: string) => {
    const first = world.requests.length;
    await world.json(["send", "ada", `cotal-pi ${command}, please`]);
    await world.untilRequest("when its turn has ended", first);
  };
  await ask("restart ada");
  await world.untilSeat("ada", ({ pid, state }) => pid !== seat.pid && state === "idle");
  await ask("down");
  await until(() => world.processes().length === 0);
  await world.json(["up"]);
  await ask("retire --all");
  expect(await world.untilSeat("ada", "retired")).toMatchObject({ queued: 0, restarts: 0 });
  expect(world.requests).toHaveLength(6);
});

test("a removed socket comes back, and a deleted home ends the daemon with all that it started", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const seat = await world.spawn("ada", "--prompt", "hold");
  const daemon = await world.pidOf("daemon");
  await tool.begun();
  for (const removed of [daemonSocket(world.home), world.home.sockets]) {
    rmSync(removed, { recursive: true });
    expect(await world.json(["status"])).toMatchObject({ supervisor: { pid: daemon }, seats: [{ pid: seat.pid }] });
  }
  // A command that found no socket has started a second daemon. One that is still loading would make the home anew.
  const isDaemon = /^cotal-pi daemon|daemon\/main\.js$/;
  await until(() => world.processes().filter(({ command }) => isDaemon.test(command)).length === 1);

  rmSync(world.home.root, { recursive: true, maxRetries: 5 });
  await until(
    () => world.processes().length === 0,
    () => JSON.stringify(world.processes()),
  );
  expect(globSync("home/**", { cwd: world.dir })).toEqual([]);

  // This time the fresh start does not wait for the old daemon to notice.
  await world.spawn("ada");
  rmSync(world.home.root, { recursive: true, maxRetries: 5 });
  const fresh = await world.spawn("ada");
  expect(await world.json(["send", "ada", "hello", "--wait"])).toMatchObject({ committedBy: ["ada"] });
  await until(() => world.processes().filter(({ command }) => /^(pi$|cotal-pi daemon)/.test(command)).length === 2);
  expect(await world.seat("ada")).toMatchObject({ pid: fresh.pid });
});

test("the daemon does not keep a lock of the script that started it", async () => {
  const world = await testWorld();
  const options = { cwd: world.cwd, env: world.env, extendEnv: false };
  await execa("bash", ["-c", '(flock -n 200 && "$@") 200>lock', "-", process.execPath, CLI, "spawn"], options);
  expect((await execa("flock", ["-n", "lock", "true"], { ...options, reject: false })).exitCode).toBe(0);
});

test("mail for a seat that down has stopped is said to wait for up", async () => {
  const world = await testWorld();
  await world.spawn("ada");
  await world.json(["down"]);
  expect((await world.cli(["send", "ada", "Later"])).stderr).toMatch(/waits for: cotal-pi up$/);
});
