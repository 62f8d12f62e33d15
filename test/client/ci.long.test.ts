import { existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { git, repository } from "../git/repository.ts";
import { holdInTool, PRICED } from "../support/held-tool.ts";
import { IN_OWN_NAMESPACE, requires } from "../support/requirements.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { CLI } from "../support/world.ts";

const answer = (text: string, outcome = "done") => ({ call: ["cotal_dm", { to: "operator", text, outcome }] });

test(
  "run prints the answer, exits 0 only for a task that is done, and leaves nothing behind",
  { timeout: 240_000 },
  async () => {
    const world = await testWorld({ model: PRICED });
    world.script = ({ news, messages }) => {
      if (news.includes("Fix it")) return answer("Fixed, I think.");
      if (news.includes("is not done"))
        return { call: ["bash", { command: "touch fixed; setsid sleep 9000 >/dev/null 2>&1 & echo mended" }] };
      if (news.includes("mended")) return answer("Really fixed.");
      if (news.includes("Guess")) return answer("Which one?", "question");
      if (news.includes("Hang")) return { call: ["bash", { command: "sleep 9000" }] };
      if (news.includes("Log in")) return { status: 401, error: "Invalid API key" };
      return messages.some(({ text }) => text.includes("Spend"))
        ? { call: ["bash", { command: "date +%N" }], usage: { input: 100, output: 1 } }
        : { say: "Done." };
    };
    const run = async (...args: string[]) => {
      const result = await world.cli(["run", ...args]);
      expect(world.processes()).toEqual([]);
      return result;
    };
    expect(await run("Fix it", "--verify", "test -e fixed", "--max-cost", "20", "--timeout", "30m")).toMatchObject({
      exitCode: 0,
      stdout: "Really fixed.",
      stderr: expect.stringMatching(/touch fixed[^]*Now retired\. Its task has ended\./),
    });
    expect(await world.cli(["run", "-"], { input: "Guess" })).toMatchObject({ exitCode: 1, stdout: "Which one?" });
    const codeOf = async (...args: string[]) => JSON.parse((await run(...args, "--json")).stdout).error.code;
    expect(await codeOf("Spend", "--max-cost", "2")).toBe("cost_cap");
    expect(await codeOf("Log in", "--retry-delay", "10ms")).toBe("needs_person");

    const hanging = world.cli(["run", "Hang"]);
    await until(() => world.processes().some(({ command }) => command === "sleep 9000"));
    hanging.kill();
    expect([(await hanging).exitCode, world.processes()]).toEqual([1, []]);
    expect(await codeOf("Hang", "--timeout", "1ms")).toBe("timeout");
    expect((await world.json(["tasks"])).tasks).toMatchObject([
      { state: "done" },
      { state: "failed", reason: expect.stringContaining("Which one?") },
      { state: "failed", reason: expect.stringMatching(/reaches its cost cap of \$2\.$/) },
      { state: "failed", reason: expect.stringContaining("Invalid API key") },
      { state: "cancelled" },
    ]);
  },
);

test("a run that starts during a drain finishes its turn too", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  const holding = world.script;
  const waits = "touch begun; while [ ! -e go ]; do sleep 0.05; done; echo released";
  world.script = (request) => {
    if (request.news.includes("released")) return answer("Waited.");
    return request.news.includes("Wait here") ? { call: ["bash", { command: waits }] } : holding(request);
  };
  await world.spawn("ada", "--prompt", "hold");
  await tool.begun();
  const down = world.cli(["down", "--drain"]);
  await world.untilSeat("ada", ({ afterTurn }) => afterTurn === "stop");
  const run = world.cli(["run", "Wait here", "--name", "late"]);
  await until(() => existsSync(join(world.cwd, "begun")));
  tool.finish();
  await world.untilSeat("late", ({ afterTurn }) => afterTurn === "retire");
  world.write("go", "");
  expect(await run).toMatchObject({ exitCode: 0, stdout: "Waited." });
  expect((await down).exitCode).toBe(0);
});

