import { cpSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { readTeam } from "../../../src/config/team.ts";
import { readTasks } from "../../../src/tasks/queries.ts";
import type { Move } from "../../../src/terminal/demo/scripted-model.ts";
import { git, repository } from "../../git/repository.ts";
import { testWorld } from "../../support/test-world.ts";
import { ROOT } from "../../support/world.ts";
import { bash, dm, say } from "../../tasks/crew.ts";

test("the team that init writes, which is the example's, builds, checks, reviews and lands a change", async () => {
  const world = await testWorld();
  symlinkSync(join(dirname(process.execPath), "npm"), join(world.bin, "npm"));
  world.write("../.npmrc", "offline=true\naudit=false\nupdate-notifier=false\n");
  repository(world.cwd, {
    "package.json": '{"name": "p", "scripts": {"test": "grep -q 42 answer.txt"}}',
    "package-lock.json": '{"name": "p", "lockfileVersion": 3, "packages": {"": {"name": "p"}}}',
  });
  await world.json(["init"]);
  cpSync(join(ROOT, "examples/team"), join(world.cwd, "example"), { recursive: true });
  const essentials = (file: string) =>
    readTeam(join(world.cwd, file), world.env).groups.map(({ names, request: { spec } }) => {
      return [
        names,
        spec.persona?.body,
        spec.meshTools,
        spec.verify,
        spec.worktree?.setup,
        spec.worktree?.land,
        spec.worktree?.review,
      ];
    });
  expect(essentials("cotal-pi.yaml")).toEqual(essentials("example/cotal-pi.yaml"));

  const done = { outcome: "done" };
  const plays: Record<string, Move[]> = {
    "Split the request": [
      { call: ["cotal_anycast", { role: "builder", text: "Write the answer." }] },
      say("Waiting."),
      dm("operator", "It is written.", done),
    ],
    "Carry out the task": [
      bash("echo 41 > answer.txt; git add -A; git commit -qm Guess"),
      dm("lead", "Written.", done),
      bash("echo 42 > answer.txt; git commit -qam Correct"),
      dm("lead", "Corrected.", done),
    ],
    "You are sent a task": [bash("cat answer.txt"), dm("operator", "Approved", done)],
  };
  world.script = ({ system }) =>
    Object.entries(plays)
      .find(([words]) => system.includes(words))![1]
      .shift() ?? say("Bye.");
  expect(await world.cli(["up"])).toMatchObject({ exitCode: 0 });
  const { stdout } = await world.cli(["send", "lead", "Find the answer.", "--result", "--timeout=200s"]);
  const logs = ["lead", "builder-1", "builder-2", "reviewer"].map((name) => world.log(name)).join("\n");
  expect(stdout, logs).toContain("It is written.");
  expect(git(world.cwd, "show", "cotal/team:answer.txt")).toBe("42");
  expect(git(world.cwd, "log", "--format=%s", "cotal/team")).toBe("Guess\nBegin");
  expect(git(world.cwd, "log", "--format=%s", "main")).toBe("Begin");
  const reviewer = world.requests.filter(({ system }) => system.includes("You are sent a task"));
  expect([reviewer[0]!.news, reviewer[1]!.news.trim()]).toEqual([expect.stringContaining("+42"), "42"]);
  const outcomes = readTasks(world.home, (tasks) => tasks.list({}))!.map(({ seat, state, failedChecks, noChange }) => [
    seat!.replace(/-\d/, ""),
    state,
    failedChecks,
    noChange,
  ]);
  expect(outcomes).toEqual([
    ["lead", "done", 0, true],
    ["builder", "done", 1, false],
    ["reviewer", "done", 0, false],
  ]);
}, 300_000);
