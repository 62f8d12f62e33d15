import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { holdInTool, PRICED } from "../support/held-tool.ts";
import { withState } from "../support/state.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";

function filesHolding(folder: string, text: string) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return files
    .map((file) => join(file.parentPath, file.name))
    .filter((path) => readFileSync(path, "utf8").includes(text));
}

test("a change and a drain that wait for the turn are both carried out by the next daemon", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const team = (model: string) => world.write("cotal-pi.yaml", `seats:\n  - { name: ada, model: scripted/${model} }\n`);
  team("model");
  await world.json(["up"]);
  const bob = await world.spawn("bob", "--env", "SECRET=of-bob");
  const peer = await world.peer();
  for (const name of ["ada", "bob"]) {
    await peer.dm((await world.seat(name))!, "hold");
    await world.untilSeat(name, ({ tool: running }) => running);
  }
  team("other");
  expect((await world.json(["up"])).seats).toMatchObject([{ action: "updating" }]);
  const drain = world.cli(["retire", "bob", "--drain"]);
  await until(() => /finishing its turn/i.test(world.log("bob")));
  await peer.dm(bob, "too late");

  process.kill(await world.pidOf("daemon"), "SIGKILL");
  tool.finish();
  expect((await drain).stdout).toContain("Retired bob.");
  await world.untilSeat("bob", "retired");
  await world.untilSeat("ada", ({ model, state }) => model === "scripted/other" && state === "idle");
  expect(world.requests.filter(({ news }) => news.includes("too late"))).toEqual([]);
  expect(filesHolding(world.home.root, "of-bob")).toEqual([]);
});

test("a new folder in the team file lets the turn finish and keeps mail and cost, and a new mesh is refused while mail waits", async () => {
  const world = await testWorld({ model: PRICED });
  const tool = holdInTool(world);
  const up = (rest: string) => (
    world.write("cotal-pi.yaml", `seats:\n  - { name: ada, ${rest} }\n`),
    world.cli(["up", "--json"])
  );
  await up("cwd: .");
  const before = (await world.seat("ada"))!;
  const peer = await world.peer();
  await peer.dm(before, "hold");
  await tool.begun();
  mkdirSync(join(world.cwd, "elsewhere"));
  expect((await up("cwd: elsewhere")).stdout).toContain("updating");
  await peer.dm(before, "unread so far");
  await world.untilSeat("ada", ({ queued }) => queued === 2);
  expect(await up("cwd: elsewhere, space: other")).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("unread_mail"),
  });

  tool.finish();
  await world.untilRequest("the tool finished");
  await world.untilRequest("unread so far");
  expect(await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0)).toMatchObject({
    id: before.id,
    cwd: join(world.cwd, "elsewhere"),
    costUsd: 3,
  });
  expect((await world.json(["status", before.id])).seats).toMatchObject([{ name: "ada" }]);
});

test("two ups at once both succeed, and a bare up also resumes a seat of no team", async () => {
  const world = await testWorld();
  world.write("cotal-pi.yaml", "seats:\n  - { name: ada, count: 2, sleep-after: 1h }\n");
  const both = await Promise.all([world.json(["up"]), world.json(["up"])]);
  expect(new Set(both.map(({ seats }) => seats[0].action))).toEqual(new Set(["started", "unchanged"]));
  await world.spawn("api tests");
  expect((await world.cli(["spawn", "--name", "api tests"])).stderr).toContain("cotal-pi retire 'api tests'");
  await world.json(["down"]);
  expect((await world.json(["up"])).seats).toMatchObject(
    ["ada-1", "ada-2", "api tests"].map((name) => ({ name, action: "resumed" })),
  );
});

test("a damaged record is named while the other seats work, and a purge leaves nothing, whatever a kill left", async () => {
  const world = await testWorld();
  const [ada, bob] = [await world.spawn("ada"), await world.spawn("bob", "--env", "SECRET=a-key")];
  await world.killAll();
  withState(world.home, (database) => database.run("UPDATE seats SET body = ? WHERE id = ?", '{"version":1}', bob.id));
  const unfinished = join(world.home.seats, "cy-00000000-x");
  mkdirSync(unfinished);
  writeFileSync(join(unfinished, "env.json"), '{"version":1,"env":{"SECRET":"a-key"}}');

  expect(await world.json(["send", "ada", "hello", "--wait"])).toMatchObject({ committedBy: ["ada"] });
  const { stdout, exitCode } = await world.cli(["status", "--check", "--json"]);
  expect([exitCode, JSON.parse(stdout)]).toMatchObject([
    1,
    { seats: [{ id: ada.id }], problems: [expect.stringContaining(bob.id)] },
  ]);
  expect(JSON.parse((await world.cli(["restart", "bob", "--json"])).stdout).error.code).toBe("damaged_record");

  await world.json(["retire", "--all", "--purge"]);
  expect([readdirSync(world.home.seats), filesHolding(world.home.root, "a-key")]).toEqual([[], []]);
});

test("the variables of a retired seat come back from the team file or the shell, or are named as missing", async () => {
  const world = await testWorld();
  world.write("cotal-pi.yaml", "seats:\n  - { name: ada, env: [IN_FILE=written, IN_SHELL, LOST] }\n");
  await world.json(["up"], { env: { IN_SHELL: "first", LOST: "first" } });
  await world.json(["retire", "ada"]);
  const { pid, warnings } = await world.json(["restart", "ada"], { env: { IN_SHELL: "second" } });
  const variables = readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
  expect(variables.filter((entry) => /^(IN_|LOST)/.test(entry)).sort()).toEqual(["IN_FILE=written", "IN_SHELL=second"]);
  expect(warnings).toEqual([expect.stringContaining("without LOST,")]);
});
