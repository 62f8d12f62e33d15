import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "cotal-pi/client";
import { expect, test } from "vitest";
import { GRACE_MS } from "../../../src/api/team-limits.ts";
import { SEAT_MARKER } from "../../../src/process/table.ts";
import { withState } from "../../support/state.ts";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";
import type { World } from "../../support/world.ts";

const DOLLAR = { input: 100, output: 1 };
const PRICED = { model: { cost: { input: 10_000, output: 0, cacheRead: 0, cacheWrite: 0 } } };
const actions = ({ seats }: { seats: { action: string; code?: string }[] }) =>
  seats.map(({ action, code }) => code ?? action);

/** Pi's child looks like a second Pi until it has become a shell, so seats are counted and not processes. */
function seatsWithPi(world: World) {
  const marks = world.processes().flatMap(({ pid, command }) => {
    try {
      const variables = /^pi\b/.test(command) ? readFileSync(`/proc/${pid}/environ`, "utf8").split("\0") : [];
      return variables.filter((each) => each.startsWith(`${SEAT_MARKER}=`));
    } catch {
      return [];
    }
  });
  return new Set(marks).size;
}

test("a budget stops the team with its mail kept, through a power cut, and caps set by hand outlast up", async () => {
  const world = await testWorld(PRICED);
  const client = await connect({ env: world.env, cwd: world.cwd });
  const team = (cap: number) =>
    world.write(
      "cotal-pi.yaml",
      `budget: 5\nnotify: cat >> told\ndefaults: { max-cost: ${cap} }\nseats: { ada: , bob: }\n`,
    );
  team(50);
  expect((await world.cli(["up", "--dry-run"])).stdout).toMatch(/\nstarted +ada, bob\nlimits +\$0.00 spent of \$5$/);
  expect(existsSync(world.home.root)).toBe(false);
  await client.up();
  world.script = () => ({ say: "Done.", usage: DOLLAR });
  await client.send("bob", "one request", { wait: true });
  await world.killAll();

  world.script = () => ({ call: ["bash", { command: `echo ${world.requests.length}` }], usage: DOLLAR });
  await client.up();
  await client.send("ada", "work without end");
  const stopped = { reasonCode: "budget", needsPerson: true, reason: expect.stringContaining("--budget USD") };
  expect(await world.untilSeat("ada", "stopped")).toMatchObject({ ...stopped, queued: 1 });
  expect(await world.untilSeat("bob", "stopped")).toMatchObject(stopped);
  expect(actions(await client.up(undefined, { "dry-run": true }))).toEqual(["budget", "budget"]);
  expect(actions(await client.up())).toEqual(["budget", "budget"]);
  await expect(client.restart("ada")).rejects.toMatchObject({ code: "budget" });
  expect((await world.cli(["send", "bob", "Later"])).stderr).toMatch(/waits for: cotal-pi up .*--budget USD$/);
  expect(world.requests).toHaveLength(5);
  const told = join(world.cwd, "told");
  await until(() => existsSync(told));
  await client.down();
  expect(readFileSync(told, "utf8").match(/reaches its budget/g)).toHaveLength(1);

  world.script = () => ({ say: "Done.", usage: DOLLAR });
  await client.pause("bob");
  expect((await client.up(undefined, { budget: 20, "dry-run": true })).warnings).toContain(
    "The budget starts again from nothing. The $5.00 spent so far no longer counts.",
  );
  expect(actions(await client.up(undefined, { budget: 20 }))).toEqual(["resumed", "paused"]);
  await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
  await client.restart("ada", { "max-cost": 70 });
  expect(await client.up()).toMatchObject({
    seats: [{ action: "unchanged", detail: "keeps max-cost 70, as set by hand" }, {}],
    limits: { budgetUsd: 20, spentUsd: 1 },
  });
  team(60);
  expect(actions(await client.up(undefined, { "dry-run": true }))).toEqual(["updated", "paused"]);
  expect((await world.seat("ada"))?.maxCostUsd).toBe(70);
  await client.up();
  expect((await world.seat("ada"))?.maxCostUsd).toBe(60);
});

test("a seat makes no request while the team's spending cannot be saved", async () => {
  const world = await testWorld(PRICED);
  const client = await connect({ env: world.env, cwd: world.cwd });
  world.script = () =>
    world.requests.length === 1
      ? { call: ["bash", { command: "true" }], usage: DOLLAR }
      : { say: "Done.", usage: DOLLAR };
  world.write("cotal-pi.yaml", "budget: 5\nseats: { ada: }\n");
  await client.up();
  const refusal = "CREATE TRIGGER refusal BEFORE INSERT ON spending BEGIN SELECT raise(ABORT, 'no room'); END";
  withState(world.home, (database) => database.exec(refusal));
  await client.send("ada", "work");
  await world.untilSeat("ada", ({ pid, reason }) => pid === null && reason?.includes("spending can be saved"));
  expect(world.requests).toHaveLength(1);
  withState(world.home, (database) => database.exec("DROP TRIGGER refusal"));
  await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
  expect((await client.status()).teams).toMatchObject([{ spentUsd: 2 }]);
});

