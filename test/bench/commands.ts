// What each command costs in a small home and in a large one. Processor time counts, since it holds on a busy machine too.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { isOperatorOwing } from "../../src/store/outbox.ts";
import { readTasks } from "../../src/tasks/queries.ts";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { until } from "../support/until.ts";
import { CLI, ROOT, type World } from "../support/world.ts";
import { backlog, fillHome, fillRepository } from "./large-home.ts";
import { alternate, figure, pssMb, ratioRow, type Row } from "./measure.ts";
import { withBench } from "./stopwatch.ts";

const IDLE_MS = 30_000;
const PATIENCE_MS = 600_000;
// The peak that the kernel gives a parent would include the memory of the process that forked.
const NOTE_USAGE = `const fs = require("node:fs");
const read = (name) => fs.readFileSync("/proc/self/" + name, "utf8");
process.on("exit", () => fs.writeSync(3, JSON.stringify({ stat: read("stat"), status: read("status") })));`;

/** `ms` is the processor time of a command and of the programs that it ran, and `daemonMs` the same for the daemon meanwhile. */
interface Cost {
  ms: number;
  daemonMs: number;
  mb: number;
}

function processorMs(stat: string) {
  const ticks = stat.split(") ").at(-1)!.split(" ").slice(11, 15);
  return ticks.reduce((sum, each) => sum + Number(each), 0) * 10;
}

/** Gives how to ask for the time that the daemon has used since. One that has started meanwhile counts whole. */
function watchDaemon(world: World) {
  const look = () => {
    const pid = world.processes().find(({ command }) => command.startsWith("cotal-pi daemon"))?.pid;
    return { pid, ms: pid ? processorMs(readFileSync(`/proc/${pid}/stat`, "utf8")) : 0 };
  };
  const before = look();
  return () => {
    const { pid, ms } = look();
    return ms - (pid === before.pid ? before.ms : 0);
  };
}

async function costOfNode(world: World, args: string[]): Promise<Cost> {
  const preload = join(world.dir, "usage.cjs");
  writeFileSync(preload, NOTE_USAGE);
  const daemonMs = watchDaemon(world);
  const { stdio } = await execa(process.execPath, ["--require", preload, ...args], {
    cwd: world.cwd,
    env: world.env,
    extendEnv: false,
    stdio: ["ignore", { file: join(world.dir, "output") }, "pipe", "pipe"],
    buffer: { stdout: false },
  });
  const { stat, status } = JSON.parse(stdio[3]);
  return { ms: processorMs(stat), daemonMs: daemonMs(), mb: Number(/^VmHWM:\s+(\d+)/m.exec(status)![1]) / 1024 };
}

const costOf = (world: World, args: string[]) => costOfNode(world, [CLI, ...args]);

/** Takes the costs of one world, each under the name of its row. */
class Sweep {
  readonly costs = new Map<string, Cost>();
  readonly #world: World;

  constructor(world: World) {
    this.#world = world;
  }

