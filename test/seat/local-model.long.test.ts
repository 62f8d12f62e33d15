// What a small model and a slow server of one's own do, played by the script. test/model/ runs the real ones.
import { describe, expect, test } from "vitest";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences } from "../support/until.ts";
import { contextOf, PI_VERSIONS, sessionOf } from "../support/world.ts";

const FULL: Move = {
  status: 400,
  error: "request (8015 tokens) exceeds the available context size (4096 tokens), try increasing it",
};
const LONG: Move = { say: "Many words. ".repeat(200) };

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test("a summary that takes longer than the stall timeout is a stall only if its words stop coming", async () => {
    const world = await testWorld({ pi, settings: { compaction: { keepRecentTokens: 200 } } });
    const moves = [LONG, LONG, FULL, FULL];
    const slow: Move = { stream: "slow", forMs: 6000 };
    let summary: Move = { stream: "silent" };
    world.script = ({ tools }) => (tools.length === 0 ? summary : (moves.shift() ?? { say: "Done." }));
    const seat = await world.spawn("ada", "--stall-timeout", "2s");
    for (const text of ["one", "two"]) await world.json(["send", "ada", text, "--wait"]);
    await world.json(["send", "ada", "three"]);
    await world.untilSeat("ada", ({ restarts }) => restarts > 0);
    summary = slow;
    const after = await world.untilSeat("ada", ({ state, restarts }) => state === "idle" || restarts > 1);
    expect(after).toMatchObject({ restarts: 1, crashes: [{ reason: expect.stringContaining("provider stalled") }] });
    expect(sessionOf(seat)).toContain('"type":"compaction"');
  });

  test("a server that sends no first byte before Pi gives up is asked again, and nothing has crashed", async () => {
    const world = await testWorld({ pi, settings: { httpIdleTimeoutMs: 1000, retry: { maxRetries: 0 } } });
    world.script = async ({ closed }) => {
      if (world.requests.length < 3) await closed;
      return { say: "Done." };
    };
    const { pid } = await world.spawn("ada", "--retry-delay", "50ms", "--dispatch-timeout", "900ms");
    await world.json(["send", "ada", "the mail", "--wait"]);
    expect(await world.seat("ada")).toMatchObject({ pid, restarts: 0, crashes: [] });
    expect(world.log("ada")).toContain("timed out");
    expect(world.requests.map((request) => occurrences(contextOf(request), "the mail"))).toEqual([1, 1, 1]);
  });
});

test("the operator can be addressed as the mail calls them, and a made-up name gets the right one", async () => {
  const world = await testWorld();
  const moves = ["sender", "your operator"].map((to): Move => ({
    call: ["cotal_dm", { to, text: "Paris.", outcome: "done" }],
  }));
  world.script = () => moves.shift() ?? { say: "Done." };
  await world.spawn("ada");
  const result = await world.cli(["send", "ada", "What is the capital of France?", "--result"]);
  expect.soft(world.requests[1]?.news).toMatch(/No peer is named "sender".* is from operator\./);
  expect(result).toMatchObject({ exitCode: 0, stdout: "Paris." });
});

test("Pi's own llama.cpp provider gets its address and its key from the shell that spawned the seat", async () => {
  const world = await testWorld();
  // Offline, Pi does not ask the server for its models. The address given here leads nowhere.
  const models = [{ id: "small", api: "openai-completions", baseUrl: "http://127.0.0.1:0/v1" }];
  world.write("../agent/models.json", JSON.stringify({ providers: { "llama.cpp": { models } } }));
  const env = { LLAMA_BASE_URL: String(world.provider.baseUrl), LLAMA_API_KEY: "the-key" };
  await world.json(["spawn", "--name", "ada", "--model", "llama.cpp/small", "--prompt", "Hello"], { env });
  expect((await world.untilRequest("Hello")).headers.authorization).toBe("Bearer the-key");
});
