// npm run chaos -- hosts [--tasks 1000] [--away 60] [--cut 120] [--seed 1] [--broker FILE] [--keep DIR]
import { cpSync, lstatSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Kvm } from "@nats-io/kv";
import { execa, type ExecaError } from "execa";
import which from "which";
import type { MeshStatus, SeatStatus } from "../../src/api/status.ts";
import { insist } from "../mesh/support/cluster.ts";
import { barePeer, type Envelope } from "../support/bare-peer.ts";
import { closeWorldsOnInterrupt } from "../support/interrupt.ts";
import { until } from "../support/until.ts";
import { dice } from "./dice.ts";
import { Outcomes, readHomes } from "./hosts-count.ts";
import { type Machine, machine, NUMBERS, SERVERS } from "./hosts-machine.ts";
import { becomeSwitch } from "./hosts-network.ts";
import { KilledCommands } from "./killed-commands.ts";
import { nextMoveOnTasks } from "./tasks.ts";

const SEATS_PER_HOST = 2;
const STALL_MS = 240_000;
const MAX_RUN_MS = 45 * 60_000;
// A request that was allowed just in time may reach the model a little later.
const IN_FLIGHT_MS = 1000;

function planOf(args: string[]) {
  const text = { type: "string" } as const;
  const { values } = parseArgs({
    args,
    options: { tasks: text, away: text, cut: text, seed: text, broker: text, keep: text },
  });
  const number = (name: "tasks" | "away" | "cut" | "seed", usual: number, least: number) => {
    const value = Number(values[name] ?? usual);
    if (!Number.isInteger(value) || value < least) throw new Error(`--${name} takes a whole number from ${least} on.`);
    return value;
  };
  return {
    tasks: number("tasks", 1000, 60),
    awayMs: number("away", 60, 4) * 1000,
    cutMs: number("cut", 120, 1) * 1000,
    seed: number("seed", 1, 0),
    broker: resolve(values.broker ?? which.sync("nats-server")),
    keep: values.keep,
  };
}

/** Kills whole hosts, cuts one off, moves a seat and kills commands while tasks flow. Gives whether all was well. */
export async function hostsSoak(args: string[]) {
  const plan = planOf(args);
  await becomeSwitch();
  closeWorldsOnInterrupt();
  setTimeout(() => process.kill(process.pid, "SIGTERM"), MAX_RUN_MS).unref();
  console.log({ ...plan, broker: (await execa(plan.broker, ["--version"])).stdout });
  const machines: Machine[] = [];
  try {
    for (const number of NUMBERS) machines.push(await machine(number, plan.broker));
    const { figures, faults } = await run(plan, machines);
    console.log({ ...figures, ...Object.fromEntries(Object.entries(faults).map(([key, all]) => [key, all.length])) });
    for (const [key, all] of Object.entries(faults)) if (all.length > 0) console.log(key, all.slice(0, 20));
    return Object.values(faults).every((all) => all.length === 0);
  } catch (error) {
    console.log(error instanceof Error ? error.stack : error);
    return false;
  } finally {
    for (const { name, world } of machines) {
      await world.killAll();
      const filter = (path: string) => lstatSync(path).isFile() || lstatSync(path).isDirectory();
      if (plan.keep) cpSync(world.dir, join(plan.keep, name), { recursive: true, filter });
      await world.close();
    }
  }
}

