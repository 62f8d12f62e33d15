import { cpSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import type { Task } from "../../../src/api/task.ts";
import { readTeam } from "../../../src/config/team.ts";
import { readTasks } from "../../../src/tasks/queries.ts";
import type { Move } from "../../../src/terminal/demo/scripted-model.ts";
import { git, repository } from "../../git/repository.ts";
import { testWorld } from "../../support/test-world.ts";
import { until } from "../../support/until.ts";
import { ROOT } from "../../support/world.ts";
import { bash, dm, say } from "../../tasks/crew.ts";

test("the team that init writes, which is the example's, builds, checks, reviews and merges a change", async () => {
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
      return [names, spec.persona?.body, spec.verify, spec.worktree?.setup];
    });
  expect(essentials("cotal-pi.yaml")).toEqual(essentials("example/cotal-pi.yaml"));

  let builder = "";
  const done = { outcome: "done" };
  const wait = say("Waiting.");
  const plays: Record<string, (Move | ((news: string) => Move))[]> = {
    "You lead": [
      { call: ["cotal_anycast", { role: "builder", text: "Write the answer." }] },
      wait,
      () => bash(`git merge --no-ff -m Merge cotal/${builder}`),
      dm("operator", "It is on cotal/lead.", done),
    ],
    "a branch of your own": [
      bash(
        "git merge -q cotal/lead; echo 41 > answer.txt; git add -A; git commit -qm Guess; git branch --show-current",
      ),
      (news) => {
        builder = /cotal\/(builder-\d)/.exec(news)![1]!;
        return { call: ["cotal_anycast", { role: "reviewer", text: `Review cotal/${builder}.` }] };
      },
      wait,
      dm("lead", "See my branch.", done),
      wait,
      bash("echo 42 > answer.txt; git commit -qam Correct"),
      dm("lead", "See my branch again.", done),
    ],
    "asked to review": [() => bash(`git diff cotal/lead...cotal/${builder}`), () => dm(builder, "Approved", done)],
  };
  world.script = ({ system, news }) => {
    const move =
      Object.entries(plays)
        .find(([words]) => system.includes(words))![1]
        .shift() ?? say("Bye.");
    return typeof move === "function" ? move(news) : move;
  };
  expect(await world.cli(["up"])).toMatchObject({ exitCode: 0, stderr: "" });
  const { stdout } = await world.cli(["send", "lead", "Find the answer.", "--result", "--timeout=90s"]);
  const logs = ["lead", "builder-1", "builder-2", "reviewer"].map((name) => world.log(name)).join("\n");
  expect(stdout, logs).toContain("It is on cotal/lead.");
  expect(git(world.cwd, "show", "cotal/lead:answer.txt")).toBe("42");
  expect(git(world.cwd, "log", "--format=%s", "main")).toBe("Begin");
  expect(world.requests.some(({ news }) => news.includes("+41"))).toBe(true);

  const outcomes = () =>
    readTasks(world.home, (tasks) => tasks.list({}))!
      .map(({ seat, state, failedChecks, commits }) =>
        [seat, state, failedChecks, ...commits.map((c) => c.subject)].join(" "),
      )
      .sort();
  await until(
    () => outcomes().join().includes("Merge"),
    () => outcomes().join(),
  );
  expect(outcomes()).toEqual([`${builder} done 1 Guess Correct`, "lead done 0 Merge", "reviewer done 0"]);

  const { tasks } = await world.json(["tasks"]);
  const built = tasks.find((task: Task) => task.seat === builder);
  expect((await world.cli(["tasks", built.id])).stdout).toMatch(/commits +\w{8} Guess\n +\w{8} Correct/);
  await world.json(["down"]);
  const report = await world.cli(["report", "--html", "../report.html"]);
  expect(report.stdout).toContain("BRANCHES\n  cotal/lead: 3 commits ahead of main, 1 file changed\n");
  expect(readFileSync(join(world.dir, "report.html"), "utf8")).toMatch(
    /\w{8} Correct[^]*cotal\/lead: 3 commits.*\nanswer.txt/,
  );
}, 300_000);
