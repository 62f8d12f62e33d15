import { expect, test } from "vitest";
import { churn } from "./churn.ts";
import { landingSoak } from "./landing.ts";
import { soak } from "./soak.ts";
import { takeovers } from "./takeovers.ts";

test("a short soak loses nothing, doubles nothing and leaves nothing", { timeout: 400_000 }, async () => {
  const result = await soak({
    seed: 7,
    seats: 2,
    messages: 300,
    kills: { pi: 8, daemon: 2, broker: 2 },
    commands: { reload: 1, downAndUp: 2, retireAndRestart: 2 },
    cliRounds: 6,
  });
  expect(result).toMatchObject({ sent: 300, lost: 0, doubledInASession: 0, unacknowledged: 0, processesLeft: 0 });
  expect(result).toMatchObject({ tasksNotDone: 0, tasksFinishedTwice: 0, tasksEndedTwice: 0 });
  expect(result).toMatchObject({ lostByCliKills: "", doubledByCliKills: "" });
  expect(result.cliKills).toBeGreaterThan(0);
  expect(result.tasks).toBeGreaterThan(20);
});

test("daemon kills and reloads under running tools restart no Pi, and nothing is cut off or done twice", async () => {
  const result = await takeovers({ seed: 7, seats: 2, kills: 6, reloads: 4 });
  expect(result).toMatchObject({
    pisRestarted: 0,
    toolsCutOff: 0,
    requestsRepeated: 0,
    sendsLostOrDoubled: 0,
    costMissed: 0,
  });
  expect(result.tools).toBeGreaterThan(5);
});

test("spawning and retiring leaves the daemon no descriptor and no process", async () => {
  const [first, , last] = await churn(6);
  expect(last).toMatchObject({ descriptors: first!.descriptors, processes: 3 });
});

test("under kills, each task lands as one checked commit or not at all", { timeout: 400_000 }, async () => {
  const result = await landingSoak({ seed: 7, tasks: 14, seats: 3, kills: 6 });
  expect(result).toMatchObject({ tasks: 14, faults: [], failed: 2, noChange: 1 });
  expect(result.kills.pi).toBeGreaterThan(0);
});
