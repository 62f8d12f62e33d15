import { connect } from "../../src/client/index.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { median, ratioRow, type Row, type Samples, timed } from "./measure.ts";
import { barePi } from "./rivals.ts";
import { withBench } from "./stopwatch.ts";

const TASKS = 1000;
const WORKERS = 4;
const textOf = (index: number) => `Work out job ${index}.`;

/**
 * Each side does the same work in two requests. The first answer reads a file. The second gives the result: a bare Pi
 * says it, and a seat sends it as an outcome, which ends its turn.
 */
function answerWithTool(world: World, to: string, onAnswered?: () => void) {
  const file = world.write("note.txt", "A note.");
  world.script = ({ messages, tools }) => {
    if (messages.at(-1)?.role !== "tool") return { call: ["read", { path: file }] };
    onAnswered?.();
    return tools.some(({ name }) => name === "cotal_dm")
      ? { call: ["cotal_dm", { to, text: "It is done.", outcome: "done" }] }
      : { say: "Done." };
  };
}

function countDown(world: World) {
  const { promise, resolve } = Promise.withResolvers<void>();
  let left = TASKS;
  answerWithTool(world, "tester", () => --left === 0 && resolve());
  return promise;
}

const throughRole = (hasTaskSessions: boolean) =>
  withBench(async ({ world }) => {
    const seat = { name: "worker", role: "crew", count: WORKERS, "session-per-task": hasTaskSessions };
    world.write("cotal-pi.yaml", JSON.stringify({ seats: [seat] }));
    await world.json(["up"]);
    await world.untilSpare();
    const peer = await world.peer();
    const ms = await timed(async () => {
      const answered = countDown(world);
      for (let index = 0; index < TASKS; index++) await peer.anycast("crew", textOf(index));
      await answered;
    });
    const client = await connect({ env: world.env });
    const done = async () => (await client.tasks(undefined, { state: "done", limit: TASKS })).tasks.length;
    await until(async () => (await done()) === TASKS, "every task to be done");
    return TASKS / (ms / 1000);
  });

const throughRpc = () =>
  withBench(async ({ world }) => {
    const pis = Array.from({ length: WORKERS }, () => barePi(world));
    await Promise.all(pis.map((pi) => pi.ready()));
    let next = 0;
    const work = async (pi: (typeof pis)[number]) => {
      while (next < TASKS) await pi.prompt(textOf(next++));
    };
    return TASKS / ((await timed(() => Promise.all([countDown(world), ...pis.map(work)]))) / 1000);
  });

export async function throughput(): Promise<Row[]> {
  const [shared, apart, bare]: [Samples, Samples, Samples] = [[], [], []];
  for (let run = 0; run < 3; run++) {
    shared.push(await throughRole(false));
    apart.push(await throughRole(true));
    bare.push(await throughRpc());
  }
  const row = (what: string, ours: Samples): Row => {
    const { verdict, ...rest } = ratioRow(what, [ours, bare], "4 bare Pis, by RPC, each in one session", "a second");
    return { ...rest, verdict: `${verdict}, target at least 1x`, holds: median(ours) >= median(bare) };
  };
  return [row("1,000 tasks through a role of 4 seats", shared), row("The same, with a session for each task", apart)];
}

const IN_A_ROW = 300;
const TIMED_TASKS = 20;

/** One seat with a session for each task, which gets each task once its turn on the last has ended. */
export const lateTask = () =>
  withBench(
    async ({ world }) => {
      await world.spawn("ada", "--session-per-task");
      const client = await connect({ env: world.env });
      answerWithTool(world, "operator");
      const answer = world.script;
      let chars = 0;
      world.script = (request) => {
        chars += JSON.stringify([request.system, request.tools, request.messages]).length;
        return answer(request);
      };
      const [sizes, times]: [Samples, Samples] = [[], []];
      for (let index = 0; index < IN_A_ROW; index++) {
        chars = 0;
        times.push(await timed(() => client.send("ada", textOf(index), { task: true, wait: true })));
        sizes.push(chars);
      }
      const ends = [times.slice(-TIMED_TASKS), times.slice(0, TIMED_TASKS)];
      return [
        ratioRow("Input of task 300 on one seat", [sizes.slice(-1), sizes.slice(0, 1)], "Task 1", "characters", 1.1),
        ratioRow("Time of each of its last 20 tasks", ends, "Its first 20", "ms", 1.1),
      ];
    },
    { spares: false },
  );
