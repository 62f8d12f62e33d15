import { cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import type { Task } from "../../src/api/task.ts";
import { seatPaths } from "../../src/seat/store.ts";
import { copyOf } from "../../src/store/backup.ts";
import { startBroker } from "../support/broker.ts";
import { holdInTool } from "../support/held-tool.ts";
import { withState } from "../support/state.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { dm, say } from "../tasks/crew.ts";

const GARBAGE = "not a database ".repeat(20_000);
const MISHAPS = {
  overwritten: (path: string) => writeFileSync(path, GARBAGE),
  deleted: (path: string) => rmSync(path),
};
const mishaps = Object.keys(MISHAPS) as (keyof typeof MISHAPS)[];

const filesOf = ({ home }: World) => [home.state, `${home.state}-wal`, copyOf(home)].filter(existsSync);
const filesHolding = (world: World, text: string) => filesOf(world).filter((path) => readFileSync(path).includes(text));
const checkpoint = ({ home }: World) => withState(home, (database) => database.exec("PRAGMA wal_checkpoint(TRUNCATE)"));

test.each(mishaps)(
  "a database that is %s while no daemon runs gives way to its copy, and status names the loss",
  async (how) => {
    const world = await testWorld();
    const ada = await world.spawn("ada");
    await world.json(["down"]);
    const copy = `${world.dir}/copy`;
    cpSync(copyOf(world.home), copy, { preserveTimestamps: true });
    await world.json(["up"]);
    const bob = await world.spawn("bob");
    const { id } = await world.json(["send", "bob", "Sweep the yard", "--task", "--wait"]);
    await world.untilSeat("bob", "idle");

    // The daemon dies with its keeper, which leaves its socket's file, and the Pis.
    const pids = [await world.pidOf("keeper"), await world.pidOf("daemon")];
    for (const signal of ["SIGSTOP", "SIGKILL"]) for (const pid of pids) process.kill(pid, signal);
    await until(() => world.processes().every(({ pid }) => !pids.includes(pid)));
    cpSync(copy, copyOf(world.home), { preserveTimestamps: true });
    checkpoint(world);
    MISHAPS[how](world.home.state);

    expect((await world.json(["tasks"])).tasks).toEqual([]);
    const { stdout, exitCode } = await world.cli(["status", "--check", "--json"]);
    const { seats, problems } = JSON.parse(stdout);
    expect([exitCode, seats]).toMatchObject([1, [{ id: ada.id }]]);
    expect(problems).toEqual([expect.stringMatching(`Its copy of .* is in use.*${bob.id}.*${id.slice(0, 8)}`)]);
    expect(world.processes().map(({ pid }) => pid)).not.toContain(bob.pid);
    expect(existsSync(bob.sessionFile)).toBe(true);

    await world.json(["up"]);
    expect(await world.json(["send", "ada", "Hello", "--wait"])).toMatchObject({ committedBy: ["ada"] });
    rmSync(/delete (\S+)$/.exec(problems[0])![1]!);
    expect((await world.cli(["status", "--check"])).exitCode).toBe(0);
  },
);

test("a task that a seat has done since the copy gets its outcome, and frees what waits for it", async () => {
  const world = await testWorld();
  world.script = ({ news }) =>
    /Sweep|Rake|set outcome/.test(news) ? dm("operator", "Finished.", { outcome: "done" }) : say("Bye.");
  const states = async () => (await world.json(["tasks"])).tasks.map(({ state }: Task) => state).join();
  await world.spawn("ada");
  await world.json(["pause", "ada"]);
  await world.json(["send", "ada", "Sweep the yard", "--key", "1"]);
  await world.json(["send", "ada", "Rake the leaves", "--after", "1"]);
  await world.json(["down"]);
  const copy = `${world.dir}/copy`;
  cpSync(copyOf(world.home), copy);
  await world.json(["resume", "ada"]);
  await until(async () => (await states()) === "done,done");
  await world.json(["down"]);
  cpSync(copy, copyOf(world.home));
  rmSync(world.home.state);
  // A broker that still knew the messages would take them again only after two minutes.
  rmSync(world.home.broker, { recursive: true });

  expect(await states()).toBe("queued,queued");
  await world.json(["resume", "ada"]);
  await until(async () => (await states()) === "done,done");
});

test("a seat that has just been exported stays so when the database gives way to its copy", async () => {
  const world = await testWorld();
  await world.spawn("ada");
  await world.json(["down"]);
  await world.json(["up"]);
  await world.spawn("bob");
  await world.json(["export", "ada", "--output", `${world.dir}/ada.tar.gz`]);
  await world.killAll();
  rmSync(world.home.state);
  expect((await world.json(["status", "ada"])).seats).toMatchObject([{ state: "stopped", reasonCode: "exported" }]);
});

test("a database that is deleted under a new daemon loses nothing, and cuts off no tool", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const { pid } = await world.spawn("ada", "--prompt", "hold");
  await tool.begun();
  const daemon = await world.pidOf("daemon");
  rmSync(world.home.state);
  await until(async () => (await world.pidOf("daemon")) !== daemon);
  expect(await world.json(["status"])).toMatchObject({
    seats: [{ name: "ada", pid }],
    problems: [expect.stringContaining("has been deleted")],
  });
  tool.finish();
  await world.untilRequest("the tool finished");
  expect(tool.count()).toBe(1);
});

