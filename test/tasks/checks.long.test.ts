// A check sees the code as its agent left it, with the agent's variables, and no drain cuts it off.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { repository } from "../git/repository.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { bash, crewIn, dm } from "./crew.ts";

const DONE = { outcome: "done" };
// It judges the code first, and then takes for as long as the test likes.
const CHECK = "[ ! -e broken ]; code=$?; echo run >> runs; until [ -e go ]; do sleep 0.05; done; exit $code";

async function teamWithCheck() {
  const world = await testWorld();
  const crew = await crewIn(world);
  world.write("check.sh", CHECK);
  world.write("ann.md", "---\nname: ann\nrole: builder\n---\nI am ann.\n");
  world.write("cotal-pi.yaml", "seats: { ann: { persona: ./ann.md, verify: sh check.sh } }\n");
  await crew.client.up();
  const has = (name: string) => existsSync(join(world.cwd, name));
  const runs = () => (has("runs") ? readFileSync(join(world.cwd, "runs"), "utf8").split("\n").length - 1 : 0);
  return { world, crew, has, runs };
}

test("a plain message waits for the verdict", async () => {
  const { world, crew, has, runs } = await teamWithCheck();
  crew.plays("ann", dm("operator", "Ready.", DONE), () => bash(has("go") ? "true" : "touch broken"));
  const { id } = await crew.client.send("ann", "Get ready", { task: true });
  await until(() => runs() === 1);
  expect((await crew.client.tasks(id)).tasks).toMatchObject([{ state: "working", phase: "checking" }]);
  const read = crew.client.send("ann", "Change it", { wait: true });
  await world.untilSeat("ann", ({ queued }) => queued === 1 || has("broken"));
  world.write("go", "");
  await read;
  expect((await crew.untilTask(id, "done")).task.phase).toBeNull();
  expect([has("broken"), runs()]).toEqual([false, 1]);
});

test("a check starts again after a person's prompt has made the agent use a tool", async () => {
  const { world, crew, has, runs } = await teamWithCheck();
  crew.plays("ann", dm("operator", "Ready.", DONE), bash("touch broken"));
  const { id } = await crew.client.send("ann", "Get ready", { task: true });
  await until(() => runs() === 1);
  const session = await crew.client.attach("ann");
  await session.prompt("Change it");
  session.detach();
  await until(() => has("broken"));
  world.write("go", "");
  const task = await until(async () => (await crew.client.tasks(id)).tasks.find(({ endedAt }) => endedAt));
  expect(task).toMatchObject({ state: "unanswered", failedChecks: 1 });
});

type Client = Awaited<ReturnType<typeof crewIn>>["client"];

async function endForeground(client: Client, world: World) {
  const team = world.cli(["up", "--foreground"]);
  await until(async () => (await client.status()).supervisor?.pid === team.pid);
  team.kill("SIGTERM");
  expect((await team).exitCode).toBe(0);
}

test.each<[string, (client: Client, world: World) => Promise<unknown>]>([
  ["SIGTERM", endForeground],
  ["retire --drain", (client) => client.retire("ann", { drain: true })],
  ["down --drain", (client) => client.down({ drain: true })],
  ["the deadline", (client) => client.up(undefined, { until: "1s" })],
])("%s waits for the check of a finished task, and its sender gets the outcome", async (_, drain) => {
  const { world, crew, has, runs } = await teamWithCheck();
  const peer = await world.peer();
  crew.plays("ann", bash("touch begun; until [ -e finish ]; do sleep 0.05; done"), dm("tester", "Built.", DONE));
  const id = await peer.anycast("builder", "Build it");
  await until(() => has("begun"));
  const drained = drain(crew.client, world);
  await world.untilSeat("ann", ({ afterTurn }) => afterTurn);
  world.write("finish", "");
  const isAtRest = ({ state }: { state: string }) => state === "stopped" || state === "retired";
  const seat = await world.untilSeat("ann", (now) => isAtRest(now) || (runs() === 1 && now.state === "idle"));
  expect(seat.afterTurn).not.toBeNull();
  world.write("go", "");
  await drained;
  await world.untilSeat("ann", isAtRest);
  expect((await crew.client.tasks(id)).tasks).toMatchObject([{ state: "done", seat: "ann" }]);
  expect(await until(() => peer.dms[0])).toMatchObject({ replyTo: id });
  expect(runs()).toBe(1);
});

test("a check has the git identity and the other variables of its agent", async () => {
  const world = await testWorld();
  const crew = await crewIn(world);
  repository(world.cwd);
  const dump = (name: string) => `env | grep -E '^(GIT_|PATH=|EDITOR=|PAGER=)' | sort > ${world.dir}/${name}.env`;
  await crew.spawn("ann", { worktree: true, verify: dump("check") });
  crew.plays("ann", bash(dump("agent")), dm("operator", "Ready.", DONE));
  await crew.client.send("ann", "Get ready", { result: true });
  // Pi puts the folder of its own helpers first.
  const seenBy = (name: string) =>
    readFileSync(join(world.dir, `${name}.env`), "utf8").replace(`${world.agent}/bin:`, "");
  expect(seenBy("agent")).toContain("GIT_AUTHOR_NAME=ann");
  expect(seenBy("check")).toBe(seenBy("agent"));
});
