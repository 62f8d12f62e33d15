import { join } from "node:path";
import { describe } from "../base/errors.ts";
import { type Home, locateHome, prepareHome } from "../config/home.ts";
import { tryLock } from "../base/lock.ts";
import { isActive } from "../seat/record.ts";
import { viewSeat } from "../seat/view.ts";
import { Supervisor } from "../supervisor/supervisor.ts";
import { outcomeOf, syncTeam } from "../supervisor/team-sync.ts";
import { hostApi, installExtension } from "./host-api.ts";
import { startKeeper, parseRevival } from "./keeper.ts";
import { LocalBroker } from "./local-broker.ts";
import { type DaemonApi, daemonSocket } from "./protocol.ts";
import { serve } from "./server.ts";

const IDLE_CHECK_MS = 2000;
// Time for the last answer to leave.
const EXIT_DELAY_MS = 10;

async function runDaemon(home: Home): Promise<void> {
  const dismissKeeper = startKeeper(parseRevival(process.argv.slice(2)));
  const broker = new LocalBroker(home);
  const supervisor = new Supervisor(
    { home, extension: installExtension(home), localConnection: (space) => broker.connection(space) },
    false,
  );
  let keepUntil = 0;
  let leaving: Promise<void> | undefined;

  const leave = (): Promise<void> =>
    (leaving ??= (async () => {
      server.stopListening();
      await supervisor.suspend();
      await broker.stop();
      await dismissKeeper();
      setTimeout(() => process.exit(0), EXIT_DELAY_MS);
    })());

  const leaveIfIdle = async (callers: number): Promise<boolean> => {
    const isIdle = (): boolean => !supervisor.hasWork && server.clients.size <= callers && Date.now() >= keepUntil;
    if (!isIdle()) return false;
    const brokerInUse = await broker
      .hasOtherUsers()
      .catch((error: unknown) => console.error(`Cannot tell who uses the broker: ${describe(error)}`));
    if (brokerInUse || !isIdle()) return false;
    await leave();
    return true;
  };

  const down = async (): Promise<string[]> => {
    const active = supervisor.seats().filter(({ record }) => isActive(record));
    await Promise.all(
      active.map((seat) => seat.halt("stopped", "Stopped by cotal-pi down. Resume it with: cotal-pi up")),
    );
    await leave();
    return active.map(({ record }) => record.spec.name);
  };

  const api: DaemonApi = {
    ...hostApi(supervisor, down),
    spawn: async (request) => viewSeat(await supervisor.create(request)),
    up: (team) => syncTeam(supervisor, team),
    resume: () => {
      const stopped = supervisor.seats().filter(({ record }) => record.wanted === "stopped");
      return Promise.all(
        stopped.map((seat) => outcomeOf(seat.record.spec.name, () => seat.resumeStopped().then(() => "resumed"))),
      );
    },
    localMesh: async ({ space, path, keepMs = 0 }) => {
      const mesh = await broker.describe(space, path);
      await broker.connection(space).ready(5000);
      keepUntil = Math.max(keepUntil, Date.now() + keepMs);
      return mesh;
    },
    release: () => leaveIfIdle(1),
  };

  await supervisor.adopt();
  const server = await serve(daemonSocket(home), api);
  setInterval(() => void supervisor.adopt().then(() => leaveIfIdle(0)), IDLE_CHECK_MS);
  for (const signal of ["SIGTERM", "SIGINT"] as const) process.on(signal, () => void leave());
}

process.title = "cotal-pi daemon";
// One seat's mishap, or a log on a full disk, must not end every seat.
process.on("unhandledRejection", (error) => console.error(new Date().toISOString(), error));
const home = prepareHome(locateHome());
if (tryLock(join(home.root, "daemon.lock"))) await runDaemon(home);
