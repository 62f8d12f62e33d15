// A task keeps its cost and its context across whatever happens to its seat.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { until } from "../support/until.ts";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { testWorld } from "../support/test-world.ts";
import { contextOf } from "../support/world.ts";
import { bash, crewIn, dm, say } from "./crew.ts";

// Each request costs $0.10.
const PRICED = { model: { cost: { input: 1000, output: 0, cacheRead: 0, cacheWrite: 0 } } };
const DONE = { outcome: "done" };

test("a turn that goes on after done is ended at the task's cap, and the task stays done", async () => {
  const world = await testWorld(PRICED);
  const crew = await crewIn(world);
  await crew.spawn("ann", { "max-task-cost": 0.25 });
  // An outcome ends the turn only if nothing else is called beside it.
  const goesOn = { ...dm("operator", "Easy.", DONE), calls: [["bash", { command: "true" }]] } as Move;
  crew.plays("ann", goesOn, ...Array.from({ length: 10 }, (_, round) => bash(`echo ${round}`)));
  const { id } = await crew.client.send("ann", "Do it", { result: true });
  await world.untilSeat("ann", ({ state, queued }) => state === "idle" && queued === 0);
  expect((await crew.client.tasks(id)).tasks).toMatchObject([{ state: "done", costUsd: expect.closeTo(0.3) }]);
  crew.plays("ann");
  await crew.client.send("ann", "Still there?", { wait: true });
  expect(world.requests.slice(3).map(({ news }) => news)).toEqual([expect.stringMatching(/may cost[^]*Still there/)]);
});

test("a request that ends while no daemon runs is charged to its task", async () => {
  const world = await testWorld(PRICED);
  const crew = await crewIn(world);
  const { sessionFile } = await crew.spawn("ann");
  const answer = Promise.withResolvers<void>();
  crew.plays("ann", () => answer.promise.then(() => bash("echo unheard")), dm("operator", "Easy.", DONE));
  const { id } = await crew.client.send("ann", "Do it", { task: true });
  await world.untilRequest("Do it");
  const daemon = await world.pidOf("daemon");
  process.kill(daemon, "SIGSTOP");
  answer.resolve();
  await until(() => readFileSync(sessionFile, "utf8").includes("echo unheard"));
  process.kill(daemon, "SIGKILL");
  await crew.untilTask(id, "done");
  const seat = await world.untilSeat("ann", ({ state, queued }) => state === "idle" && queued === 0);
  expect([seat.costUsd, (await crew.client.tasks(id)).tasks[0]?.costUsd]).toEqual([
    expect.closeTo(0.2),
    expect.closeTo(0.2),
  ]);
});

test("a new session gets an answer together with its task and its question, and an old one does not", async () => {
  const world = await testWorld();
  const crew = await crewIn(world);
  await crew.spawn("ann");
  const ask = (text: string) => [dm("operator", text, { outcome: "question" })];
  crew.plays("ann", ...ask("Which shed?"), ...ask("Which colour?"), dm("operator", "Painted.", DONE));
  const { id } = await crew.client.send("ann", "Paint the shed", { result: true });
  await world.untilSeat("ann", "idle");
  await crew.client.answer("ann", "The old one.");
  expect((await world.untilRequest("The old one.")).news).not.toContain("Paint the shed");
  await until(async () => (await crew.client.tasks(id)).tasks[0]?.question === "Which colour?");
  await world.untilSeat("ann", "idle");
  await crew.client.restart("ann", { "new-session": true });
  await crew.client.answer("ann", "Green.");
  const request = await world.untilRequest("Green.");
  expect(contextOf(request)).not.toContain("Which shed?");
  expect(request.news).toMatch(/Paint the shed[^]*Which colour\?[^]*Green\./);
  await crew.untilTask(id, "done");
});

test("a new session gets the outcome of work that it handed on together with both tasks", async () => {
  const world = await testWorld();
  const crew = await crewIn(world);
  await crew.spawn("lead");
  const peer = await world.peer();
  crew.plays("lead", { call: ["cotal_anycast", { role: "shopper", text: "Buy paint" }] }, say("Waiting."));
  await crew.client.send("lead", "Paint the shed", { task: true, wait: true });
  const seat = await crew.client.restart("lead", { "new-session": true });
  const [, child] = (await crew.client.tasks()).tasks;
  await peer.dm(seat, "Bought.", { replyTo: child!.id });
  expect((await world.untilRequest("Bought.")).news).toMatch(/Paint the shed[^]*Buy paint[^]*Bought\./);
});

test("the wait for a result ends once only a person can get the task's seat going", async () => {
  const world = await testWorld(PRICED);
  const crew = await crewIn(world);
  await crew.spawn("ann", { "max-cost": 0.05 });
  const result = () => crew.client.send("ann", "Do it", { result: true });
  await expect(result()).rejects.toMatchObject({ code: "cost_cap" });
  await crew.client.retire("ann");
  await expect(result()).rejects.toThrow(/ann is retired[^]*The task waits for it/);
});
