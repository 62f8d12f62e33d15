import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { repository } from "../git/repository.ts";
import { testWorld } from "../support/test-world.ts";
import { until } from "../support/until.ts";
import { ROOT } from "../support/world.ts";

test("up starts a team, and run again changes only what differs", async () => {
  const world = await testWorld();
  const up = async (seats: string) => {
    world.write("cotal-pi.yaml", `defaults:\n  model: scripted/model\nseats:\n${seats}`);
    const outcomes: { name: string; action: string }[] = (await world.json(["up"])).seats;
    return Object.fromEntries(outcomes.map(({ name, action }) => [name, action]));
  };
  const workers = (count: number) => `  - { name: 工人, role: worker, count: ${count}, sleep-after: 1h }\n`;
  expect(await up(`  - { name: lead, prompt: first task }\n${workers(3)}`)).toEqual({
    lead: "started",
    "工人-1": "started",
    "工人-2": "started",
    "工人-3": "started",
  });
  const lead = await world.untilSeat("lead", ({ state }) => state === "idle" && world.requests.length === 1);
  expect(await up(`  - { name: lead, prompt: first task, max-cost: 3 }\n${workers(2)}`)).toEqual({
    lead: "updated",
    "工人-1": "unchanged",
    "工人-2": "unchanged",
    "工人-3": "retired",
  });
  expect(await world.seat("lead")).toMatchObject({ pid: lead.pid, maxCostUsd: 3 });
  expect(await up(`  - { name: lead, prompt: first task, model: scripted/other }\n${workers(2)}`)).toMatchObject({
    lead: "updated",
  });
  expect(await world.seat("lead")).toMatchObject({ sessionId: lead.sessionId, model: "scripted/other" });
  expect(await world.json(["send", "工人-2", "wake up", "--wait"])).toMatchObject({ committedBy: ["工人-2"] });
  expect(world.requests).toHaveLength(2);

  world.write("cotal-pi.yaml", "seats:\n  - name: new\n  - name: lead\n    max-cost: lots\n");
  expect(await world.cli(["up"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("cotal-pi.yaml:4: max-cost: must be an amount"),
  });
  expect(await world.seat("new")).toBeUndefined();
});

test("the example team starts", async () => {
  const world = await testWorld();
  cpSync(join(ROOT, "examples", "team"), world.cwd, { recursive: true });
  repository(world.cwd);
  // The example sets each worktree up with the npm of the user.
  world.write("../bin/npm", "#!/bin/sh\n", 0o755);
  expect((await world.cli(["up"])).stdout).toMatch(/^started +builder-1, builder-2, reviewer, lead\n/);
});

test("a persona edit applies at the next idle moment in the same session, and a broken one changes nothing", async () => {
  const world = await testWorld();
  const edit = (header: string, body: string) => world.write("ada.md", `---\nname: ada\n${header}---\n${body}\n`);
  edit("", "Version one.");
  const turn = Promise.withResolvers<{ say: string }>();
  world.script = () => turn.promise;
  const seat = await world.json(["spawn", "ada.md", "--prompt", "work"]);
  await world.untilRequest("work");
  edit("subscribe: general\n", "Version two.");
  await until(() => world.log("ada").includes("persona has changed"));
  expect(await world.seat("ada")).toMatchObject({ pid: seat.pid, state: "working" });
  turn.resolve({ say: "Done." });
  const second = await world.untilSeat("ada", ({ pid, state }) => pid !== seat.pid && state === "idle");
  expect(second).toMatchObject({ sessionId: seat.sessionId, restarts: 0 });

  edit("role: not a role\n", "Version three.");
  expect(await world.untilSeat("ada", ({ warnings }) => warnings.length > 0)).toMatchObject({
    pid: second.pid,
    warnings: [expect.stringContaining("ada.md:3: role")],
  });
  edit("model: scripted/typo\n", "Version four.");
  await world.untilSeat(
    "ada",
    ({ warnings, state, connected }) => warnings[0]?.includes("scripted/typo") && state === "idle" && connected,
  );
  await world.json(["send", "#general", "which version?", "--wait"]);
  expect(world.requests.at(-1)).toMatchObject({ model: "model", system: expect.stringContaining("Version two.") });
});

test("a cost cap stops a seat in mid-run and keeps its mail, and the total survives restarts", async () => {
  const world = await testWorld({ model: { cost: { input: 10_000, output: 0, cacheRead: 0, cacheWrite: 0 } } });
  world.script = () => ({ call: ["bash", { command: "true" }], usage: { input: 100, output: 1 } });
  const seat = await world.spawn("ada", "--max-cost", "2.5");
  expect(seat.warnings).toEqual([]);
  const peer = await world.peer();
  await peer.dm(seat, "work without end");
  expect(await world.untilSeat("ada", "stopped")).toMatchObject({
    costUsd: 3,
    queued: 1,
    reason: expect.stringContaining("--max-cost"),
    needsPerson: true,
  });
  expect([world.requests.length, await peer.unacked(seat)]).toEqual([3, 1]);
  expect(await world.cli(["restart", "ada"])).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining("cost cap"),
  });

  await world.json(["down"]);
  world.script = () => ({ say: "Done.", usage: { input: 100, output: 1 } });
  await world.json(["restart", "ada", "--max-cost", "10"]);
  expect(await world.untilSeat("ada", ({ queued, state }) => queued === 0 && state === "idle")).toMatchObject({
    costUsd: 4,
    maxCostUsd: 10,
  });
});

test("a compaction adds its own cost to the total, and takes nothing from it", async () => {
  const cost = { input: 1000, output: 0, cacheRead: 0, cacheWrite: 0 };
  const settings = { compaction: { reserveTokens: 1000, keepRecentTokens: 1 } };
  const world = await testWorld({ settings, model: { cost, contextWindow: 10_000 } });
  world.script = ({ news, tools }) => ({
    say: "Done.",
    usage: { input: tools.length > 0 && news.includes("second") ? 9500 : 1000, output: 1 },
  });
  await world.spawn("ada", "--prompt", "first");
  await world.untilRequest("first");
  await world.json(["send", "ada", "second", "--wait"]);
  await until(() => world.log("ada").includes("was compacted"));
  expect((await world.json(["restart", "ada"])).costUsd).toBe(9.5 + (world.requests.length - 1));
  expect(world.requests.length).toBeGreaterThan(2);
});

test("a cap on a model with no price warns, and an untested Pi does not", async () => {
  const world = await testWorld();
  const real = join(world.bin, "pi");
  const wrapper = world.write(
    "wrap/pi",
    `#!/bin/sh\n[ "$1" = --version ] && echo 1.99.0 && exit\nexec ${real} "$@"\n`,
    0o755,
  );
  const { stderr } = await world.cli(["spawn", "--max-cost", "1"], {
    env: { PATH: `${join(wrapper, "..")}:${world.env.PATH}` },
  });
  expect(stderr.split("\n")).toEqual([expect.stringContaining("no price for scripted/model")]);
});
