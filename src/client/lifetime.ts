import { type DownRequest, PROTOCOL } from "../api/calls.ts";
import { Failure } from "../api/errors.ts";
import { LINK_VERSION } from "../api/takeover.ts";
import { UsageError } from "../base/errors.ts";
import { pause, startTimer, timeLimit } from "../base/time.ts";
import type { Context } from "./context.ts";
import { daemonCommand, type Host } from "./dial-host.ts";
import { downTeam } from "./down-team.ts";
import { throughRestarts } from "./hosts.ts";
import { durationOf } from "./options.ts";
import { ownSeat } from "./own-seat.ts";
import { status } from "./status.ts";
import type { Client, Duration } from "./types.ts";

// A supervisor of another version announces nothing that we could rely on.
const POLL_MS = 100;
const START_PATIENCE_MS = 30_000;

/** Works across versions. */
export async function down(
  context: Context,
  { drain = false, timeout, file }: { drain?: boolean; timeout?: Duration; file?: string } = {},
): ReturnType<Client["down"]> {
  if (timeout !== undefined && !drain) throw new UsageError("--timeout bounds --drain, so give both.");
  const { hosts } = context;
  const caller = ownSeat(context);
  const limit = startTimer(durationOf(timeout ?? 0, "timeout") || Infinity).unref();
  // Seats of two teams may have one name, and a seat may be named by two daemons in turn.
  const stopped = new Map<string, string[]>();
  const note = (names: string[]): void => {
    for (const [name, alike] of Map.groupBy(names, String))
      if (alike.length > (stopped.get(name)?.length ?? 0)) stopped.set(name, alike);
  };
  const request = (): DownRequest => {
    const timeoutMs = Number.isFinite(limit.leftMs()) ? Math.max(limit.leftMs(), 1) : 0;
    return { drain: drain ? { timeoutMs } : undefined, caller };
  };
  const stop = async (host: Host): Promise<void> => {
    const seats = drain || caller !== undefined ? await host.anySeats() : [];
    const runsCaller = seats.some(({ id }) => id === caller);
    // A daemon that takes over in the drain finds them stopping already, and does not name them.
    note(seats.flatMap(({ name, state }) => (state === "stopped" || state === "retired" ? [] : name)));
    if (host.protocol !== PROTOCOL && (drain || runsCaller)) await turnsHaveEnded(context, host, limit.leftMs());
    note(await host.api.down(request()));
    if (!runsCaller) await host.closed;
    else context.warn("This command runs in a seat, so that seat stops when its turn has ended.");
  };
  try {
    if (file !== undefined) return await downTeam(context, file, request);
    return await throughRestarts(async () => {
      await hosts.revive();
      // They go first, since the daemon's broker may be their mesh.
      await Promise.all((await hosts.ofAnyVersion()).foreground.map(stop));
      const { daemon } = await hosts.ofAnyVersion();
      if (daemon) await stop(daemon);
      return { stopped: [...stopped.values()].flat(), daemon: daemon !== undefined };
    });
  } finally {
    limit.cancel();
  }
}

export async function reload(context: Context): ReturnType<Client["reload"]> {
  const { hosts, env, say } = context;
  const { daemon } = await hosts.ofAnyVersion();
  const canHandOver = daemon?.link === LINK_VERSION;
  if (daemon && canHandOver) await daemon.api.handOver({ command: daemonCommand(), path: env.PATH ?? "" });
  else if (daemon) {
    await turnsHaveEnded(context, daemon, Infinity);
    // Unlike `down`, this leaves every seat wanting to run.
    process.kill(daemon.pid, "SIGTERM");
  }
  await daemon?.closed;
  say("Waiting for the new daemon");
  if (daemon) await hosts.daemon();
  let now = await status(context);
  const patience = timeLimit(START_PATIENCE_MS);
  while (now.seats.some(({ state }) => state === "starting") && !patience.aborted) {
    await pause(POLL_MS / 4);
    now = await status(context);
  }
  return { replaced: daemon ? { pid: daemon.pid, handedOver: canHandOver } : null, ...now };
}

async function turnsHaveEnded(context: Context, host: Host, timeoutMs: number): Promise<void> {
  const caller = ownSeat(context);
  for (const limit = timeLimit(timeoutMs); !limit.aborted; await pause(POLL_MS, limit)) {
    const busy = (await host.anySeats()).filter(({ state, dialog }) => state === "working" || dialog);
    if (busy.length === 0) return;
    if (busy.some(({ id }) => id === caller))
      throw new Failure(
        "daemon_outdated",
        "The running supervisor is too old to do that after this turn. A person has to run this command.",
      );
    context.say(`Waiting for the turn of ${busy.map(({ name }) => name).join(", ")}`);
  }
}