test("a run in a worktree that is interrupted says which branch has its work", async () => {
  const world = await testWorld();
  repository(world.cwd);
  world.script = () => ({ call: ["bash", { command: "touch half; git add half; git commit -qm Half; sleep 9000" }] });
  const run = world.cli(["run", "Begin", "--worktree"]);
  await until(() => world.processes().some(({ command }) => command === "sleep 9000"));
  run.kill("SIGINT");
  const [branch = ""] = /(?<=Kept .*)cotal-task\/\w+/.exec((await run).stderr) ?? [];
  expect(git(world.cwd, "log", "-1", "--format=%s", branch)).toBe("Half");
});

test("up --foreground drains on SIGTERM and retires nothing, and the next start goes on", async () => {
  const world = await testWorld();
  const tool = holdInTool(world);
  world.write("cotal-pi.yaml", "seats:\n  - { name: ada, prompt: hold }\n");
  // As a probe would after a crash, this has a daemon run the team already.
  await world.json(["up"]);
  const before = (await world.seat("ada"))!;
  await tool.begun();
  const team = world.cli(["up", "--foreground"]);
  await until(async () => (await world.json(["status"])).supervisor?.pid === team.pid);
  expect((await world.cli(["up", "--foreground"])).stderr).toContain(`in the foreground, in pid ${team.pid}`);
  team.kill("SIGTERM");
  await world.untilSeat("ada", ({ afterTurn }) => afterTurn === "stop");
  tool.finish();
  expect(await team).toMatchObject({ exitCode: 0, stdout: expect.stringMatching(/ada +result +the tool finished/) });
  expect([await world.seat("ada"), world.processes(), tool.count()]).toMatchObject([{ state: "stopped" }, [], 1]);

  const again = world.cli(["up", "--foreground"]);
  expect(await world.untilSeat("ada", "idle")).toMatchObject({ sessionId: before.sessionId });
  await world.json(["down"]);
  expect([(await again).exitCode, world.processes()]).toEqual([0, []]);
});

test("as the first process of a container, --until-idle exits with 0 only if every task is done", async () => {
  requires("namespaces");
  const world = await testWorld();
  world.write("cotal-pi.yaml", "seats:\n  - { name: ada, role: builder }\n");
  world.script = ({ news }) => {
    if (news.includes("Build")) return { call: ["bash", { command: "(sleep 0.1 &); echo built" }] };
    if (news.includes("built")) return answer("It is built.");
    return news.includes("Break") ? answer("It cannot be done.", "failed") : { say: "Done." };
  };
  const contained = async () => {
    await until(() => world.processes().length === 0);
    const command = [process.execPath, CLI, "up", "--foreground", "--until-idle"];
    return execa("unshare", [...IN_OWN_NAMESPACE, ...command], {
      cwd: world.cwd,
      env: world.env,
      extendEnv: false,
      reject: false,
    });
  };
  await world.json(["send", "@builder", "Break it"]);
  await world.json(["send", "@biulder", "Nobody gets this"]);
  expect(await contained()).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("1 queued, 1 failed") });

  await world.json(["cancel", (await world.json(["tasks", "--state", "open"])).tasks[0].id]);
  await world.json(["send", "@builder", "Build one"]);
  await world.json(["send", "@builder", "Build two"]);
  expect(await contained()).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("2 done") });
});

test("up --foreground starts no seat of another project, and says what stopped its own", async () => {
  const world = await testWorld();
  await world.spawn("other");
  await world.json(["down"]);
  world.write("cotal-pi.yaml", "seats: [{ name: ada }]\n");
  const { seats } = await world.json(["up", "--foreground", "--until-idle"]);
  expect(seats).toEqual([{ name: "ada", action: "started" }]);
  expect((await world.seat("ada"))?.reason).toContain("Stopped by the end of up --foreground");
});

test("wait gives up on a task that no seat is there for", { timeout: 120_000 }, async () => {
  const world = await testWorld();
  await world.json(["send", "@buidler", "Fix it"]);
  expect(await world.cli(["wait"])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/^Gave up waiting[^]*Tasks wait for @buidler/),
  });
});