  /** The words in capitals stand for `values`, in their order. */
  async command(line: string, note = "", ...values: string[]) {
    const args = line.split(" ").map((word) => (/^[A-Z]+$/.test(word) ? values.shift()! : word));
    this.costs.set(`\`${line}\`${note && `, ${note}`}`, await costOf(this.#world, args));
  }

  async method(call: string) {
    const client = JSON.stringify(join(ROOT, "dist/bundle/client/index.js"));
    const program = `const client = await (await import(${client})).connect(); await client.${call};`;
    this.costs.set(`\`client.${call}\``, await costOfNode(this.#world, ["--input-type=module", "--eval", program]));
  }

  /** The memory is the daemon's own. */
  async daemon(what: string, work: () => Promise<unknown>) {
    const daemonMs = watchDaemon(this.#world);
    await work();
    this.costs.set(what, { ms: 0, daemonMs: daemonMs(), mb: pssMb(await this.#world.pidOf("daemon")) });
  }
}

async function compare(
  sizes: [small: number, large: number],
  unit: string,
  work: (world: World, sweep: Sweep, size: number) => Promise<void>,
): Promise<Row[]> {
  const costsAt = (size: number) =>
    withBench(
      async ({ world }) => {
        const sweep = new Sweep(world);
        await work(world, sweep, size);
        return sweep.costs;
      },
      { spares: false },
    );
  const [small, large] = [await costsAt(sizes[0]), await costsAt(sizes[1])];
  const shown = ({ ms, daemonMs, mb }: Cost) => `${ms} + ${daemonMs} ms, ${figure(mb)} MB`;
  const total = ({ ms, daemonMs }: Cost) => Math.max(ms + daemonMs, 10);
  return [...large].map(([what, cost]) => {
    const beside = small.get(what)!;
    return {
      what: `${what}, ${sizes[1].toLocaleString("en")} ${unit}`,
      ours: shown(cost),
      beside: `${sizes[0]}: ${shown(beside)}`,
      verdict: `${(total(cost) / total(beside)).toFixed(1)}x the time, ${(cost.mb / beside.mb).toFixed(1)}x the memory`,
    };
  });
}

export const streaming = () =>
  withBench(({ world: few }) =>
    withBench(async ({ world: many }) => {
      await fillHome(few, 2000);
      await fillHome(many, 20_000);
      const row = async (line: string, key: "mb" | "ms", atMost: number) => {
        const probe = (world: World) => async () => (await costOf(world, line.split(" ")))[key];
        const samples = await alternate(key === "mb" ? 3 : 11, probe(many), probe(few));
        const what = `${key === "mb" ? "Peak memory" : "Processor time"} of \`${line}\`, 20,000 tasks`;
        return ratioRow(what, samples, "2,000 tasks", key === "mb" ? "MB" : "ms", atMost);
      };
      for (const world of [few, many]) {
        // With no daemon, each command would first check the whole database for damage.
        await world.json(["up"]);
      }
      return [
        await row("logs --json", "mb", 1.5),
        await row("tasks --json", "mb", 1.5),
        await row("logs --task 1500", "ms", 1.2),
      ];
    }),
  );

const READING = [
  [
    "status",
    "status seat-1",
    "status --check",
    "status --mesh",
    "tasks",
    "tasks --json",
    "tasks 20",
    "tasks 20 --diff",
  ],
  ["tasks --state failed", "logs", "logs --json", "logs -n 20", "logs seat-1", "logs --since 10m", "logs --task 20"],
  ["report", "report --json", "report --html ../report.html", "inbox --unread", "inbox", "inbox --json", "wait"],
  ["doctor", "link", "service", "autocomplete bash", "--help"],
].flat();

export const largeHome = () =>
  compare([50, 20_000], "tasks", async (world, sweep, size) => {
    await fillHome(world, size);
    world.script = ({ messages }) => {
      const text = messages.at(-1)?.text ?? "";
      const outcome = text.includes("Do it") ? "done" : text.includes("Ask first") && "question";
      return outcome ? { call: ["cotal_dm", { to: "operator", text: "Here it is.", outcome }] } : { say: "Done." };
    };
    for (const line of ["status", "tasks", "report"]) await sweep.command(line, "with no daemon");
    await sweep.command("up", "with the daemon's start");
    await sweep.daemon("30 s of an idle daemon", () => sleep(IDLE_MS));
    for (const line of READING) await sweep.command(line);
    for (const call of ["tasks()", "logs()", "report()", 'attach("seat-1")', 'events({ since: "10m" }).next()'])
      await sweep.method(call);
    for (const line of ["send seat-1 Hello", "send seat-1 Hello --reply", "pause seat-2", "spawn --name ada"])
      await sweep.command(line);
    await sweep.command("send seat-1 TEXT --result", "", "Do it");
    await world.cli(["send", "seat-1", "Ask first", "--key", "asks", "--result"]);
    await sweep.command("answer asks TEXT", "", "Do it");
    await sweep.command("send seat-2 Wait --key open");
    for (const line of ["cancel open", "retry open", "cancel 24", "resume seat-2", "restart ada"])
      await sweep.command(line);
    await sweep.command("run TEXT", "", "Do it");
    await sweep.command("export ada -o ../ada.tar");
    await sweep.command("retire ada --purge");
    for (const line of ["import ../ada.tar", "reload", "up", "down"]) await sweep.command(line);
  });

/** Lets one seat work until the task with this key is done. */
async function doSome(world: World, key: string) {
  world.script = ({ messages }) =>
    messages.at(-1)?.role === "tool"
      ? { say: "Done." }
      : { call: ["cotal_dm", { to: "operator", text: "It is done.", outcome: "done" }] };
  await world.json(["resume", "seat-1"]);
  const isDone = () => readTasks(world.home, (tasks) => tasks.keyed(world.cwd, key)?.state === "done");
  await until(isDone, `${key} to be done`, PATIENCE_MS);
  await world.json(["pause", "seat-1"]);
}

export const largeBacklog = () =>
  compare([50, 5000], "items", async (world, sweep, size) => {
    await fillHome(world, size * 4);
    await world.json(["up"]);
    await world.json(["pause", "--all"]);
    // A seat that runs keeps the daemon up, and takes none of the items.
    await world.spawn("ada", "--sleep-after", "100ms");
    const [plain, chain] = [backlog(world, "A", size), backlog(world, "B", size, true)];
    await sweep.command("add FILE --dry-run", "", plain);
    await sweep.command("add FILE", "", plain);
    await sweep.daemon("Sending them", () => until(() => !isOperatorOwing(world.home), "the outbox", PATIENCE_MS));
    await sweep.command("add FILE", "again", plain);
    await sweep.command("add FILE", "each after the last", chain);
    await sweep.daemon("30 s with them queued", () => sleep(IDLE_MS));
    for (const line of ["status", "tasks", "tasks --state open --json", "report", "send ada Hello", "cancel A-1"])
      await sweep.command(line, "with them queued");
    await sweep.daemon("Doing 20 of them", () => doSome(world, "A-21"));
    await sweep.command("cancel B-1", "the head of the chain");
    await sweep.command("cancel B-1", "and with it the whole chain");
  });

export const largeRepository = () =>
  compare([50, 50_000], "files", async (world, sweep, size) => {
    fillRepository(world, size);
    const moves: Move[] = [
      { call: ["bash", { command: "echo new > new.txt && git add new.txt && git commit -qm 'Add a file'" }] },
      { call: ["cotal_dm", { to: "operator", text: "It is done.", outcome: "done" }] },
    ];
    world.script = ({ messages }) =>
      moves[messages.filter(({ role }) => role === "assistant").length] ?? { say: "Done." };
    await sweep.command("init");
    await sweep.command("spawn --name ada --worktree");
    await world.json(["send", "ada", "Add a file", "--key", "1", "--result"]);
    for (const line of ["status", "status ada", "report", "report --html ../report.html", "tasks 1 --diff", "reject 1"])
      await sweep.command(line);
    // With no such reviewer, the task asks the person.
    await world.json(["restart", "ada", "--review", "nobody"]);
    await world.cli(["send", "ada", "Add it again", "--key", "2", "--result"]);
    await sweep.command("accept 2");
  });
