import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { PI_VERSIONS } from "../support/world.ts";

/** Each request of the scripted model costs $1. */
const model = { cost: { input: 10_000, output: 0, cacheRead: 0, cacheWrite: 0 } };
const usage = (total: number) =>
  JSON.stringify({
    input: 0,
    output: 0,
    cacheRead: 0,
    cacheWrite: 0,
    totalTokens: 0,
    cost: { input: total, output: 0, cacheRead: 0, cacheWrite: 0, total },
  });

test("the cap counts a sub-agent's usage and Pi's usage entries", async () => {
  const world = await testWorld({ model });
  world.extension(
    "spender",
    `pi.registerTool({ name: "delegate", label: "", description: "", parameters: { type: "object", properties: {} },
      execute: async () => {
        pi.appendUsage({ kind: "search", provider: "scripted", model: "model", usage: ${usage(0.5)} });
        return { content: [{ type: "text", text: "ok" }], details: {}, usage: ${usage(2)} };
      } });`,
  );
  world.script = () => ({ call: ["delegate", {}] });
  await world.spawn("ada", "--max-cost", "6", "--prompt", "Go on for ever");
  expect(await world.untilSeat("ada", "stopped")).toMatchObject({ reasonCode: "cost_cap", costUsd: 7 });
  expect(world.requests).toHaveLength(2);
});

test.each(PI_VERSIONS)(
  "on Pi %s a slash command as the prompt runs once, and what is spent at a crash or outside the seat counts once",
  async (pi) => {
    const world = await testWorld({ pi, model });
    const runs = join(world.dir, "runs");
    world.extension(
      "setup",
      `pi.registerCommand("setup", { handler: async (args) => fs.appendFileSync(${JSON.stringify(runs)}, args) });
      pi.on("turn_start", (_, { sessionManager: manager }) => { const append = manager.appendMessage.bind(manager);
        manager.appendMessage = (message) => { const id = append(message);
          if (JSON.stringify(message).includes("last words")) process.kill(process.pid, "SIGKILL");
          return id; }; });`,
    );
    const seat = await world.spawn("ada", "--prompt", "/setup once", "--max-restarts", "0");
    await world.untilSeat("ada", "idle");
    await world.json(["restart", "ada"]);
    await world.untilSeat("ada", "idle");
    expect(readFileSync(runs, "utf8")).toBe("once");

    world.script = () => ({ say: world.requests.length === 1 ? "last words" : "Done." });
    await (await world.peer()).dm(seat, "Hello");
    expect((await world.untilSeat("ada", "retired")).costUsd).toBe(1);

    const { env, cwd } = world;
    await execa("pi", ["--session", seat.sessionFile, "-p", "Hello"], { env, cwd, extendEnv: false, stdin: "ignore" });
    expect((await world.cli(["restart", "ada", "--max-cost", "2"])).stderr).toContain("Spent $2.00");
    expect([(await world.untilSeat("ada", "stopped")).costUsd, world.requests.length]).toEqual([2, 2]);
  },
);