async function run({ tasks, awayMs, cutMs, seed }: ReturnType<typeof planOf>, machines: Machine[]) {
  const began = Date.now();
  const say = (text: string) => console.log(`${((Date.now() - began) / 1000).toFixed(0).padStart(5)} s  ${text}`);
  const roll = await dice(seed);
  const [first, second, third] = machines as [Machine, Machine, Machine];
  for (const { startNode } of machines) startNode();
  await until(async () => (await Promise.all(machines.map(({ leadsAll }) => leadsAll()))).includes(true), "a leader");
  const peer = await barePeer({ servers: SERVERS, pingInterval: 1000, maxPingOut: 3, timeout: 2000 });
  first.world.onClose(() => peer.nc.close());
  if (awayMs !== 60_000) {
    const bucket = await insist(() => new Kvm(peer.js).create("cotalpi_hosts_main", { history: 1, replicas: 3 }));
    await insist(() => bucket.put("away", String(awayMs / 1000)));
  }

  const sentAt = new Map<string, number>();
  const direct = new Set<string>();
  const workedOn = new Map<string, Set<string>>();
  const askedInDoubt: string[] = [];
  let lastAskedMs = 0;
  const cutAt = new Map<Machine, number>();
  /** The task in hand on the host that is cut off. */
  let endless: string | undefined;
  const ambushes = new Map<Machine, (job: string) => Promise<void>>();
  const people = new Map<Machine, KilledCommands>();
  for (const host of machines) {
    const person = new KilledCommands(host.run, `${host.name}-clerk`, await dice(seed + people.size + 1));
    people.set(host, person);
    host.world.script = async (request) => {
      const move = person.nextMove(request) ?? nextMoveOnTasks(request) ?? { say: "Done." };
      const job = /job-\d+/.exec(JSON.stringify(move))?.[0];
      if (!job || direct.has(job)) return move;
      const sinceCutMs = Date.now() - (cutAt.get(host) ?? Infinity);
      lastAskedMs = Math.max(lastAskedMs, sinceCutMs);
      if (sinceCutMs > awayMs + IN_FLIGHT_MS) askedInDoubt.push(`${job} ${host.name}`);
      workedOn.set(job, (workedOn.get(job) ?? new Set<string>()).add(host.name));
      await ambushes.get(host)?.(job);
      // A host that is cut off is given work for as long as it asks, so that it has to stop by itself.
      return cutAt.has(host) && job === endless ? { call: ["bash", { command: "sleep 1" }] } : move;
    };
  }

  const flags = ["--max-repeats", "off", "--server", SERVERS.join(), "--replicas", "3"];
  const hostOfSeat = machines.flatMap((host) => Array<Machine>(SEATS_PER_HOST).fill(host));
  // All at once, so that the hosts race to create the streams and buckets.
  const seats: SeatStatus[] = await Promise.all(
    hostOfSeat.map((host, index) => host.json("spawn", "--name", `seat${index}`, "--role", "crew", ...flags)),
  );
  for (const { name, json } of machines)
    await json("spawn", "--name", `${name}-clerk`, "--role", `${name}-clerk`, ...flags);
  // A shorter run shortens the broker's patience too.
  if (awayMs !== 60_000)
    await insist(() => peer.jsm.consumers.update("TASK_main", "svc_crew", { ack_wait: awayMs * 1e6 }));
  say(`${seats.length} seats are up`);

  /** One task in ten goes to a seat by name, and the rest to their role. */
  const send = async (count: number, overMs = 0) => {
    for (let left = Math.min(count, tasks - sentAt.size); left > 0; left--) {
      const id = `job-${sentAt.size}`;
      const seat = roll(10) === 0 ? seats[roll(seats.length)] : undefined;
      const parts = [
        { kind: "text", text: `${id};` },
        { kind: "cotal-pi.task", expectReply: true },
      ] as Envelope["parts"];
      if (seat) direct.add(id);
      sentAt.set(id, Date.now());
      const publish = () => (seat ? peer.dm(seat, "", { id, parts }) : peer.anycast("crew", "", { id, parts }));
      await until(() => publish().catch(() => undefined), `the cluster to take ${id}`, STALL_MS);
      await sleep(overMs / count);
    }
  };
  const outcomes = new Outcomes(peer);
  const missing = () => [...sentAt.keys()].filter((job) => !outcomes.byTask.has(job));
  const drain = async (allowed = 0) => {
    for (let [least, since] = [Infinity, Date.now()]; Date.now() - since < STALL_MS; await sleep(500)) {
      await outcomes.catchUp().catch((error: Error) => say(`the outcomes cannot be read yet: ${error.message}`));
      if (missing().length <= allowed) return;
      if (missing().length < least) [least, since] = [missing().length, Date.now()];
    }
    say(`no task has ended for ${STALL_MS / 1000} s, and these wait: ${missing().slice(0, 20).join(" ")}`);
  };
  /** The loss of a second node before the first has caught up would stop the cluster. */
  const untilCaughtUp = async () => {
    const isWhole = async (stream: string) => {
      const { replicas = [] } = (await peer.jsm.streams.info(stream).catch(() => undefined))?.cluster ?? {};
      return replicas.filter(({ current, lag }) => current && !lag).length === NUMBERS.length - 1;
    };
    for (const stream of ["DM_main", "TASK_main", "KV_cotalpi_hosts_main", "KV_cotalpi_tasks_main"])
      await until(() => sleep(250).then(() => isWhole(stream)), `all replicas of ${stream}`, STALL_MS);
  };
  const share = Math.floor(tasks / 12);
  /** Strikes while the host's model is being asked about a role request. */
  const midTask = async (host: Machine, strike: (job?: string) => Promise<unknown>) => {
    let struck: Promise<unknown> | undefined;
    let spared = roll(2);
    ambushes.set(host, async (job) => {
      if (spared-- <= 0) await (struck ??= strike(job));
    });
    await send(share);
    for (const deadline = Date.now() + STALL_MS; !struck; await sleep(500)) {
      if (Date.now() > deadline || sentAt.size === tasks) struck = strike();
      else if (Date.now() > deadline - STALL_MS + 5000) await send(1);
    }
    await struck;
    ambushes.delete(host);
  };
  const kill = async (host: Machine, downMs: number) => {
    await midTask(host, host.powerOff);
    say(`${host.name} is killed, for ${downMs / 1000} s`);
    await Promise.all([send(share, downMs), sleep(downMs)]);
    await host.mend();
    host.startNode();
    await host.cli("up");
    await untilCaughtUp();
    say(`${host.name} is back`);
    await drain(share);
  };

  /** A round's last task may still be open when that host's own turn to be killed or cut off comes. */
  const killCommands = async (host: Machine) => {
    for (let round = 0; round < Math.max(6, share / 4); round++) await people.get(host)!.round();
  };

  await Promise.all([kill(first, awayMs / 4), killCommands(second)]);
  await Promise.all([kill(second, awayMs * 1.5), killCommands(third)]);

  await midTask(third, async (job) => {
    endless = job;
    await third.cut();
    cutAt.set(third, Date.now());
  });
  say(`${third.name} is cut off, for ${cutMs / 1000} s`);
  await Promise.all([send(2 * share, cutMs), sleep(cutMs)]);
  cutAt.delete(third);
  await third.mend();
  await untilCaughtUp();
  say(`${third.name} is back`);
  await drain(share);

  await send(share);
  const move = () => {
    const leaving = first.cli("export", "seat0");
    leaving.stderr.on("data", (text) => say(`export says: ${String(text).trim()}`));
    return leaving.pipe(second.cli("import", "--cwd", second.world.cwd));
  };
  // A move that fails, as on an overloaded machine, must lose nothing and be safe to repeat.
  const again = async (error: ExecaError) => {
    say(`the move exited with an error: ${error.message}`);
    // `import` also exits 1 for a seat that has arrived and cannot join yet. The last `status` shows whether it got over that.
    if (!String(error.stdout).startsWith("Imported seat0")) await move();
  };
  await Promise.all([move().catch(again), send(share / 2)]);
  // As the manual asks. Until then the copy that is left lists its tasks as they were.
  await first.cli("retire", "seat0", "--purge");
  hostOfSeat[0] = second;
  say(`seat0 has moved from ${first.name} to ${second.name}`);

  await Promise.all([kill(third, awayMs / 4), killCommands(first)]);
  await send(tasks);
  await drain();
  say(`${outcomes.byTask.size} of ${sentAt.size} tasks have an outcome`);
  const afterCliKills = await Promise.all([...people.values()].map((person) => person.count()));

  // A second outcome could still come from a request that the broker holds, or that a home has open.
  const jobs = [...sentAt.keys()];
  const unsettled = async () => {
    const { messages } = (await insist(() => peer.jsm.streams.info("TASK_main"))).state;
    const open = readHomes(machines, jobs).open;
    return [...open, ...(messages > 0 ? [`${messages} requests at the broker`] : [])];
  };
  for (const end = Date.now() + 3 * awayMs; Date.now() < end && (await unsettled()).length > 0;) await sleep(1000);
  const leftOpen = await unsettled();
  await insist(() => outcomes.catchUp().then(() => true));
  const view: MeshStatus = await third.json("status", "--mesh");
  const places = [
    ...seats.map(({ name }, index) => `${name} ${hostOfSeat[index]?.name}`),
    ...machines.map(({ name }) => `${name}-clerk ${name}`),
  ];
  const shown = view.seats.map(
    ({ name, host, needsPerson, reason }) => `${name} ${host}${needsPerson ? ` ${reason}` : ""}`,
  );
  for (const { cli } of machines) await cli("down");

  const told = [...outcomes.byTask];
  const waits = told.map(([job, [outcome]]) => outcome!.at - sentAt.get(job)!).sort((a, b) => a - b);
  const ids = (all: { id: string }[]) => new Set(all.map(({ id }) => id)).size;
  return {
    figures: {
      tasks: jobs.length,
      roleRequests: jobs.length - direct.size,
      cliKills: [...people.values()].reduce((sum, { kills }) => sum + kills, 0),
      withExactlyOneOutcome: told.filter(([, all]) => ids(all) === 1).length,
      begunOnTwoHosts: [...workedOn.values()].filter(({ size }) => size > 1).length,
      // The broker drops a repeat only for two minutes. A reader knows a later one by its id.
      sameMessageStoredAgain: told.filter(([, all]) => all.length > ids(all)).length,
      lastRequestAfterCutSeconds: Math.round(lastAskedMs / 1000),
      longestWaitSeconds: Math.round((waits.at(-1) ?? 0) / 1000),
      seconds: Math.round((Date.now() - began) / 1000),
    },
    faults: {
      lost: missing(),
      withSeveralOutcomes: told.filter(([, all]) => ids(all) > 1).map((each) => JSON.stringify(each)),
      notDone: told.filter(([, all]) => all.some(({ state }) => state !== "done")).map((each) => JSON.stringify(each)),
      doneByTwoSeats: [...readHomes(machines, jobs).doneOn].filter(([, names]) => names.length > 1).map(String),
      lostByCliKills: afterCliKills.flatMap(({ lost }) => lost),
      doubledByCliKills: afterCliKills.flatMap(({ doubled }) => doubled),
      askedInDoubt,
      leftOpen,
      wrongInStatus: [...shown.filter((row) => !places.includes(row)), ...places.filter((row) => !shown.includes(row))],
    },
  };
}
