import { once } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { type DownRequest, HOST_CALLS } from "../api/calls.ts";
import type { MeshAddress } from "../api/mesh-address.ts";
import { hasOpenWish, isRetired } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import type { SeatStatus } from "../api/status.ts";
import { describe, hasCode } from "../base/errors.ts";
import { pause, within } from "../base/time.ts";
import { type Home, prepareHome } from "../config/home.ts";
import { bringDown } from "../daemon/down.ts";
import { watchHome } from "../daemon/home-watch.ts";
import { hostApi, installExtension } from "../daemon/host-api.ts";
import { foregroundSocket, foregroundSockets } from "../daemon/protocol.ts";
import { serve } from "../daemon/server.ts";
import { Connection } from "../mesh/connection.ts";
import type { Seat } from "../seat/seat.ts";
import { Supervisor } from "../supervisor/supervisor.ts";

export interface Foreground {
  address: () => Promise<MeshAddress>;
  onReady: (seat: SeatStatus) => void;
  /** Retires the seat. */
  signal: AbortSignal;
}

// A call that waits for mail to be read must not keep a launcher waiting.
const ANSWER_PATIENCE_MS = 100;

/**
 * Supervises one seat in this process, until the signal, a command or its own retirement ends it. A seat that is only
 * stopped keeps the process, so that `restart` can carry on. Resolves with the seat's last status.
 */
export async function runInForeground(
  home: Home,
  request: SpawnRequest,
  { address, onReady, signal }: Foreground,
): Promise<SeatStatus | undefined> {
  prepareHome(home);
  const { name } = request.spec;
  let local: Connection | undefined;
  const localConnection = (): Connection =>
    (local ??= new Connection(address, { name, actor: `foreground${process.pid}` }));
  const supervisor = new Supervisor({ home, extension: installExtension(home), localConnection }, true);

  const told = new AbortController();
  const reason = "Its foreground process was told to stop.";
  const end = async (down?: DownRequest): Promise<string[]> => {
    told.abort();
    await bringDown(
      supervisor.seats(),
      down,
      () => ({ goal: "retire", reason }),
      () => Promise.resolve(),
    );
    return [name];
  };
  const onSignal = (): void => void end().catch(console.error);
  signal.addEventListener("abort", onSignal);
  removeDeadSockets(home);
  const server = await serve(foregroundSocket(home, process.pid), HOST_CALLS, hostApi(supervisor, end), {
    beforeAnswer: () => supervisor.journal.flush(),
  });
  const stopWatching = watchHome(home, () => existsSync(home.seats) && server.restore(() => prepareHome(home)));
  try {
    await Promise.race([address(), once(told.signal, "abort")]);
    if (told.signal.aborted || signal.aborted) return undefined;
    const events = request.spec.launcher?.events && (await import("./seat-events.ts"));
    await events?.checkEvents(home, request, await address());
    const seat = await supervisor.create(request).catch(async (error: unknown) => {
      await giveUp(supervisor, error);
      throw error;
    });
    const endEvents = events?.publishEvents(supervisor, seat, address);
    try {
      if (told.signal.aborted) await end();
      else onReady(seat.status().shown);
      await untilRetired(supervisor, seat);
    } finally {
      await endEvents?.();
    }
    await seat.send({ type: "handBack" });
    return seat.status().shown;
  } catch (error) {
    if (told.signal.aborted) return undefined;
    throw error;
  } finally {
    signal.removeEventListener("abort", onSignal);
    stopWatching();
    server.stopListening();
    await supervisor.suspend();
    // The command that ended the seat is still owed its answer.
    await within(ANSWER_PATIENCE_MS, server.answered());
    await pause(0);
    await local?.close();
    for (const client of server.clients) client.destroySoon();
  }
}

/** A new seat that cannot start is removed. One that was revived keeps its session for the next launch. */
async function giveUp(supervisor: Supervisor, error: unknown): Promise<void> {
  for (const seat of supervisor.seats()) {
    if (!isRetired(seat.status().record))
      await seat.send({ type: "halt", goal: "retire", when: "now", by: "down", reason: describe(error) });
    await seat.send({ type: "handBack" });
  }
}

async function untilRetired(supervisor: Supervisor, seat: Seat): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const look = (): void => {
    const { record } = seat.status();
    if (isRetired(record) && !hasOpenWish(record)) resolve();
  };
  const stopListening = supervisor.listen(look);
  look();
  await promise.finally(stopListening);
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