test("until lets a turn finish, cuts off one that outlasts the grace, and holds through a killed daemon", async () => {
  const world = await testWorld();
  const client = await connect({ env: world.env, cwd: world.cwd });
  const turn = Promise.withResolvers<{ say: string }>();
  world.script = ({ news }) => (news.includes("short job") ? turn.promise : new Promise(() => undefined));
  world.write(
    "cotal-pi.yaml",
    "until: 8h\nnotify: cat >> told\nseats: { ada: { prompt: short job }, bob: { prompt: endless job } }\n",
  );
  await client.up();
  await until(() => world.requests.length === 2);
  await client.up(undefined, { until: "1s" });
  await world.untilSeat("ada", ({ afterTurn }) => afterTurn === "stop");
  await client.send("ada", "too late");
  turn.resolve({ say: "Finished it." });
  expect(await world.untilSeat("ada", "stopped")).toMatchObject({
    reasonCode: "deadline",
    needsPerson: false,
    queued: 1,
  });
  expect([world.log("ada"), (await world.seat("bob"))?.state]).toEqual([
    expect.stringContaining("Finished it."),
    "working",
  ]);

  // The grace passes while no daemon runs.
  const daemon = await world.pidOf("daemon");
  const earlier = "UPDATE periods SET body = json_set(body, '$.limits.until.at', (body ->> '$.limits.until.at') - ?)";
  withState(world.home, (database) => database.run(earlier, GRACE_MS));
  process.kill(daemon, "SIGKILL");
  expect(await world.untilSeat("bob", "stopped")).toMatchObject({ reasonCode: "deadline", pid: null });
  expect(actions(await client.up())).toEqual(["deadline", "deadline"]);
  expect(world.requests).toHaveLength(2);

  // Only work that is left over needs a person, who is told once for the whole team.
  expect((await world.cli(["status", "--check"])).exitCode).toBe(0);
  for (const name of ["ada", "bob"]) await client.send(name, "left over", { task: true });
  expect(await world.cli(["wait", "--timeout", "30s"])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/^! ada and 1 more .*time is up.* --until 1s$/),
  });
  expect((await world.cli(["status", "--check"])).exitCode).toBe(1);
  await until(() => existsSync(join(world.cwd, "told")));
  await client.down();
  expect(JSON.parse(readFileSync(join(world.cwd, "told"), "utf8")).text).toContain("with tasks still open");
});

test("with max-awake 1, sleepers take turns, wait for each other's mail, and leave a background job alone", async () => {
  const world = await testWorld();
  const client = await connect({ env: world.env, cwd: world.cwd });
  world.write(
    "cotal-pi.yaml",
    "max-awake: 1\nseats:\n  - { name: w, count: 3, sleep-after: 1h, subscribe: general }\n",
  );
  const held = Promise.withResolvers<{ say: string }>();
  world.script = ({ news }) => {
    if (news.includes("hold on")) return held.promise;
    if (news.includes("start a job")) return { call: ["bash", { command: "sleep 9000 >/dev/null 2>&1 &" }] };
    if (news.includes("ask w-2")) return { call: ["cotal_dm", { to: "w-2", text: "a question" }] };
    return news.includes("a question") ? { call: ["cotal_dm", { to: "w-1", text: "the answer" }] } : { say: "Done." };
  };
  await client.up();
  let most = 0;
  const count = setInterval(() => {
    most = Math.max(most, seatsWithPi(world));
  }, 100);
  world.onClose(() => clearInterval(count));

  // A seat with more mail of its own still lets the others go first.
  await client.send("w-1", "hold on");
  await world.untilRequest("hold on");
  await client.send("#general", "roll call");
  for (const name of ["w-2", "w-3"]) await world.untilSeat(name, ({ reason }) => reason?.includes("max-awake"));
  held.resolve({ say: "Done." });
  await until(() => world.requests.filter(({ news }) => news.includes("roll call")).length === 3);
  const readers = (await client.logs()).entries.filter(
    ({ kind, text }) => kind === "mail" && text.includes("roll call"),
  );
  expect(readers.map(({ seat }) => seat).indexOf("w-1")).toBe(2);

  await client.send("w-1", "ask w-2");
  await world.untilRequest("the answer");
  await client.send("w-1", "start a job", { wait: true });
  const job = await until(() => world.processes().find(({ command }) => command === "sleep 9000"));
  await client.send("w-2", "after the job");
  await world.untilSeat("w-2", ({ reason }) => reason?.includes("max-awake"));
  await client.send("w-1", "still there?", { wait: true });
  expect([world.processes().some(({ pid }) => pid === job.pid), (await world.seat("w-2"))?.pid]).toEqual([true, null]);
  process.kill(job.pid, "SIGKILL");
  await world.untilRequest("after the job");
  expect(most).toBe(1);
});
