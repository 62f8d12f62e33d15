import { cpSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT } from "../support/world.ts";
import { alternate, figure, median, pssMb, ratioRow, type Row, SETTLE_MS, spread, timed } from "./measure.ts";
import { barePi, pm2Of } from "./rivals.ts";
import { withBench } from "./stopwatch.ts";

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
  withBench(
    async ({ world }) => {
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
    },
    { spares: false },
  );

export const daemon = () =>
  withBench(async ({ world }) => {
    const pm2 = pm2Of(world);
    for (let index = 0; index < 8; index++) {
      await world.spawn(`seat${index}`);
      await pm2.startPi(`pi${index}`, ["--no-session"]);
    }
    await sleep(SETTLE_MS);
    const [status, list] = await alternate(
      41,
      () => timed(() => world.cli(["status"])),
      () => timed(() => pm2.run(["list"])),
    );
    const ours = [await world.pidOf("daemon"), await world.pidOf("keeper")];
    const memory = await alternate(
      11,
      () => sleep(1000).then(() => pssMb(...ours)),
      () => pssMb(pm2.daemonPid()),
    );
    const spare = await world.untilSpare();
    const [spareMb] = await alternate(11, () => pssMb(spare));
    // The turn that a message starts is over before the next command is timed.
    const send = async () => {
      const ms = await timed(() => world.cli(["send", "seat0", "Hello"]));
      await world.untilSeat("seat0", ({ state, queued }) => state === "idle" && queued === 0);
      return ms;
    };
    const sending = await alternate(41, send, () => timed(() => pm2.run(["list"])));
    return [
      ratioRow("Memory of the daemon and keeper, 8 seats", memory, "pm2's daemon", "MB", 1.25),
      { what: "Memory of the spare", ours: spread(spareMb!, "MB"), beside: "", verdict: "" },
      ratioRow("`status`, 8 seats", [status!, list!], "`pm2 list`", "ms", 0.8),
      ratioRow("`send`, 8 seats", sending, "`pm2 list`", "ms", 0.8),
    ];
  });
