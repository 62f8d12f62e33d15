import { rmSync } from "node:fs";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { hasCode } from "../base/errors.ts";
import { type Home, prepareHome } from "../config/home.ts";
import { pause } from "../base/time.ts";
import { Connection } from "../mesh/connection.ts";
import type { Seat } from "../seat/seat.ts";
import { retireSeat } from "../seat/commands.ts";
import type { SeatStatus } from "../seat/status.ts";
import { writeEnv } from "../seat/store.ts";
import { viewSeat } from "../seat/view.ts";
import { Supervisor } from "../supervisor/supervisor.ts";
import type { Hosts } from "./hosts.ts";
import { hostApi, installExtension } from "../daemon/host-api.ts";
import { foregroundSocket, foregroundSockets } from "../daemon/protocol.ts";
import { serve } from "../daemon/server.ts";

const SIGNALS = ["SIGTERM", "SIGINT", "SIGHUP"] as const;
const CLIENT_PATIENCE_MS = 100;

/**
 * Supervises one seat in this process, until a signal, a command or its own retirement ends it. A seat that is only
 * stopped keeps the process, so that `restart` can carry on. Resolves with the seat's last status.
 */
export async function runInForeground(
  hosts: Hosts,
  request: SpawnRequest,
  onReady: (seat: SeatStatus) => void,
): Promise<SeatStatus | undefined> {
  const home = prepareHome(hosts.home);
  const { mesh, name } = request.spec;
  let local: Connection | undefined;
  const localConnection = (): Connection =>
    (local ??= new Connection(() => hosts.address(mesh), { name, actor: `foreground${process.pid}` }));
  const supervisor = new Supervisor({ home, extension: installExtension(home), localConnection }, true);

  let askedToEnd = false;
  const end = async (): Promise<string[]> => {
    askedToEnd = true;
    await Promise.all(
      supervisor.seats().map((seat) => retireSeat(seat, false, "Its foreground process was told to stop.")),
    );
    return [name];
  };
  const onSignal = (): void => void end();
  for (const signal of SIGNALS) process.on(signal, onSignal);
  // Once the terminal has closed every write fails, and oclif's listener would end the process before Pi's tools.
  for (const screen of [process.stdout, process.stderr]) screen.removeAllListeners("error").on("error", onSignal);
  removeDeadSockets(home);
  const server = await serve(foregroundSocket(home, process.pid), hostApi(supervisor, end));
  try {
    await hosts.address(mesh);
    if (askedToEnd) return undefined;
    const seat = await supervisor.create(request);
    if (askedToEnd) await end();
    else onReady(viewSeat(seat));
    await seat.until(() => seat.life.phase === "retired");
    await handBack(seat);
    return viewSeat(seat);
  } catch (error) {
    if (askedToEnd) return undefined;
    throw error;
  } finally {
    server.stopListening();
    // The command that ended the seat is still owed its answer.
    do await pause(server.clients.size > 0 ? CLIENT_PATIENCE_MS : 0);
    while (supervisor.isPurging);
    await supervisor.suspend();
    await local?.close();
    for (const client of server.clients) client.destroySoon();
  }
}

/** A foreground process that was killed leaves its socket, whose name holds its pid. */
function removeDeadSockets(home: Home): void {
  for (const path of foregroundSockets(home)) {
    try {
      process.kill(Number(/(\d+)\.sock$/.exec(path)?.[1]), 0);
    } catch (error) {
      if (!hasCode(error, "ESRCH", "EPERM")) throw error;
      rmSync(path, { force: true });
    }
  }
}

async function handBack(seat: Seat): Promise<void> {
  await seat.post.close();
  writeEnv(seat.paths, undefined);
  seat.record.foreground = false;
  await seat.writer.saveOrThrow();
}
