import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { SEAT_MARKER } from "../../src/process/table.ts";
import { findOwned, markFor } from "../../src/process/tree.ts";
import { holdInTool } from "../support/held-tool.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { PI_ENTRIES, PI_VERSIONS, type World } from "../support/world.ts";
import { installNextPi } from "./support/bare-pi.ts";

const KEY = "sk-ant-0123456789abcdef";

const spares = (world: World) =>
  world.processes().filter(({ command }) => /^cotal-pi spare|spare-program/.test(command));

test.each(PI_VERSIONS)(
  "on Pi %s a seat that starts from the spare is the same as one that started cold",
  { timeout: 300_000 },
  async (pi) => {
    const world = await testWorld({ pi, spares: true });
    world.extension(
      "facts",
      `const { argv, env, execArgv, execPath, pid, title } = process;
      const facts = { argv, env, execArgv, execPath, title, cwd: process.cwd(), hasChannel: !!process.send };
      fs.writeFileSync(${JSON.stringify(world.dir)} + "/facts-" + pid, JSON.stringify(facts));`,
    );
    const factsOf = (pid: unknown) => JSON.parse(readFileSync(join(world.dir, `facts-${String(pid)}`), "utf8"));
    const systemPrompt = async (text: string) => {
      await world.json(["send", "ada", text, "--wait"]);
      return (await world.untilRequest(text)).system;
    };
    world.write("AGENTS.md", "Answer in Latin.");
    const persona = world.write("ada.md", "---\nname: ada\n---\nYou count sheep.");
    const tool = holdInTool(world);
    const cold = await world.json(["spawn", persona, "--model", "scripted/model", "--env", "GREETING=hello"], {
      env: { ANTHROPIC_API_KEY: KEY },
    });
    const coldPrompt = await systemPrompt("first");
    expect(coldPrompt).toMatch(/count sheep[^]*Latin|Latin[^]*count sheep/);

    const spare = await world.untilSpare();
    expect(readFileSync(`/proc/${spare}/environ`, "utf8")).not.toMatch(/sk-ant|GREETING|COTAL_PI_SEAT/);
    expect(() => factsOf(spare)).toThrow("ENOENT");
    process.kill(cold.pid, "SIGKILL");
    const warm = await world.untilSeat("ada", ({ state, pid }) => state === "idle" && pid !== cold.pid);
    expect(warm.pid).toBe(spare);
    expect(factsOf(spare)).toEqual(factsOf(cold.pid));
    expect(factsOf(spare).env).toMatchObject({ ANTHROPIC_API_KEY: KEY, GREETING: "hello" });
    expect(await systemPrompt("second")).toBe(coldPrompt);
    const found = await findOwned(SEAT_MARKER, [markFor(dirname(warm.sessionFile))]);
    expect(found.map(({ pid }) => pid)).toContain(spare);

    // It outlives the daemon as any Pi does, and an unused spare does not.
    const unused = await world.untilSpare();
    await world.json(["send", "ada", "hold"]);
    await tool.begun();
    process.kill(await world.pidOf("daemon"), "SIGKILL");
    await until(() => !world.processes().some(({ pid }) => pid === unused), "the unused spare to end");
    expect(await world.untilSeat("ada", "working")).toMatchObject({ pid: spare, tool: { name: "bash" } });
    await world.untilSpare();
    expect(spares(world)).toHaveLength(1);

    await world.json(["down"]);
    await until(() => world.processes().length === 0, "everything to end");
  },
);

