import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { seatPaths } from "../../src/seat/store.ts";
import { readTasks } from "../../src/tasks/queries.ts";
import { cableTo } from "../mesh/hosts/fleet.ts";
import { startBroker } from "../support/broker.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { dm, say } from "../tasks/crew.ts";

const stored = (world: World) => readTasks(world.home, (tasks) => tasks.list()) ?? [];
const shown = (world: World, text: string) => occurrences(world.requests.map(({ news }) => news).join(), text);
const untilStates = (world: World, ...states: string[]) =>
  until(
    () =>
      stored(world)
        .map(({ state }) => state)
        .join() === states.join(),
    () => `the tasks to be ${states.join()}: ${JSON.stringify(stored(world))}`,
  );

function answering(world: World, outcome: string) {
  world.script = ({ news }) => (news.includes("Sweep") ? dm("operator", "Swept?", { outcome }) : say("Bye."));
}

/** A seat whose line to the broker can be cut, so that a command stands between storing its message and publishing it. */
async function onRemoteMesh() {
  const world = await testWorld();
  const broker = await startBroker(world);
  const cable = await cableTo(world, broker.port);
  await world.spawn("ada", "--server", cable.url);
  await world.json(["send", "ada", "Hello", "--wait"]);
  /** Kills a command once it has stored something that the broker has not confirmed. */
  const killInPublishing = async (args: string[], onTheWire: string, isStored: () => boolean) => {
    const loss = cable.cutAtSending(onTheWire);
    const command = world.cli(args);
    await loss;
    expect(isStored()).toBe(true);
    command.kill("SIGKILL");
    await command;
  };
  return { world, cable, killInPublishing };
}

test.each(["the command", "the command and the daemon"])(
  "a task is sent although %s died between storing and publishing",
  async (who) => {
    const { world, cable, killInPublishing } = await onRemoteMesh();
    answering(world, "done");
    await killInPublishing(
      ["send", "ada", "Sweep the yard", "--task"],
      "expectReply",
      () => stored(world).length === 1,
    );
    if (who.includes("daemon")) process.kill(await world.pidOf("daemon"), "SIGKILL");
    cable.mend();
    await untilStates(world, "done");
    expect(shown(world, "Sweep the yard")).toBe(1);
  },
);

test.each([
  ["ada", "purged"],
  ["@crew", "purged"],
  ["ada", "deleted"],
])("a task for %s is sent again when the broker's store has been %s", async (target, how) => {
  const world = await testWorld();
  answering(world, "done");
  await world.spawn("ada", "--role", "crew");
  await world.json(["pause", "ada"]);
  await world.json(["send", target, "Sweep the yard", "--task"]);
  if (how === "purged") {
    await world.json(["link"]);
    const { jsm, nc } = await world.peer();
    for (const stream of ["DM_main", "TASK_main"]) await jsm.streams.purge(stream);
    await nc.close();
  } else {
    await world.json(["down"]);
    rmSync(world.home.broker, { recursive: true });
  }
  await world.json(["resume", "ada"]);
  await untilStates(world, "done");
  expect(shown(world, "Sweep the yard")).toBe(1);
});

test("several retry at once, or a killed one and then another, have the task done once", async () => {
  const { world, cable, killInPublishing } = await onRemoteMesh();
  answering(world, "failed");
  const { id } = await world.json(["send", "ada", "Sweep the yard", "--task"]);
  await untilStates(world, "failed");
  await world.untilSeat("ada", "idle");
  const tries = await Promise.all([1, 2, 3].map(() => world.cli(["retry", id])));
  expect(tries.filter(({ exitCode }) => exitCode === 0)).toHaveLength(1);
  await untilStates(world, "failed", "failed");
  await world.untilSeat("ada", "idle");

  answering(world, "done");
  const second = stored(world)[1]!.id;
  await killInPublishing(["retry", second], "expectReply", () => stored(world).length === 3);
  cable.mend();
  expect((await world.cli(["retry", second])).exitCode).not.toBe(0);
  await untilStates(world, "failed", "failed", "done");
  expect(shown(world, "Sweep the yard")).toBe(3);
});

