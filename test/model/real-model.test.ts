// Nothing is scripted here. The model is often wrong, so these assert only what is promised whatever it does.
import { expect, test } from "vitest";
import type { SeatStatus } from "../../src/api/status.ts";
import type { Task } from "../../src/api/task.ts";
import { testWorld } from "../support/test-world.ts";
import { occurrences, until } from "../support/until.ts";
import { PI_VERSIONS, sessionOf, type World, type WorldOptions } from "../support/world.ts";
import { LlamaServer, MODEL } from "./llama-server.ts";

const CONTEXT_TOKENS = 4096;
// A made-up price, in dollars for a million tokens, so that caps apply. A request then costs 1 or 2 cents.
const PRICE = { input: 10, output: 10, cacheRead: 10, cacheWrite: 10 };
// It also ends a task on which the model would go on for ever.
const TASK_CAP = 0.15;

interface Entry {
  customType?: string;
  content?: string;
  type: string;
  message?: {
    role: string;
    content: { type: string; name?: string; text?: string; arguments?: { text?: string } }[];
    errorMessage?: string;
    usage?: { cost: { total: number } };
  };
}

async function worldWithModel(options?: WorldOptions) {
  const world = await testWorld(options);
  const server = await LlamaServer.create(world, CONTEXT_TOKENS);
  // Pi is not told the real size of the context, so it is the server that finds it full.
  const models = [{ id: MODEL, maxTokens: 96, cost: PRICE }];
  // The server ignores the limit under the name that Pi gives it by default.
  const compat = { maxTokensField: "max_tokens" };
  const local = { baseUrl: `${server.url}/v1`, api: "openai-completions", apiKey: "none", compat, models };
  world.write("../agent/models.json", JSON.stringify({ providers: { local } }));
  await server.start();
  const spawn = async (name: string, ...flags: string[]) => {
    // A model that writes at random gets no shell and no files.
    const seat = await world.spawn(name, "--model", `local/${MODEL}`, "--tools", "none", ...flags);
    // What the model did differs from run to run, and a failure cannot be understood without it.
    world.onClose(() => console.log(world.log(name).replace(/(.{300}).+/g, "$1…")));
    return seat;
  };
  return { world, server, spawn };
}

const entriesOf = (seat: SeatStatus): Entry[] =>
  sessionOf(seat)
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
const repliesOf = (seat: SeatStatus) =>
  entriesOf(seat).flatMap(({ message }) => (message?.role === "assistant" ? [message] : []));
const copiesOf = (seat: SeatStatus, text: string) =>
  occurrences(
    entriesOf(seat)
      .flatMap(({ customType, content }) => (customType === "cotal-inbox" ? content : []))
      .join(),
    text,
  );

async function send(world: World, name: string, text: string): Promise<string> {
  return (await world.json(["send", name, text, "--task"])).id;
}

/** Waits until the seat will do no more by itself. */
function untilRest(world: World, name: string) {
  return world.untilSeat(
    name,
    ({ state, queued, inFlight }) => state === "stopped" || (state === "idle" && queued + inFlight.length === 0),
  );
}

async function taskOf(world: World, id: string): Promise<Task> {
  return (await world.json(["tasks", id])).tasks[0];
}

/** Waits for the task's end, and checks it against what the session shows that the model did. */
async function expectTrueEnd(world: World, seat: SeatStatus, id: string) {
  const task = await until(async () => {
    await untilRest(world, seat.name);
    const latest = await taskOf(world, id);
    return latest.state !== "queued" && latest.state !== "working" && latest;
  }, `task ${id} to end`);
  const replies = repliesOf(seat);
  const calls = replies.flatMap(({ content }) => content.filter(({ name }) => name === "cotal_dm"));
  const sent = calls.map((call) => String(call.arguments?.text));
  if (task.state === "unanswered") {
    // A reply with no outcome is kept as the answer.
    expect([null, ...sent]).toContain(task.answer);
    expect(copiesOf(seat, "and set outcome to done, failed or question")).toBe(1);
  } else if (task.state === "parked") {
    expect(
      replies.slice(-3).flatMap(({ content }) => content.filter(({ name, text }) => name ?? text?.trim())),
    ).toEqual([]);
  } else if (task.reason) {
    expect(task).toMatchObject({ state: "failed", reason: expect.stringContaining("cost") });
    expect(task.costUsd).toBeGreaterThanOrEqual(TASK_CAP);
  } else expect(sent).toContain(task.question ?? task.answer);
  const dearest = Math.max(...replies.map(({ usage }) => usage?.cost.total ?? 0));
  expect(task.costUsd).toBeGreaterThan(0);
  expect(task.costUsd).toBeLessThanOrEqual(TASK_CAP + dearest);
  expect(copiesOf(seat, task.text)).toBe(1);
}

