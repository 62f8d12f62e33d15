import { connect } from "cotal-pi/client";
import { afterAll, expect, test } from "vitest";
import { World } from "../support/world.ts";

const world = await World.create();
const client = await connect({ env: world.env, cwd: world.cwd });
afterAll(() => world.close());

test.each([
  ["max-cost", () => client.spawn({ name: "ada", maxCost: 5 })],
  ["max-task-cost", () => client.run("Do it", { max_task_cost: 5 })],
  ["dry-run", () => client.up(undefined, { "--dry-run": true })],
])("another spelling of %s is refused before anything starts", async (flag, call) => {
  await expect(call()).rejects.toMatchObject({ code: "usage", message: expect.stringContaining(`try "${flag}"`) });
  expect(world.processes()).toEqual([]);
});