test("of several answers at once, or a killed one and then another, the agent gets one", async () => {
  const { world, cable, killInPublishing } = await onRemoteMesh();
  answering(world, "question");
  await world.json(["send", "ada", "Sweep something", "--task"]);
  await untilStates(world, "asking");
  await world.untilSeat("ada", "idle");
  const held = Promise.withResolvers<void>();
  world.script = async ({ news }) =>
    news.includes("the hall")
      ? (await held.promise, dm("operator", "And then?", { outcome: "question" }))
      : say("Bye.");
  const tries = await Promise.all([1, 2, 3].map(() => world.cli(["answer", "ada", "the hall"])));
  expect(tries.filter(({ exitCode }) => exitCode === 0)).toHaveLength(1);
  held.resolve();
  await untilStates(world, "asking");
  await world.untilSeat("ada", "idle");

  world.script = ({ news }) =>
    news.includes("the porch") ? dm("operator", "Swept.", { outcome: "done" }) : say("Bye.");
  await killInPublishing(["answer", "ada", "the porch"], "the porch", () => stored(world)[0]!.state !== "asking");
  cable.mend();
  expect((await world.cli(["answer", "ada", "the porch"])).exitCode).not.toBe(0);
  await untilStates(world, "done");
  expect([shown(world, "the hall"), shown(world, "the porch")]).toEqual([1, 1]);
});

test("four run at a time all succeed, and leave no process", { timeout: 240_000 }, async () => {
  const world = await testWorld();
  answering(world, "done");
  const twice = async () => [await world.cli(["run", "Sweep"]), await world.cli(["run", "Sweep again"])];
  const runs = (await Promise.all([1, 2, 3, 4].map(twice))).flat();
  for (const { exitCode, stdout, stderr } of runs) expect([exitCode, stdout], stderr).toEqual([0, "Swept?"]);
  expect(world.processes()).toEqual([]);
});

test.each([[["retire", "ada", "--purge"]], [["down"]]])(
  "%j finishes although the seat's env.json is damaged",
  async (args) => {
    const world = await testWorld();
    const { id } = await world.spawn("ada", "--verify", "true");
    writeFileSync(seatPaths(world.home, id).env, "{ torn");
    await world.json(args);
    await until(
      () => world.processes().length === 0,
      () => JSON.stringify(world.processes()),
    );
    expect(readdirSync(world.home.seats)).toEqual(args.includes("down") ? [id] : []);
  },
);

test("what another host has done is done in status and the report, although nobody has run inbox", async () => {
  const [world, other] = [await testWorld(), await testWorld()];
  const broker = await startBroker(world);
  answering(other, "done");
  await world.spawn("ada", "--server", broker.url);
  await other.spawn("bob", "--server", broker.url, "--role", "crew");
  await world.json(["send", "@crew", "Sweep the yard"]);
  await untilStates(world, "done");
  expect(await world.json(["report"])).toMatchObject({ counts: { done: 1, queued: 0 } });
  expect(await world.json(["status"])).toMatchObject({ openTasks: 0 });
});

test.each(["status", "report", "tasks"])("%s shows what a peer has done while no daemon ran", async (command) => {
  const world = await testWorld();
  const broker = await startBroker(world);
  const peer = await world.peer({ servers: broker.host });
  const { id } = await world.json(["send", peer.id, "Sweep the yard", "--task", "--server", broker.url]);
  const { from } = await until(() => peer.dms[0]);
  await until(() => world.processes().every(({ pid }) => pid === broker.pid));
  await peer.dm({ principal: from.id }, "Swept.", { replyTo: id });
  const done = { status: { openTasks: 0 }, report: { counts: { done: 1 } }, tasks: { tasks: [{ state: "done" }] } };
  expect(await world.json([command])).toMatchObject(done[command as keyof typeof done]);
});
