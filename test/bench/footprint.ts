import { cpSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT, type World } from "../support/world.ts";
import { alternate, cpuSeconds, figure, median, pssMb, ratioRow, type Row, spread, timed } from "./measure.ts";
import { barePi, pm2Of } from "./rivals.ts";
import { withBench } from "./stopwatch.ts";

// V8 gives back what it needed for starting only after some idle time.
const SETTLE_MS = 30_000;

export const piMemory = () =>
  withBench(async ({ world }) => {
    const [ours, bare]: number[][] = [[], []];
    for (const name of ["a", "b", "c", "d", "e"]) {
      ours!.push((await world.spawn(name)).pid!);
      await world.json(["send", name, "Hello", "--wait"]);
      const pi = barePi(world);
      await pi.prompt();
      bare!.push(pi.pid);
    }
    await sleep(SETTLE_MS);
    const samples = [ours!, bare!].map((pids) => pids.map((pid) => pssMb(pid)));
    return [ratioRow("Memory of a seat's Pi after one turn", samples, "Bare Pi", "MB", 1.15)];
  });

export const firstLoad = () =>
  withBench(async ({ world }) => {
    const { link } = await world.json(["link"]);
    const load = async (withOurs: boolean) => {
      // Pi caches what it has transpiled by path, so a new agent folder makes every load a first one.
      const agent = mkdtempSync(join(world.dir, "agent-"));
      cpSync(world.agent, agent, { recursive: true });
      if (withOurs) cpSync(join(ROOT, "dist/standalone.js"), join(agent, "extensions/cotal.js"));
      const pi = barePi(world, undefined, { PI_CODING_AGENT_DIR: agent, COTAL_LINK: link, COTAL_NAME: "me" });
      const ms = await timed(pi.ready);
      await sleep(1000);
      const mb = pssMb(pi.pid);
      await pi.stop();
      return { ms, mb };
    };
    const samples = await alternate(
      11,
      () => load(true),
      () => load(false),
    );
    const row = (what: string, key: "ms" | "mb", unit: string, atMost: number): Row => {
      const [ours, bare] = samples.map((side) => side.map((sample) => sample[key]));
      const more = median(ours!) - median(bare!);
      return {
        ...ratioRow(what, [ours!, bare!], "Bare Pi", unit),
        verdict: `${figure(more)} ${unit} more, target ${atMost}`,
        holds: more <= atMost,
      };
    };
    return [
      row("First load of the standalone file", "ms", "ms", 400),
      row("Memory 1 s after that load", "mb", "MB", 40),
    ];
  });

export const daemon = () =>
  withBench(async ({ world }) => {
    const pm2 = pm2Of(world);
    for (let index = 0; index < 8; index++) {
      await world.spawn(`seat${index}`);
      await pm2.startPi(`pi${index}`, ["--no-session"]);
    }
    await sleep(SETTLE_MS);
    const times = await alternate(
      21,
      () => timed(() => world.cli(["status"])),
      () => timed(() => pm2.run(["list"])),
    );
    const ours = [await world.pidOf("daemon"), await world.pidOf("keeper")];
    const memory = await alternate(
      11,
      () => sleep(1000).then(() => pssMb(...ours)),
      () => pssMb(pm2.daemonPid()),
    );
    return [
      ratioRow("Memory of the daemon and keeper, 8 seats", memory, "pm2's daemon", "MB", 1.25),
      ratioRow("`status`, 8 seats", times, "`pm2 list`", "ms", 1),
    ];
  });

async function sleepers(world: World, count: number) {
  world.write("cotal-pi.yaml", `seats:\n  - { name: seat, count: ${count}, sleep-after: 100ms }\n`);
  await world.json(["up"]);
  await sleep(SETTLE_MS);
  const pids = await Promise.all((["daemon", "keeper", "broker"] as const).map((which) => world.pidOf(which)));
  const core = async () => {
    const before = cpuSeconds(...pids);
    await sleep(4000);
    return ((cpuSeconds(...pids) - before) / 4) * 100;
  };
  const [cpu, memory] = await alternate(7, core, () => pssMb(...pids));
  const [status] = await alternate(7, () => timed(() => world.cli(["status"])));
  const { seats } = await world.json(["status"]);
  const resting = seats.filter(
    (seat: { state: string; connected: boolean }) => seat.state === "asleep" && seat.connected,
  );
  if (resting.length !== count) throw new Error(`Only ${resting.length} of ${count} seats are asleep on the mesh.`);
  return { cpu: cpu!, memory: memory!, status: status! };
}

export async function scale(): Promise<Row[]> {
  const few = await withBench(({ world }) => sleepers(world, 100));
  const many = await withBench(({ world }) => sleepers(world, 1000));
  const row = (what: string, key: keyof typeof few, unit: string, verdict: string, holds: boolean): Row => ({
    what: `${what}, 1000 sleeping seats`,
    ours: spread(many[key], unit),
    beside: `100 seats: ${spread(few[key], unit)}`,
    verdict,
    holds,
  });
  const perSeat = (median(many.memory) - median(few.memory)) / 900;
  return [
    row("Memory of daemon and broker", "memory", "MB", `${figure(perSeat)} MB a seat, target 0.3`, perSeat < 0.3),
    row("Share of a core", "cpu", "%", "target 20%", median(many.cpu) < 20),
    row("`status`", "status", "ms", "target 1000 ms", median(many.status) < 1000),
  ];
}
