import { expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { PI_VERSIONS } from "../support/world.ts";

const cost = { input: 10, output: 10, cacheRead: 0, cacheWrite: 0 };

test("a cap stops a seat whose server sends no usage, and its figures are shown as estimates", async () => {
  const world = await testWorld({ model: { cost } });
  world.script = () => ({
    call: ["bash", { command: `echo ${world.requests.length}` }],
    usage: { input: 0, output: 0 },
  });
  await world.spawn("ada", "--max-cost", "0.1", "--prompt", "Go on for ever");
  const seat = await world.untilSeat("ada", "stopped");
  expect(seat).toMatchObject({ reasonCode: "cost_cap", estimatedTokens: seat.tokens });
  expect(seat.reason).toMatch(/^Spent ~\$0\.1\d/);
  expect(world.requests).toHaveLength(4);
  expect((await world.cli(["report"])).stdout).toMatch(/~\$0\.1\d and ~1[\d.]+k tokens in /);
  expect((await world.cli(["status", "--mesh"])).stdout).toMatch(
    /stopped +~\$0\.1\d[^]*~\$0\.1\d and ~1[\d.]+k tokens spent/,
  );
});

test("on Pi 0.79 a compaction is counted as an estimate", async () => {
  const settings = { compaction: { reserveTokens: 1000, keepRecentTokens: 1 } };
  const world = await testWorld({ pi: PI_VERSIONS[0], settings, model: { cost, contextWindow: 10_000 } });
  world.script = ({ news, tools }) => ({
    say: "Done.",
    usage: { input: tools.length > 0 && news.includes("second") ? 9500 : 1000, output: 1 },
  });
  await world.spawn("ada", "--prompt", "first");
  await world.untilRequest("first");
  await world.json(["send", "ada", "second", "--wait"]);
  await until(() => world.log("ada").includes("was compacted"));
  const seat = await world.untilSeat("ada", ({ estimatedTokens }) => estimatedTokens > 9500);
  expect(seat.costUsd).toBeCloseTo(seat.tokens / 100_000);
});

test("the dollars of a seat on a subscription are called list prices wherever they are added up", async () => {
  const world = await testWorld({ model: { cost } });
  world.write("../agent/models.json", JSON.stringify({ providers: { anthropic: world.provider } }));
  world.script = () => ({ say: "Done.", usage: { input: 1900, output: 100 } });
  await world.spawn("ada", "--model", "anthropic/model", "--env", "ANTHROPIC_OAUTH_TOKEN=made-up");
  await world.json(["send", "ada", "Hello", "--wait"]);
  for (const args of [["status"], ["status", "--mesh"], ["report"]])
    expect((await world.cli(args)).stdout).toContain("$0.02 at list prices and 2k tokens");
});

test("tokens cap a task, a seat and a team on a model that costs nothing", async () => {
  const world = await testWorld();
  const usage = { input: 900, output: 100 };
  world.script = () => ({ call: ["bash", { command: `echo ${world.requests.length}` }], usage });
  world.write("cotal-pi.yaml", "token-budget: 4k\nseats: { ada: { max-task-tokens: 2k, max-tokens: 3000 } }\n");
  await world.json(["up"]);
  await world.cli(["send", "ada", "one", "--result"]);
  expect((await world.json(["report"])).tasks).toMatchObject([
    { state: "failed", tokens: 2000, reason: "It cost 2k tokens, and one task may cost 2k tokens." },
  ]);
  await world.json(["send", "ada", "two"]);
  const capped = await world.untilSeat("ada", "stopped");
  expect(capped).toMatchObject({ reasonCode: "cost_cap", tokens: 3000, maxTokens: 3000, estimatedTokens: 0 });
  expect(capped.reason).toContain("--max-tokens TOKENS");

  await world.json(["down"]);
  await world.cli(["restart", "ada", "--max-tokens", "20M"]);
  expect((await world.untilSeat("ada", ({ reasonCode }) => reasonCode === "budget")).reason).toContain(
    "--token-budget",
  );
  expect(world.requests).toHaveLength(4);
  expect((await world.cli(["status"])).stdout).toMatch(/4k tokens of 4k tokens[^]*\$0\.00 and 4k tokens spent/);
  expect(await world.json(["report"])).toMatchObject({ tokens: 4000, seats: [{ tokens: 4000 }] });
});

test("a cap in dollars is refused on a model without a price, also as a budget for a team that runs", async () => {
  const world = await testWorld();
  // No seat here is given work, so nothing is ever sent to this name.
  const models = [{ id: "model" }, { id: "free", cost: { ...cost, input: 0, output: 0 } }];
  const far = { ...world.provider, baseUrl: "https://models.invalid/v1", models };
  world.write("../agent/models.json", JSON.stringify({ providers: { scripted: world.provider, far } }));
  const refused = await world.cli(["spawn", "--fallback-model", "far/model", "--max-cost", "1"]);
  expect(refused).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/far\/model[^]*--max-tokens\s+20M/) });
  await world.spawn("free", "--model", "far/free", "--max-cost", "1");

  const team = (top: string, own = "") =>
    world.write("cotal-pi.yaml", `${top}\nseats:\n  ada:\n    model: far/model\n    ${own}\n`);
  team("budget: 20", "max-task-cost: 3");
  expect((await world.cli(["up", "--json"])).stdout).toContain(
    "write `token-budget: 20M` beside `budget`, and `max-task-tokens: 3M` beside `max-task-cost`",
  );
  team("");
  await world.json(["up"]);
  const { pid } = await world.untilSeat("ada", "idle");
  expect((await world.cli(["restart", "ada", "--max-cost", "1"])).stderr).toContain("no price for far/model");
  expect(await world.untilSeat("ada", "idle")).toMatchObject({ pid, maxCostUsd: null, needsPerson: false });

  await world.json(["down"]);
  for (const flags of [[], ["--dry-run"]]) {
    const { error } = JSON.parse((await world.cli(["up", "--budget", "5", "--json", ...flags])).stdout);
    expect(error).toMatchObject({ code: "no_price", message: expect.stringContaining("token-budget") });
  }
  expect((await world.json(["up"])).limits).toBeUndefined();
  await world.json(["up", "--budget", "5", "--token-budget", "1M"]);
  expect((await world.untilSeat("ada", "idle")).needsPerson).toBe(false);
});
