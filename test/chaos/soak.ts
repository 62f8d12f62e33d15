import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../support/until.ts";
import { contextOf, sessionOf, signalIfAlive, World } from "../support/world.ts";
import { dice } from "./dice.ts";
import { KilledCommands } from "./killed-commands.ts";
import { countOutcomes, nextMoveOnTasks } from "./tasks.ts";

export interface Plan {
  seed: number;
  seats: number;
  messages: number;
  kills: { pi: number; daemon: number; broker: number };
  commands: { reload: number; downAndUp: number; retireAndRestart: number };
  /** Rounds of commands that are killed. */
  cliRounds: number;
}

const TAG = /msg-\d+;/g;

/** Kills things and runs commands at seeded moments while mail and tasks flow, and then counts from the provider's and the broker's side. */
export async function soak({ seed, seats: seatCount, messages, kills, commands, cliRounds }: Plan) {
  const world = await World.create({ spares: true, keepRequests: false, settings: { compaction: { enabled: false } } });
  // The model has dice of its own, so that the order of kills and mail depends on the seed alone.
  const [roll, modelRoll] = [await dice(seed), await dice(seed + 1)];
  const answered = new Set<string>();
  const doubled = new Set<string>();
  const person = new KilledCommands((args) => world.cli(args), "clerk", await dice(seed + 2));
  world.script = async (request) => {
    const move = person.nextMove(request);
    if (move) return move;
    const tags = contextOf(request).match(TAG) ?? [];
    const once = new Set<string>();
    for (const tag of tags) (once.has(tag) ? doubled : once).add(tag);
    // A turn takes a while, so that kills land inside it. Only a request that is answered counts as having been seen.
    const wasCut = await Promise.race([sleep(modelRoll(150), false), request.closed.then(() => true)]);
    if (!wasCut) for (const tag of tags) answered.add(tag);
    if (modelRoll(5) === 0) return { call: ["bash", { command: "sleep 0.05" }] };
    return nextMoveOnTasks(request) ?? { say: "Done." };
  };

  try {
    const began = Date.now();
    await world.json(["link"]);
    const peer = await world.peer();
    // A role request that dies between socket and spool has no owner to nak it, so it waits out ack_wait.
    await world.json(["inbox"]);
    await peer.jsm.consumers.add("TASK_main", {
      durable_name: "svc_crew",
      filter_subject: "cotal.main.svc.crew.>",
      ack_policy: "explicit",
      ack_wait: 8e9,
    });
    const names = Array.from({ length: seatCount }, (_, index) => `seat${index}`);
    const seats = await Promise.all(
      names.map((name) => world.spawn(name, "--role", "crew", "--max-restarts", "1000", "--restart-delay", "1ms")),
    );
    await world.spawn("clerk", "--role", "clerk");

    const victims = Object.entries({ ...kills, ...commands, cli: cliRounds }).flatMap(([victim, count]) =>
      Array<string>(count).fill(victim),
    );
    const order = victims.map((victim) => ({ victim, place: roll(1000) })).sort((a, b) => a.place - b.place);
    let sent = 0;
    const jobs: string[] = [];
    const sendUpTo = async (last: number) => {
      for (; sent < last; sent++) {
        const seat = roll(10) > 0 && seats[roll(seatCount)];
        const id = `${seat ? "msg" : "job"}-${sent}`;
        if (!seat) jobs.push(id);
        const send = () => (seat ? peer.dm(seat, `${id};`, { id }) : peer.anycast("crew", `${id};`, { id }));
        await until(() => send().catch(() => undefined));
      }
    };
    // Pids come round again in a long run, so one counts as killed only for as long as it may still be shown.
    const killedAt = new Map<number, number>();
    const isJustKilled = (pid: number) => Date.now() - (killedAt.get(pid) ?? 0) < 20_000;
    let killCount = 0;
    for (const [index, { victim }] of order.entries()) {
      const name = names[roll(seatCount)]!;
      const last = Math.round((messages * (index + 1)) / order.length);
      if (victim === "cli") {
        await sendUpTo(last);
        await person.round();
        continue;
      }
      if (victim in commands) {
        await sendUpTo(last);
        await sleep(roll(200));
        const lines = {
          reload: [["reload"]],
          downAndUp: [["down"], ["up"]],
          retireAndRestart: [
            ["retire", name],
            ["restart", name],
          ],
        };
        for (const line of lines[victim as keyof typeof commands]) await world.json(line);
        continue;
      }
      const find = async () =>
        victim === "pi" ? (await world.seat(name))?.pid : world.pidOf(victim as "daemon" | "broker");
      const pid = await until(
        async () => ((found) => found && !isJustKilled(found) && found)(await find()),
        () => `a ${victim} to kill. The log of ${name} ends:\n${world.log(name).slice(-3000)}`,
      );
      // Most kills wait for the seat to be up. The rest hit a Pi that is still starting.
      if (roll(4) > 0) await world.untilSeat(name, ({ state }) => state === "idle" || state === "working");
      await sendUpTo(last);
      await sleep(roll(200));
      if (!signalIfAlive(pid, "SIGKILL")) continue;
      killedAt.set(pid, Date.now());
      killCount++;
    }

    const afterCliKills = await person.count();
    const atBroker = async () => {
      const counts = await Promise.all([
        ...seats.map(peer.unacked),
        peer.jsm.streams.info("TASK_main").then(({ state }) => state.messages),
      ]);
      return counts.reduce((sum, count) => sum + count);
    };
    let unacknowledged = -1;
    await until(
      async () => (unacknowledged = await atBroker().catch(() => -1)) === 0,
      () => `the broker to drain: ${unacknowledged} left`,
      300_000,
    );
    const outcomes = await countOutcomes(world, peer, jobs);
    for (const seat of seats) {
      const tags = sessionOf(seat).match(TAG) ?? [];
      const once = new Set<string>();
      for (const tag of tags) (once.has(tag) ? doubled : once).add(tag);
    }
    await world.json(["down"]);
    return {
      sent,
      kills: killCount,
      cliKills: person.kills,
      lost: sent - jobs.length - answered.size,
      doubledInASession: doubled.size,
      ...outcomes,
      lostByCliKills: afterCliKills.lost.join(" "),
      doubledByCliKills: afterCliKills.doubled.join(" "),
      unacknowledged,
      processesLeft: world.processes().length,
      seconds: Math.round((Date.now() - began) / 1000),
    };
  } finally {
    await world.close();
  }
}
