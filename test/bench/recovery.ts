import { rmSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execaSync } from "execa";
import { connectTo } from "../../src/client/daemon-client.ts";
import { daemonSocket } from "../../src/daemon/protocol.ts";
import type { Move } from "../../src/terminal/demo/scripted-model.ts";
import { until } from "../support/until.ts";
import { ROOT } from "../support/world.ts";
import { alternate, ratioRow, type Row } from "./measure.ts";
import { bareStart, pm2Of, sessionFile } from "./rivals.ts";
import { type Bench, withBench } from "./stopwatch.ts";

const RUNS = 11;
const MID_TURN = { stream: "silent" } as const;

async function seatIn({ world, untilRequest }: Bench) {
  const seat = await world.spawn("ada");
  const peer = await world.peer();
  const untilIdle = () => world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
  const killMidTurn = async () => {
    await untilRequest(() => peer.dm(seat, "Hello"), MID_TURN);
    const { pid } = (await world.seat("ada"))!;
    const ms = await untilRequest(() => process.kill(pid!, "SIGKILL"));
    await untilIdle();
    return ms;
  };
  return { seat, peer, killMidTurn, untilIdle };
}

export const kills = () =>
  withBench(async (bench) => {
    const { killMidTurn } = await seatIn(bench);
    const samples = await alternate(RUNS, killMidTurn, () => bareStart(bench));
    return [ratioRow("SIGKILL of Pi mid-turn to the next request", samples, "Bare Pi's start", "ms", 0.35)];
  });

/** The worst case: the seat's tool ends at the very moment when the daemon does, so its next request waits the longest. */
export const takeovers = () =>
  withBench(async (bench) => {
    const { world, untilRequest } = bench;
    const { seat, peer, untilIdle } = await seatIn(bench);
    const [gate, finished] = [join(world.dir, "gate"), join(world.dir, "finished")];
    execaSync("mkfifo", [gate]);
    const tool: Move = { call: ["bash", { command: `read -r _ < '${gate}' && touch '${finished}'` }] };
    const delay = async (end: (daemon: number) => Promise<unknown>) => {
      await untilRequest(() => peer.dm(seat, "Hello"), tool);
      const daemon = await world.pidOf("daemon");
      // The end of this connection says that the daemon is gone.
      const { closed } = (await connectTo(daemonSocket(world.home)))!;
      let goneAt = 0;
      const { at } = await bench.requestAfter(() =>
        Promise.all([end(daemon), closed.then(() => ((goneAt = performance.now()), writeFile(gate, "\n")))]),
      );
      if ((await untilIdle()).pid !== seat.pid) throw new Error("Pi was restarted.");
      // This throws if the tool was cut off.
      rmSync(finished);
      return at - goneAt;
    };
    const [killed, reloaded, bare] = await alternate(
      RUNS,
      () => delay(async (daemon) => process.kill(daemon, "SIGKILL")),
      () => delay(() => world.json(["reload"])),
      () => bareStart(bench),
    );
    return [
      ratioRow("SIGKILL of the daemon: delay to a working seat", [killed!, bare!], "Bare Pi's start", "ms", 1),
      ratioRow("`reload`: delay to a working seat", [reloaded!, bare!], "Bare Pi's start", "ms", 1),
    ];
  });

/** pm2 reopens the same session, which holds the mail, so neither side waits for the broker to deliver it again. */
export const pm2Kills = () =>
  withBench(async (bench) => {
    const { world, untilRequest } = bench;
    const { peer, killMidTurn } = await seatIn(bench);
    const pm2 = pm2Of(world);
    const { link } = await world.json(["link"]);
    const args = ["-e", join(ROOT, "dist/standalone.js"), "--session", sessionFile(world)];
    await pm2.startPi("rival", args, { COTAL_LINK: link, COTAL_NAME: "rival", COTAL_ROLE: "rival" });
    const samples = await alternate(RUNS, killMidTurn, async () => {
      await untilRequest(() => peer.anycast("rival", "Hello"), MID_TURN);
      const pid = await pm2.pidOf("rival");
      return untilRequest(() => process.kill(pid, "SIGKILL"));
    });
    return [ratioRow("SIGKILL of Pi mid-turn to the next request", samples, "pm2, reopening the same session", "ms")];
  });

export const history = () =>
  withBench(
    async (bench) => {
      const { seat, peer, killMidTurn } = await seatIn(bench);
      const rows: Row[] = [];
      let sent = 0;
      for (const total of [1000, 10_000]) {
        for (; sent < total; sent++) await peer.dm(seat, `Message ${sent}`);
        await until(async () => (await peer.unacked(seat)) === 0, "the mail to be read", 600_000);
        const samples = await alternate(RUNS, killMidTurn, () => bareStart(bench, seat.sessionFile));
        const what = `SIGKILL of Pi after ${total.toLocaleString("en")} messages`;
        rows.push(ratioRow(what, samples, "Bare Pi's start on that session", "ms"));
      }
      return rows;
    },
    { settings: { compaction: { enabled: false } }, model: { contextWindow: 100_000_000 } },
  );
