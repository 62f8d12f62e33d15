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

test.each<[string, unknown[], string]>([
  ["spawn", [{ name: "ada", verfy: "npm test" }], 'There is no option "verfy". Did you mean verify?'],
  ["restart", ["ada", { cwd: "." }], 'There is no option "cwd".'],
  ["status", [undefined, { al: true }], "Did you mean all?"],
  ["status", [undefined, { space: "web" }], "so give --mesh too"],
  ["status", [undefined, { mesh: true, all: true }], "Give --mesh or --all, not both."],
  ["up", [undefined, { foreground: true, "dry-run": true }], "not both"],
  ["spawn", [{ resume: "abc" }], "Resuming a session (resume) is not supported"],
  ["spawn", [{ name: 7 }], "--name: must be text."],
  ["spawn", [{ env: "A=1" }], "--env: must be a list."],
  ["spawn", [{ verify: null }], "--verify: must be a shell command."],
  ["spawn", ["ada"], "The options must be an object."],
  ["retire", ["ada", { purge: "no" }], "--purge: must be true or false."],
  ["retire", [{ all: true }], "names: must be text, or a list of texts."],
  ["run", ["Do it", { signal: true }], "signal: must be an AbortSignal."],
  ["send", ["ada"], "send needs its text."],
  ["send", ["ada", 42], "text: must be text or a stream."],
  ["restart", [], "restart needs its name."],
  ["logs", [{ lines: 3 }], "name: must be text."],
  ["report", [{ since: new Date(Number.NaN) }], "--since: must be a time."],
  ["reload", [{ timeout: "1m" }], "Too many arguments. Call it as reload()."],
])("%s with %j is a mistake of usage", async (method, args, message) => {
  await expect(Reflect.get(client, method)(...args)).rejects.toMatchObject({
    code: "usage",
    message: expect.stringContaining(message),
  });
  expect(world.processes()).toEqual([]);
});

test("connect and events check their options too", async () => {
  const usage = expect.objectContaining({ code: "usage", message: expect.stringContaining("Did you mean") });
  await expect(connect({ hom: "here" })).rejects.toThrow(usage);
  expect(() => client.events({ seats: "ada" })).toThrow(usage);
});

const SEAT_LIMITS = [
  ...["dispatch", "stall", "tool", "dialog", "verify"].map((what) => `${what}-timeout`),
  "sleep-after",
  "max-cost",
  "max-task-cost",
  "max-repeats",
];

test.each<[string, unknown[], string]>([
  ...SEAT_LIMITS.map((limit): [string, unknown[], string] => ["spawn", [], limit]),
  ["restart", ["ada"], "max-cost"],
  ["up", [undefined], "budget"],
  ["up", [undefined], "until"],
  ["up", [undefined], "max-awake"],
  ["run", ["Do it"], "timeout"],
  ["send", ["ada", "Hello"], "timeout"],
  ["wait", [], "timeout"],
  ["down", [], "timeout"],
])("%s with %j refuses a zero for %s, and names off", async (method, args, option) => {
  for (const zero of [0, "0", "0s", "0.0h 0m"])
    await expect(Reflect.get(client, method)(...args, { [option]: zero })).rejects.toMatchObject({
      code: "usage",
      message: expect.stringMatching(new RegExp(`^--${option}: .* off\\.$`)),
    });
});

test("off lifts a limit, and a zero that lifts none is taken", async () => {
  expect(await client.wait({ timeout: "off" })).toMatchObject({ openTasks: 0 });
  const restart = client.restart("nobody", { "max-cost": "off", "max-restarts": 0, "restart-delay": 0 });
  await expect(restart).rejects.toMatchObject({ code: "no_such_seat" });
});
