import { connect } from "../../src/client/index.ts";
import { until } from "../support/until.ts";
import type { World } from "../support/world.ts";
import { median, ratioRow, timed } from "./measure.ts";
import { barePi } from "./rivals.ts";
import { withBench } from "./stopwatch.ts";

const TASKS = 1000;
const WORKERS = 4;
const textOf = (index: number) => `Work out job ${index}.`;

/** Each side makes two requests for a task: one whose answer calls a tool, and one that ends the turn. */
function answerWithTool(world: World, onAnswered: () => void) {
  const file = world.write("note.txt", "A note.");
  world.script = ({ messages, tools }) => {
    if (messages.at(-1)?.role !== "tool") return { call: ["read", { path: file }] };
    onAnswered();
    return tools.some(({ name }) => name === "cotal_dm")
      ? { call: ["cotal_dm", { to: "tester", text: "It is done.", outcome: "done" }] }
      : { say: "Done." };
  };
}

function countDown(world: World) {
  const { promise, resolve } = Promise.withResolvers<void>();
  let left = TASKS;
  answerWithTool(world, () => --left === 0 && resolve());
  return promise;
}

const throughRole = () =>
  withBench(async ({ world }) => {
    world.write("cotal-pi.yaml", `seats:\n  - { name: worker, role: crew, count: ${WORKERS} }\n`);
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

export async function throughput() {
  const samples = [[], []] as number[][];
  for (let run = 0; run < 3; run++) [samples[0]![run], samples[1]![run]] = [await throughRole(), await throughRpc()];
  const row = ratioRow("1,000 tasks through a role of 4 seats", samples, "4 bare Pis, by RPC", "a second");
  const holds = median(samples[0]!) >= 0.8 * median(samples[1]!);
  return [{ ...row, verdict: `${row.verdict}, target at least 0.8x`, holds }];
}
