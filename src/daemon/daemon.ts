import { join } from "node:path";
import { DAEMON_CALLS, type DaemonApi, type Successor } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { isActive, needsSupervisor } from "../api/seat-record.ts";
import { describe } from "../base/errors.ts";
import { isFolder, isSamePath, listFolder } from "../base/files.ts";
import { tryLock } from "../base/lock.ts";
import { builtFile } from "../base/package-files.ts";
import { startTimer, type Timer, within } from "../base/time.ts";
import { type Home, prepareHome } from "../config/home.ts";
import { spaceNamed } from "../mesh/subjects.ts";
import { movesFolder } from "../move/scratch.ts";
import type { Halt, Seat } from "../seat/seat.ts";
import { Supervisor } from "../supervisor/supervisor.ts";
import { resumeStopped, syncTeam } from "../supervisor/team-sync.ts";
import { bringDown } from "./down.ts";
import { watchForegroundSeats } from "./foreground-watch.ts";
import { inodeOf, watchHome } from "./home-watch.ts";
import { hostApi, installExtension } from "./host-api.ts";
import { LocalBroker } from "./local-broker.ts";
import { countOperatorMail } from "./operator-unread.ts";
import { daemonSocket } from "./protocol.ts";
import { serve } from "./server.ts";
import { startSuccessor } from "./succession.ts";
import { startTrimming } from "./trimming.ts";

// Time for the next command to come. The broker does not announce that its last user has gone, so this repeats for it.
const LINGER_MS = 2000;
// Time for the last answer to leave.
const EXIT_DELAY_MS = 10;
// A start that takes longer is left for the next daemon to make again.
const SETTLE_MS = 15_000;

export interface Daemon {
  supervisor: Supervisor;
  /** Stops every Pi and the broker, and leaves the seats wanting to run. */
  leave: () => Promise<void>;
  /** Stops the seats too, as the command does. */
  down: DaemonApi["down"];
  ended: Promise<void>;
}

/**
 * Runs a home's seats and its broker in this process, unless another does. One with a keeper is in the background: its
 * Pis outlive it, and it ends when it has nothing to do. `keep` starts that keeper, and gives how to dismiss it.
 */
