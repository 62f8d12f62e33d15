import { once } from "node:events";
import { afterAll, beforeAll, expect, test } from "vitest";
import { type Client, connect } from "cotal-pi/client";
import { World } from "../support/world.ts";
import { bigNight, type StoredHome } from "./report/stored-home.ts";

let world: World;
let night: StoredHome;
let client: Client;

beforeAll(async () => {
  world = await World.create();
  night = bigNight(3, 400);
  world.env.COTAL_PI_HOME = night.dir;
  world.env.SOME_TOKEN = "module 777";
  client = await connect({ env: world.env, cwd: world.cwd });
});
afterAll(async () => {
  await world.close();
  await night.close();
});

test("a list that is streamed has the bytes of the whole result", async () => {
  const results = {
    tasks: await client.tasks(),
    "tasks -n 120": await client.tasks(undefined, { limit: 120 }),
    "tasks --state parked": await client.tasks(undefined, { state: "parked" }),
    logs: await client.logs(),
  };
  expect([results.tasks.tasks.length, results["tasks -n 120"].more]).toEqual([1200, 1080]);
  expect(JSON.stringify(results.tasks)).toContain("Port [secret]");
  for (const [line, result] of Object.entries(results))
    expect((await world.cli([...line.split(" "), "--json"])).stdout, line).toBe(JSON.stringify(result, null, 2));
});

test("the next page is read only once the last one has been taken", async () => {
  const ids: string[] = [];
  const last = (await client.tasks(undefined, { state: "asking" })).tasks.at(-1)!.id;
  const onTasks = async (page: { id: string }[]) => {
    ids.push(...page.map(({ id }) => id));
    await Promise.resolve();
    night.tasks.apply(last, { type: "stopped", state: "cancelled", reason: "Not needed." });
  };
  expect(await client.tasks(undefined, { state: "asking,done", onTasks })).toEqual({ tasks: [], more: 0 });
  expect([ids.length > 1000, ids.includes(last)]).toEqual([true, false]);
});

test.each(["tasks --json", "logs --json", "logs --follow", "tasks --watch"])(
  "%s ends quietly when its reader has gone",
  async (line) => {
    const command = world.cli(line.split(" "));
    await once(command.stdout!, "data");
    command.stdout!.destroy();
    expect(await command).toMatchObject({ exitCode: 0, stderr: "" });
  },
);

test("a failure in the middle of a list leaves JSON that says so", async () => {
  night.store.run("UPDATE tasks SET body = json_remove(body, '$.text') WHERE seq = 1000");
  const { stdout, exitCode } = await world.cli(["tasks", "--json"]);
  const { tasks, error } = JSON.parse(String(stdout));
  expect([exitCode, tasks.length > 0, error.code]).toEqual([1, true, "damaged_record"]);
});