test("a seat that could differ starts cold, and a spare that is killed is replaced", { timeout: 300_000 }, async () => {
  const world = await testWorld({ spares: true });
  await world.spawn("ada", "--sleep-after", "100ms");
  const killed = await world.untilSpare();
  process.kill(killed, "SIGKILL");
  await until(() => !world.processes().some(({ pid }) => pid === killed));
  const spare = await world.untilSpare();

  const wrappers = dirname(world.write("wrappers/pi", `#!/bin/sh\nexec '${PI_ENTRIES["1.11.0"]}' "$@"\n`, 0o755));
  const others = [
    await world.json(["spawn", "--name", "off"], { env: { COTAL_PI_SPARES: "off" } }),
    await world.json(["spawn", "--name", "wrapped"], { env: { PATH: `${wrappers}:${world.env.PATH}` } }),
    await world.spawn("options", "--env", "NODE_OPTIONS=--no-warnings"),
  ];
  expect(others.map(({ pid }) => pid)).not.toContain(spare);

  await world.untilSeat("ada", "asleep");
  const tool = holdInTool(world);
  await world.json(["send", "ada", "hold"]);
  await tool.begun();
  expect(await world.seat("ada")).toMatchObject({ pid: spare });
});

const doctorOnPi = async (world: World): Promise<{ level: string; message: string }> =>
  (await world.json(["doctor"])).findings.find(({ check }: { check: string }) => check === "pi");

const crash = (world: World, { pid }: { pid: number | null }) => {
  process.kill(pid!, "SIGKILL");
  return world.untilSeat("ada", (seat) => seat.state === "idle" && seat.pid !== pid);
};

test(
  "an untested Pi that passes the probe gets the spare, and is probed once for each install",
  { timeout: 300_000 },
  async () => {
    const world = await testWorld({ spares: true });
    const starts = world.write("../probe-starts", "");
    const probeStarts = () => readFileSync(starts, "utf8").length;
    const atStart = `if (process.argv.some((arg) => arg.includes("/probe/"))) appendFileSync(${JSON.stringify(starts)}, "x");
    main(process.argv.slice(2));`;
    const atLoad = 'import { appendFileSync } from "node:fs";';
    installNextPi(world, { atLoad, atStart });
    expect(await doctorOnPi(world)).toMatchObject({ level: "warning", message: expect.stringContaining("untested") });
    const cold = await world.spawn("ada");
    const spare = await world.untilSpare();
    expect(await crash(world, cold)).toMatchObject({ pid: spare, warnings: [] });
    expect(await doctorOnPi(world)).toMatchObject({
      level: "ok",
      message: expect.stringMatching(/Pi 1.99.0 .*passed the probe.*untested/),
    });
    expect(existsSync(join(world.home.root, "probe"))).toBe(false);

    const next = await world.untilSpare();
    process.kill(await world.pidOf("daemon"), "SIGKILL");
    await until(() => !world.processes().some(({ pid }) => pid === next));
    await world.untilSpare();
    expect(probeStarts()).toBe(2);

    // A variable that is new at every start is no fault of the spare's, and takes one more cold start to tell.
    installNextPi(world, { atLoad, atStart: `process.env.PI_RUN = String(Math.random()); ${atStart}` });
    await world.json(["restart", "ada"]);
    await until(async () => (await doctorOnPi(world)).level === "ok", "the second probe", 120_000);
    expect(probeStarts()).toBe(5);
  },
);

test.each([
  ["folder", "const cwd = process.cwd();", "process.chdir(cwd); main(process.argv.slice(2));", "changes its folder"],
  ["arguments", "if (!process.argv.includes('--mode')) process.exit(2);", undefined, "does not come up"],
])("a Pi that reads its %s while it loads is started cold", { timeout: 300_000 }, async (_, atLoad, atStart, fault) => {
  const world = await testWorld({ spares: true });
  installNextPi(world, { atLoad, atStart });
  const first = await world.spawn("ada");
  await until(async () => (await doctorOnPi(world)).message.includes(fault), "the probe", 120_000);
  expect((await doctorOnPi(world)).level).toBe("warning");
  expect((await crash(world, first)).warnings).toEqual([expect.stringContaining(fault)]);
  await world.json(["send", "ada", "still there?", "--wait"]);
  expect(spares(world)).toEqual([]);
});