export async function startDaemon(home: Home, keep?: () => () => Promise<void>): Promise<Daemon | undefined> {
  const lockPath = join(prepareHome(home).root, "daemon.lock");
  const unlock = tryLock(lockPath);
  if (!unlock) return undefined;
  const lockInode = inodeOf(lockPath);
  const ended = Promise.withResolvers<void>();
  const dismissKeeper = keep?.();
  const sweeper = keep && [process.execPath, builtFile("bundle", "daemon", "sweep.js")];
  const broker = new LocalBroker(home);
  const supervisor = new Supervisor(
    { home, extension: installExtension(home), sweeper, localConnection: (space) => broker.connection(space) },
    false,
  );
  broker.onLoss = (space, text) => warnOfLoss(supervisor, space, text);
  let kept: Timer | undefined;
  let leaving: Promise<void> | undefined;
  let lingering: NodeJS.Timeout | undefined;

  const exitAfter = (lastWork: () => Promise<unknown>): Promise<void> =>
    (leaving ??= (async () => {
      server.stopListening();
      stopWatching();
      stopTrimming();
      await lastWork();
      await dismissKeeper?.();
      setTimeout(() => {
        supervisor.journal.close();
        unlock();
        // A background daemon's clients learn from the end of their connection that its process is gone.
        if (!keep) for (const client of server.clients) client.destroySoon();
        ended.resolve();
      }, EXIT_DELAY_MS);
    })());
  const leave = (): Promise<void> => exitAfter(() => supervisor.suspend().then(() => broker.stop()));

  const handOver = async (request?: Successor): Promise<void> => {
    if (!keep)
      throw new Failure(
        "locked",
        `The seats of this home run in the foreground, in pid ${process.pid}. End that process first.`,
      );
    const successor = request && (await startSuccessor(request));
    try {
      await within(SETTLE_MS, Promise.all(supervisor.seats().map((seat) => seat.send({ type: "settle" }))));
      if (leaving) throw new Failure("daemon_lost", "The daemon is already going down. Try again.");
    } catch (error) {
      successor?.kill("SIGKILL");
      throw error;
    }
    // To its seats this is a death like any other, which is the one case that has to be right anyway.
    await exitAfter(() => Promise.resolve());
  };

  const lookAtHome = (): void => {
    // The lock is held open, so no new file can have its inode.
    if (inodeOf(lockPath) !== lockInode)
      return void exitAfter(() => Promise.all([supervisor.suspend(true), broker.stop()]));
    server.restore(() => prepareHome(home));
    lookForForegroundSeats();
  };

  const leaveIfIdle = async (callers: number): Promise<boolean> => {
    await supervisor.adopt();
    if (!keep) return false;
    const isIdle = (): boolean => !supervisor.hasWork && server.clients.size <= callers;
    if (!isIdle()) return false;
    const isNeeded =
      supervisor.notifier.hasMoreToGive() ||
      (kept?.leftMs() ?? 0) > 0 ||
      (await broker
        .hasOtherUsers()
        .catch((error: unknown) => console.error(`Cannot tell who uses the broker: ${describe(error)}`)));
    if (isNeeded) linger();
    if (isNeeded || !isIdle()) return false;
    await leave();
    return true;
  };

  const linger = (): void => {
    lingering ??= setTimeout(() => {
      lingering = undefined;
      void leaveIfIdle(0);
    }, LINGER_MS);
  };

  const downBy =
    (cause: string): DaemonApi["down"] =>
    (request) =>
      bringDown(
        supervisor.seats().filter((seat) => needsSupervisor(seat.status().record)),
        request,
        stoppedBy(cause),
        leave,
      );

  const host = hostApi(supervisor, downBy(commandLine("down")));
  const api: DaemonApi = {
    ...host,
    status: async (request) => {
      const [status, brokerProblems, operatorMail] = await Promise.all([
        host.status(request),
        broker.problems(),
        countOperatorMail(supervisor.home, broker.wires),
      ]);
      const importProblems = [...stuckImports].flatMap(([folder, problem]) => (isFolder(folder) ? problem : []));
      return { ...status, operatorMail, problems: [...status.problems, ...brokerProblems, ...importProblems] };
    },
    spawn: async (request) => (await supervisor.create(request)).status().shown,
    up: async ({ team, resume, flags }) => [
      ...(team ? await syncTeam(supervisor, team, flags) : []),
      ...(await resumeStopped(supervisor, resume)),
    ],
    downTeam: ({ team, ...request }) => {
      const seats = supervisor.seats().filter((seat) => {
        const { record } = seat.status();
        return needsSupervisor(record) && isSamePath(record.settings.spec.team, team);
      });
      return bringDown(seats, request, stoppedBy(commandLine("down")), () => Promise.resolve());
    },
    localMesh: async ({ space, path, keepMs = 0 }) => {
      const mesh = await broker.describe(space, path);
      await broker.connection(space).ready(5000);
      if (keepMs > (kept?.leftMs() ?? 0)) kept = startTimer(keepMs).unref();
      return mesh;
    },
    handOut: async ({ id, now }) =>
      (await supervisor.require(id)).send({ type: "handOut", when: now ? "now" : "afterTurn" }),
    sealExport: async ({ id, ...seal }) => {
      const seat = await supervisor.require(id);
      await seat.send({ type: "sealExport", ...seal });
      return seat.status().shown;
    },
    takeIn: async ({ folder }) => (await import("../move/arrival.ts")).takeIn(supervisor, folder),
    handOver,
    release: () => leaveIfIdle(1),
  };

  const stuckImports =
    listFolder(movesFolder(home)).length > 0
      ? await (await import("../move/arrival.ts")).settleImports(supervisor)
      : [];
  await supervisor.adopt();
  const server = await serve(daemonSocket(home), DAEMON_CALLS, api, {
    beforeAnswer: () => supervisor.journal.flush(),
    onClientGone: linger,
  });
  supervisor.listen(({ type }, seat) => type === "seat.state" && !isActive(seat.status().record) && linger());
  const lookForForegroundSeats = watchForegroundSeats(home, () => void supervisor.adopt().then(linger));
  const stopWatching = watchHome(home, lookAtHome);
  const stopTrimming = startTrimming(broker, supervisor);
  linger();
  return { supervisor, leave, down: downBy("the end of its foreground process"), ended: ended.promise };
}

function stoppedBy(cause: string): (seat: Seat) => Pick<Halt, "goal" | "reason" | "fix"> {
  return (seat) => {
    const { team } = seat.status().record.settings.spec;
    return {
      goal: "stop",
      reason: `Stopped by ${cause}.`,
      fix: { lead: "Resume it with:", command: "up", args: team ? [team] : [] },
    };
  };
}

function warnOfLoss(supervisor: Supervisor, space: string, text: string): void {
  for (const seat of supervisor.seats()) {
    const { name, mesh } = seat.status().record.settings.spec;
    if (mesh.kind === "local" && spaceNamed(mesh.space).token === space)
      supervisor.journal.append(seat.id, name, { type: "warning", data: { text } });
  }
}