test.each([["tasks"], ["status"]])(
  "damage under a running daemon is found by %s, and the seat goes on",
  async (command) => {
    const world = await testWorld();
    const { pid } = await world.spawn("ada");
    await until(() => readFileSync(copyOf(world.home)).includes(`"provisional":false`), "a copy with the seat");
    checkpoint(world);
    MISHAPS.overwritten(world.home.state);
    const { exitCode, stderr } = await world.cli([command]);
    if (exitCode !== 0) expect(stderr).toContain("its copy is now in use");
    expect(await world.json(["status"])).toMatchObject({
      seats: [{ name: "ada", pid }],
      problems: [expect.stringContaining("was damaged")],
    });
    expect(await world.json(["send", "ada", "Hello", "--wait"])).toMatchObject({ committedBy: ["ada"] });
  },
);

test.each(["a person", "its own agent"])(
  "a purge by %s leaves none of a seat's mail in the database, its log or its copy",
  async (who) => {
    const world = await testWorld();
    world.script = ({ news }) =>
      news.includes("Leave") ? { call: ["bash", { command: "cotal-pi retire ada --purge" }] } : { say: "Done." };
    const [ada] = [await world.spawn("ada"), await world.spawn("bob")];
    await world.json(["send", "ada", "a private word", "--wait"]);
    await (await world.peer()).dm(ada, "a private word of a peer");
    await world.untilRequest("of a peer");
    await world.json(["down"]);
    await world.json(["up"]);
    expect(filesHolding(world, "a private word")).not.toEqual([]);

    if (who === "a person") await world.json(["retire", "ada", "--purge"]);
    else {
      await world.json(["send", "ada", "Leave, with a private word"]);
      await until(() => !existsSync(seatPaths(world.home, ada.id).folder));
      await until(() => filesHolding(world, "a private word").length === 0, "the mail to be erased", 5000);
    }
    expect(filesHolding(world, "a private word")).toEqual([]);
  },
);

test("a remote mesh's token goes with the last seat there, and is not kept for a plain message", async () => {
  const world = await testWorld();
  const { url } = await startBroker(world, 'authorization { token: "a-long-token" }');
  const env = { COTAL_TOKEN: "a-long-token" };
  await world.json(["spawn", "--name", "ada", "--server", url], { env });
  await world.spawn("bob");
  await world.json(["send", "ada", "Hello", "--wait"]);
  expect(filesHolding(world, "a-long-token")).not.toEqual([]);
  await world.json(["retire", "ada", "--purge"]);
  expect(filesHolding(world, "a-long-token")).toEqual([]);

  await world.json(["send", "#general", "Hello", "--server", url], { env });
  await world.json(["down"]);
  expect(filesHolding(world, "a-long-token")).toEqual([]);
});
