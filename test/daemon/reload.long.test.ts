import { appendFileSync, cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { releasedCli } from "../release/released-program.ts";
import { holdInTool } from "../support/held-tool.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { ROOT, type World } from "../support/world.ts";

const cliIn =
  (world: World, install: string) =>
  (...args: string[]) =>
    execa(process.execPath, [join(install, "bin", "run.js"), ...args], {
      cwd: world.cwd,
      env: world.env,
      extendEnv: false,
      reject: false,
    });

test("reload interrupts nothing, keeps the broker, and a seat takes the new extension once it is idle", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const seat = await world.spawn("ada", "--prompt", "hold");
  const [daemon, broker] = [await world.pidOf("daemon"), await world.pidOf("broker")];
  await tool.begun();

  const install = join(world.dir, "upgrade");
  for (const part of ["bin", "dist", "package.json", "oclif.manifest.json"])
    cpSync(join(ROOT, part), join(install, part), { recursive: true });
  appendFileSync(join(install, "dist", "managed.mjs"), 'console.error("the new extension");');
  writeFileSync(join(install, "dist", "build.json"), JSON.stringify({ version: "99.0.0", id: "next" }));
  const upgraded = cliIn(world, install);
  expect((await upgraded("status")).stderr).toMatch(/older than this cotal-pi.*cotal-pi reload/);
  expect((await upgraded("doctor")).stdout).toContain("older than this cotal-pi");

  const entry = join(install, "dist", "bundle", "daemon", "main.js");
  const whole = readFileSync(entry);
  writeFileSync(entry, whole.subarray(0, 5000));
  expect(await upgraded("reload")).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("the old one goes on"),
  });
  writeFileSync(entry, whole);
  expect(JSON.parse((await upgraded("reload", "--json")).stdout)).toMatchObject({
    replaced: { pid: daemon, handedOver: true },
    seats: [{ pid: seat.pid, state: "working", tool: { name: "bash" } }],
  });
  expect([await world.pidOf("broker"), (await upgraded("status")).stderr]).toEqual([broker, ""]);
  expect((await world.cli(["status"])).stderr).toContain("is newer than");

  tool.finish();
  await world.untilRequest("the tool finished");
  expect(await world.untilSeat("ada", ({ pid, state }) => pid !== seat.pid && state === "idle")).toMatchObject({
    restarts: 0,
  });
  await until(() => world.log("ada").includes("the new extension"));
  expect([tool.count(), world.requests.length]).toEqual([1, 2]);
});

test("the first release's daemon cannot hand over, and down and up replace it", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const release = await releasedCli(world, "ecff1eb");
  const before = JSON.parse((await release("spawn", "--name", "ada", "--prompt", "hold", "--json")).stdout);
  await tool.begun();

  expect(await world.json(["status"])).toMatchObject({
    supervisor: { notice: expect.stringContaining("cotal-pi reload") },
    seats: [{ pid: before.pid, state: "working" }],
  });
  for (const args of [["status"], ["status", "ada"]])
    expect(await world.cli(args)).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("working") });
  expect(await world.cli(["reload"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/cotal-pi down[^]*cotal-pi up/),
  });
  tool.finish();
  await world.untilRequest("the tool finished");
  expect(await world.json(["down"])).toEqual({ stopped: ["ada"], daemon: true });
  await world.json(["up"]);
  expect(await world.untilSeat("ada", "idle")).toMatchObject({ sessionId: before.sessionId });
  expect(tool.count()).toBe(1);
  expect(await world.json(["send", "ada", "hello", "--wait"])).toMatchObject({ committedBy: ["ada"] });
});