async function expectNothingLeft(world: World) {
  await world.json(["retire", "--all"]);
  await world.json(["down"]);
  await until(
    () => world.processes().length === 0,
    () => `these to end: ${JSON.stringify(world.processes())}`,
  );
}

test.each(PI_VERSIONS)("on Pi %s, a task comes to a true end although Pi is killed in mid-request", async (pi) => {
  const { world, server, spawn } = await worldWithModel({ pi });
  const seat = await spawn("ada", "--max-task-cost", String(TASK_CAP));
  const id = await send(world, "ada", "What is the capital of France?");
  await server.untilBusy();
  process.kill(seat.pid!, "SIGKILL");
  await world.untilSeat("ada", ({ pid }) => pid && pid !== seat.pid);
  await expectTrueEnd(world, seat, id);
  expect(await world.seat("ada")).toMatchObject({ sessionId: seat.sessionId, restarts: 1 });
  await expectNothingLeft(world);
});

test("two seats share the one slot, and wait out a server that is killed under their turns", async () => {
  const { world, server, spawn } = await worldWithModel();
  const seats = [];
  for (const name of ["ada", "bob"]) seats.push(await spawn(name, "--max-task-cost", String(TASK_CAP)));
  const ids = await Promise.all(seats.map(({ name }) => send(world, name, "What colour is grass?")));
  await server.untilBusy();
  await server.kill();
  // Pi's own retries are used up by then.
  for (const { name } of seats) await world.untilSeat(name, ({ reason }) => reason?.includes("next try at"));
  await server.start();
  for (const [index, seat] of seats.entries()) {
    await expectTrueEnd(world, seat, ids[index]!);
    expect(await world.seat(seat.name)).toMatchObject({ pid: seat.pid, restarts: 0, crashes: [] });
  }
  await expectNothingLeft(world);
});

const filler = (topic: string, lines: number) =>
  Array.from({ length: lines }, (_, line) => `Note ${line} on ${topic}: nothing has changed since yesterday.`).join(
    "\n",
  );

test("a context that the server finds full is compacted, or else the seat stops and keeps its mail", async () => {
  const { world, spawn } = await worldWithModel({ settings: { compaction: { keepRecentTokens: 500 } } });
  const seat = await spawn("ada", "--max-task-cost", String(TASK_CAP));
  const hasOverflowed = () => repliesOf(seat).some(({ errorMessage }) => errorMessage?.includes("context size"));
  let task: Task | undefined;
  let rest = seat;
  for (let part = 0; !hasOverflowed(); part++) {
    const id = await send(world, "ada", filler(`part ${part}`, 50 + 45 * part));
    await until(async () => {
      rest = await untilRest(world, "ada");
      task = await taskOf(world, id);
      return rest.state === "stopped" || (task.state !== "queued" && task.state !== "working");
    });
  }
  // Pi takes no summary from a model that rambles on to its token limit.
  if (rest.state === "stopped") {
    expect(rest).toMatchObject({ reasonCode: "context_full", needsPerson: true });
    expect(task?.state).toBe("working");
  } else if (!task?.reason?.includes("cost")) expect(entriesOf(seat).map(({ type }) => type)).toContain("compaction");
  expect(rest.crashes).toEqual([]);
  await expectNothingLeft(world);
});

test("a message that can never fit stops the seat, which says why and keeps the task", async () => {
  const { world, spawn } = await worldWithModel();
  await spawn("ada");
  const id = await send(world, "ada", filler("everything", 250));
  const seat = await world.untilSeat("ada", "stopped");
  expect(seat).toMatchObject({ reasonCode: "context_full", needsPerson: true, crashes: [] });
  expect(seat.reason).toContain("--new-session");
  expect((await taskOf(world, id)).state).toBe("working");
  await expectNothingLeft(world);
});

test("a seat stops after the request that takes it past its cap", async () => {
  const { world, spawn } = await worldWithModel();
  await spawn("ada", "--max-cost", "0.005");
  await send(world, "ada", "What is the capital of Italy?");
  const seat = await world.untilSeat("ada", "stopped");
  const costs = repliesOf(seat).flatMap(({ usage }) => usage?.cost.total || []);
  expect(seat.reasonCode).toBe("cost_cap");
  expect(costs).toEqual([expect.closeTo(seat.costUsd, 4)]);
  await expectNothingLeft(world);
});
