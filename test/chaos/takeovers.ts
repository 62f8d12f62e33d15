import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { PRICED } from "../support/held-tool.ts";
import { until } from "../support/until.ts";
import { signalIfAlive, World } from "../support/world.ts";
import { dice } from "./dice.ts";

const repeats = (items: string[]) => items.length - new Set(items).size;

/** Kills and reloads the daemon at seeded moments, under seats that run numbered commands and send numbered DMs without a break. */
export async function takeovers({
  seed,
  seats: seatCount,
  kills,
  reloads,
}: Record<"seed" | "seats" | "kills" | "reloads", number>) {
  const world = await World.create({
    spares: true,
    keepRequests: false,
    model: PRICED,
    settings: { compaction: { enabled: false } },
  });
  const roll = await dice(seed);
  const trace = join(world.dir, "trace");
  writeFileSync(trace, "");
  const requests: string[] = [];
  let isOver = false;
  world.script = ({ messages }) => {
    const step = `${/^I am (\w+)/.exec(messages[0]!.text)![1]}-${messages.filter(({ role }) => role === "tool").length}`;
    const usage = { input: 100, output: 1 };
    requests.push(step);
    if (isOver) return { say: "Done.", usage };
    if (/[05]$/.test(step)) return { call: ["cotal_dm", { to: "operator", text: step }], usage };
    return {
      call: ["bash", { command: `echo begun ${step} >> '${trace}'; sleep 0.4; echo ended ${step} >> '${trace}'` }],
      usage,
    };
  };

  try {
    const names = Array.from({ length: seatCount }, (_, index) => `seat${index}`);
    const before = await Promise.all(names.map((name) => world.spawn(name, "--prompt", `I am ${name}`)));
    const peer = await world.peer();
    const order = Array.from({ length: kills + reloads }, (_, index) => ({ isKill: index < kills, place: roll(1000) }));
    for (const { isKill } of order.sort((a, b) => a.place - b.place)) {
      // Any command revives a daemon whose keeper has paused after many deaths.
      const { supervisor } = await world.json([isKill ? "status" : "reload"]);
      // Some kills hit a daemon that is still taking over.
      await sleep(roll(4) > 0 ? roll(500) : 0);
      if (isKill) signalIfAlive(supervisor.pid, "SIGKILL");
    }
    await world.json(["status"]);
    isOver = true;
    const after = await Promise.all(names.map((name) => world.untilSeat(name, "idle")));

    const lines = readFileSync(trace, "utf8").split("\n");
    const [begun, ended] = ["begun", "ended"].map((word) => lines.filter((line) => line.startsWith(word)));
    const stored = (await peer.jsm.streams.info("DM_main")).state.messages;
    const sends = requests.filter(
      (step) => /[05]$/.test(step) && requests.some((next) => next === step.replace(/\d+$/, (n) => `${Number(n) + 1}`)),
    );
    await world.json(["down"]);
    await until(() => world.processes().length === 0);
    return {
      kills,
      reloads,
      tools: begun!.length,
      pisRestarted: after.filter(({ pid }, index) => pid !== before[index]!.pid).length,
      toolsCutOff: begun!.length - ended!.length,
      requestsRepeated: repeats(requests),
      sendsLostOrDoubled: Math.abs(stored - sends.length),
      costMissed: requests.length - after.reduce((sum, { costUsd }) => sum + costUsd, 0),
    };
  } finally {
    await world.close();
  }
}
