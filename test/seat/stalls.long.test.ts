import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { contextOf, PI_VERSIONS } from "../support/world.ts";

describe.each(PI_VERSIONS)("on Pi %s", (pi) => {
  test("a long run of 429s shows as waiting with the next try, and then the prompt finishes with no restart", async () => {
    const world = await testWorld({ pi, settings: { retry: { maxRetries: 1, baseDelayMs: 5 } } });
    world.script = () => ({ status: 429, error: "Rate limit reached" });
    const { pid } = await world.spawn("ada", "--prompt", "the task", "--retry-delay", "50ms", "--max-restarts", "0");
    await until(() => world.requests.length >= 8);
    expect(await world.untilSeat("ada", ({ reason }) => reason?.includes("next try at"))).toMatchObject({
      state: "waiting",
      reason: expect.stringContaining("429"),
      needsPerson: false,
    });
    world.script = () => ({ say: "Done." });
    expect(await world.untilSeat("ada", "idle")).toMatchObject({ pid, restarts: 0, reason: null });
    expect(occurrences(contextOf(world.requests.at(-1)), "the task")).toBe(1);
  });

  test("a dialog makes the seat wait, answer resolves it, and expiry denies", async () => {
    const world = await testWorld({ pi });
    world.extension(
      "guard",
      'pi.on("tool_call", async ({ input }, ctx) => (await ctx.ui.confirm("Run it?", input.command)) ? undefined : { block: true, reason: "Not allowed" });',
    );
    world.script = ({ news }) =>
      /make \w+/.test(news)
        ? { call: ["bash", { command: `touch ${/make (\w+)/.exec(news)![1]}` }] }
        : { say: "Done." };
    await world.spawn("ada", "--prompt", "make approved");
    expect(await world.untilSeat("ada", "waiting")).toMatchObject({
      reason: "Dialog: Run it?: touch approved",
      needsPerson: true,
    });
    expect((await world.cli(["answer", "ada"])).stdout).toContain("touch approved\n  (yes or no)");
    expect((await world.cli(["answer", "ada", "maybe"])).exitCode).toBe(2);
    await world.json(["answer", "ada", "yes"]);
    await world.untilSeat("ada", "idle");
    await world.json(["restart", "ada", "--dialog-timeout", "200ms"]);
    await world.json(["send", "ada", "make expired", "--wait"]);
    expect(world.requests.at(-1)?.news).toContain("Not allowed");
    expect(["approved", "expired"].map((name) => existsSync(join(world.cwd, name)))).toEqual([true, false]);
  });
});

test("a silent provider gets a restart that costs no budget, and only then another request", async () => {
  const world = await testWorld();
  let open = 0;
  const openAtArrival: number[] = [];
  world.script = ({ closed }) => {
    openAtArrival.push(open++);
    void closed.then(() => open--);
    return world.requests.length < 3 ? { stream: "silent" } : { say: "Done." };
  };
  await world.spawn("ada", "--stall-timeout", "2s", "--max-restarts", "0");
  await world.json(["send", "ada", "the mail", "--wait"]);
  expect(openAtArrival).toEqual([0, 0, 0]);
  expect(await world.seat("ada")).toMatchObject({
    restarts: 2,
    crashes: [{ reason: expect.stringContaining("provider stalled") }, {}],
  });
  expect(occurrences(contextOf(world.requests.at(-1)), "the mail")).toBe(1);
});

test("a frozen Pi and an overdue tool are restarted and counted, while a slow tool is left alone", async () => {
  const world = await testWorld();
  world.script = ({ news }) =>
    news.includes("slow work") ? { call: ["bash", { command: "sleep 9000" }] } : { say: "Done." };
  const { pid } = await world.spawn("ada", "--stall-timeout", "1s", "--prompt", "slow work");
  await world.untilSeat(
    "ada",
    ({ tool, restarts }) => restarts > 0 || (tool && Date.now() - Date.parse(tool.since) > 2500),
  );
  expect(await world.seat("ada")).toMatchObject({ pid, restarts: 0 });
  process.kill(pid!, "SIGSTOP");
  await world.untilRequest("cut off");
  expect(await world.untilSeat("ada", "idle")).toMatchObject({
    restarts: 1,
    crashes: [{ reason: expect.stringContaining("frozen") }],
  });
  expect(world.processes().map((each) => each.pid)).not.toContain(pid);

  await world.json(["restart", "ada", "--tool-timeout", "300ms", "--stall-timeout", "10m", "--max-restarts", "0"]);
  await world.json(["send", "ada", "slow work"]);
  expect((await world.untilSeat("ada", "retired")).reason).toContain("bash ran past the tool timeout");
  expect(world.processes().filter(({ command }) => command.includes("sleep 9000"))).toEqual([]);
});
