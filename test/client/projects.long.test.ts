import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { dm, say } from "../tasks/crew.ts";

test("a command in a team's folder means that project, and --everywhere means the home", async () => {
  const world = await testWorld();
  world.script = ({ news }) =>
    news.includes("Paint")
      ? dm("operator", "Painted.", { outcome: "done" })
      : news.includes("Plan")
        ? dm("operator", "Which colour?", { outcome: "question" })
        : say("Bye.");
  const folder = (name: string) => ({ cwd: join(world.cwd, name) });
  const team = (name: string) => `notify: cat >> told\nseats:\n  - { name: ${name}, role: ${name}s }\n`;
  world.write("shed/cotal-pi.yaml", team("ada"));
  world.write("shed/roof/tiles", "");
  world.write("shed/barn/cotal-pi.yaml", team("bob"));
  world.write("unused/cotal-pi.yaml", team("eve"));
  const [shed, barn] = [folder("shed/roof"), folder("shed/barn")];
  await world.json(["up"], folder("shed"));
  await world.json(["up"], barn);
  await world.json(["spawn", "--name", "guest"], shed);
  await world.json(["send", "@bobs", "Plan the barn"], barn);
  await world.json(["send", "@adas", "Paint the shed"], shed);

  const seats = async (args: string[], where = {}) => (await world.json(args, where)).seats.map(({ name }) => name);
  expect(await world.cli(["wait"], shed)).toMatchObject({ exitCode: 0 });
  expect(await world.cli(["wait"], barn)).toMatchObject({ exitCode: 1 });
  expect(await world.cli(["wait", "--everywhere"], shed)).toMatchObject({ exitCode: 1 });
  expect(await world.cli(["status", "--check"], shed)).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(/ada[^]*guest[^]*1 more seat outside this project: cotal-pi status --everywhere$/),
  });
  expect(await seats(["status", "--everywhere"], shed)).toEqual(["ada", "bob", "guest"]);
  expect(await seats(["status"])).toEqual(["ada", "bob", "guest"]);
  expect(await world.json(["tasks"], shed)).toMatchObject({ tasks: [{ text: "Paint the shed" }], more: 0 });
  expect((await world.json(["tasks", "--everywhere"], shed)).tasks).toHaveLength(2);
  expect(await world.json(["report"], barn)).toMatchObject({
    counts: { done: 0, asking: 1 },
    seats: [{ name: "bob" }],
  });
  expect(await world.json(["report"], shed)).toMatchObject({ counts: { done: 1, asking: 0 }, needs: [] });

  const told = (name: string) => {
    const file = join(world.cwd, name, "told");
    const lines = existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];
    return lines.map((line) => JSON.parse(line).text);
  };
  await until(() => told("shed").length > 0 && told("shed/barn").length > 1);
  expect([told("shed"), told("shed/barn")]).toEqual([
    ["Your last task has ended. 1 task: 1 done."],
    ["bob asks: Which colour?", "Nothing more can happen without you. 1 task: 1 asking."],
  ]);

  expect(await seats(["retire", "--all", "--purge"], folder("unused"))).toEqual([]);
  expect(await seats(["retire", "--all", "--purge"], shed)).toEqual(["ada", "guest"]);
  expect((await world.json(["tasks"], shed)).tasks).toMatchObject([{ text: "Paint the shed" }]);
  expect(await seats(["retire", "--all", "--everywhere"], shed)).toEqual(["bob"]);
});
