import { setTimeout as sleep } from "node:timers/promises";
import type { World } from "../support/world.ts";
import { alternate, cpuSeconds, pssMb, ratioRow, type Row, timed } from "./measure.ts";
import { withBench } from "./stopwatch.ts";

const RUNS = 7;
// Each seat renews its pull once in this time, so a shorter look would see all of that work or none.
const CYCLE_MS = 30_000;
const CYCLES = 3;

async function sleepers(world: World, count: number) {
  world.write("cotal-pi.yaml", `seats:\n  - { name: seat, count: ${count}, sleep-after: 100ms }\n`);
  const up = await timed(() => world.json(["up"]));
  const pids = await Promise.all((["daemon", "keeper", "broker"] as const).map((which) => world.pidOf(which)));
  const core = async () => {
    const before = cpuSeconds(...pids);
    await sleep(CYCLE_MS);
    return ((cpuSeconds(...pids) - before) / (CYCLE_MS / 1000)) * 100;
  };
  const [cpu, memory] = await alternate(CYCLES, core, () => pssMb(...pids));
  const [status] = await alternate(RUNS, () => timed(() => world.cli(["status"])));
  const { seats } = await world.json(["status"]);
  const resting = seats.filter(
    (seat: { state: string; connected: boolean }) => seat.state === "asleep" && seat.connected,
  );
  if (resting.length !== count) throw new Error(`Only ${resting.length} of ${count} seats are asleep on the mesh.`);
  return { up: [up / 1000], cpu: cpu!, memory: memory!, status: status! };
}

export async function scale(): Promise<Row[]> {
  const few = await withBench(({ world }) => sleepers(world, 1000));
  const many = await withBench(({ world }) => sleepers(world, 10_000));
  const row = (what: string, key: keyof typeof few, unit: string): Row =>
    ratioRow(`${what}, 10,000 sleeping seats`, [many[key], few[key]], "1,000 seats", unit, 11);
  return [
    row("Memory of daemon and broker", "memory", "MB"),
    row("Share of a core", "cpu", "%"),
    row("`up`", "up", "s"),
    row("`status`", "status", "ms"),
  ];
}
