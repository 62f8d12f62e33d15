import { join } from "node:path";
import { until } from "../support/until.ts";
import { ROOT } from "../support/world.ts";
import { alternate, figure, median, ratioRow, type Row, spread } from "./measure.ts";
import { bareStart, pm2Of, sessionFile } from "./rivals.ts";
import { type Bench, withBench } from "./stopwatch.ts";

const RUNS = 11;
const MID_TURN = { stream: "silent" } as const;

async function seatIn({ world, untilRequest }: Bench) {
  const seat = await world.spawn("ada");
  const peer = await world.peer();
  const killMidTurn = async (victim: "pi" | "daemon") => {
    await untilRequest(() => peer.dm(seat, "Hello"), MID_TURN);
    const pid = victim === "pi" ? (await world.seat("ada"))!.pid! : await world.pidOf("daemon");
    const ms = await untilRequest(() => process.kill(pid, "SIGKILL"));
    await world.untilSeat("ada", ({ state, queued }) => state === "idle" && queued === 0);
    return ms;
  };
  return { seat, peer, killMidTurn };
}

export const kills = () =>
  withBench(async (bench) => {
    const { killMidTurn } = await seatIn(bench);
    const [pi, bare, daemon] = await alternate(
      RUNS,
      () => killMidTurn("pi"),
      () => bareStart(bench),
      () => killMidTurn("daemon"),
    );
    return [
      ratioRow("SIGKILL of Pi mid-turn to the next request", [pi!, bare!], "Bare Pi's start", "ms", 1.3),
      ratioRow("SIGKILL of the daemon to the next request", [daemon!, bare!], "Bare Pi's start", "ms", 4),
    ];
  });

/**
 * The standalone extension recovers without the broker whenever the mail is in a session that pm2 reopens. It waits
 * for redelivery only when it is not, and the mail is a role's, which no one peer may claim back. Both are measured.
 */
export const pm2Kills = () =>
  withBench(async (bench) => {
    const { world, untilRequest } = bench;
    const { peer, killMidTurn } = await seatIn(bench);
    const pm2 = pm2Of(world);
    const { link } = await world.json(["link"]);
    const underPm2 = async (name: string, args: string[]) => {
      await pm2.startPi(name, ["-e", join(ROOT, "dist/standalone.js"), ...args], {
        COTAL_LINK: link,
        COTAL_NAME: name,
        COTAL_ROLE: name,
      });
      return async () => {
        await untilRequest(() => peer.anycast(name, "Hello"), MID_TURN);
        const pid = await pm2.pidOf(name);
        return untilRequest(() => process.kill(pid, "SIGKILL"));
      };
    };
    const [ours, reopened] = await alternate(
      RUNS,
      () => killMidTurn("pi"),
      await underPm2("kept", ["--session", sessionFile(world)]),
    );
    const [fresh] = await alternate(3, await underPm2("plain", []));
    const row = (beside: string, theirs: number[], atLeast?: number): Row => {
      const ratio = median(theirs) / median(ours!);
      return {
        what: "SIGKILL of Pi mid-turn to the next request",
        ours: spread(ours!, "ms"),
        beside: `${beside}: ${spread(theirs, "ms")}`,
        verdict: `${figure(ratio)}x faster, ${atLeast ? `target ${atLeast}x` : "no redelivery to wait for"}`,
        holds: atLeast ? ratio >= atLeast : undefined,
      };
    };
    return [row("pm2, new session each start", fresh!, 40), row("pm2, one session file made beforehand", reopened!)];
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
        const [ours, bare] = await alternate(
          RUNS,
          () => killMidTurn("pi"),
          () => bareStart(bench, seat.sessionFile),
        );
        const share = ours!.map((ms, run) => ms - bare![run]!);
        const row = ratioRow(`Recovery after ${total} messages`, [ours!, bare!], "Bare Pi on that session", "ms");
        rows.push({ ...row, verdict: `our share ${spread(share, "ms")}` });
      }
      return rows;
    },
    { settings: { compaction: { enabled: false } }, model: { contextWindow: 100_000_000 } },
  );
