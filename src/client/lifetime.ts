import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { DownRequest } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { LINK_VERSION } from "../api/pi-link.ts";
import { needsDaemon } from "../api/seat-record.ts";
import { UsageError } from "../base/errors.ts";
import { isFolder } from "../base/files.ts";
import { pause, startTimer, timeLimit } from "../base/time.ts";
import { isOldHome } from "../config/home.ts";
import { readHome } from "../seat/store.ts";
import { seatsOfTeam } from "../seat/team-match.ts";
import { type Context, daemonCommand, type RunningDaemon, throughRestarts } from "./daemon-client.ts";
import { awaitOldForegroundSeats } from "./open-home.ts";
import { ownSeat } from "./seat-control.ts";
import { status } from "./status.ts";
import type { Client } from "./types.ts";

/** The file is not read, so a team can be stopped even when its file is broken or gone. */
async function downTeam(
  { home, cwd, daemon, warn }: Context,
  file: string,
  request: () => DownRequest,
): ReturnType<Client["down"]> {
  // The records are those of this version only if the daemon is.
  await daemon.running();
  const team = resolve(cwd, file);
  const seats = seatsOfTeam(team, readHome(home).records);
  if (seats.length === 0 && (!existsSync(team) || isFolder(team)))
    throw new Failure("bad_team_file", `No team file at ${team}.`, {
      fix: { lead: "Check the path, or stop a single seat with:", command: "pause", args: ["NAME"] },
    });
  if (!seats.some(needsDaemon)) return { stopped: [], daemon: false };
  if (seats.some(({ id }) => id === request().caller))
    warn("This command runs in a seat, so that seat stops when its turn has ended.");
  return {
    stopped: await daemon.call((api) => api.downTeam({ ...request(), team })),
    daemon: false,
  };
}

const POLL_MS = 25;
const START_PATIENCE_MS = 30_000;

/** Works across versions. */
export async function down(
  context: Context,
  { drain = false, timeout, file }: CheckedOf<"down"> = {},
): ReturnType<Client["down"]> {
  if (timeout !== undefined && !drain) throw new UsageError("--timeout bounds --drain, so give both.");
  const { daemon } = context;
  const caller = ownSeat(context);
  const limit = startTimer(timeout || Infinity).unref();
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
  const stop = async (found: RunningDaemon): Promise<void> => {
    const seats = drain || caller !== undefined ? (await found.api.status({})).seats : [];
    const runsCaller = seats.some(({ id }) => id === caller);
    // A daemon that takes over in the drain finds them stopping already, and does not name them.
    note(seats.flatMap(({ name, state }) => (state === "stopped" || state === "retired" ? [] : name)));

    note(await found.api.down(request()));
    if (!runsCaller) await found.closed;
    else context.warn("This command runs in a seat, so that seat stops when its turn has ended.");
  };
  try {
    if (file !== undefined) return await downTeam(context, file, request);
    return await throughRestarts(async () => {
      await daemon.revive();
      const running = await daemon.ofAnyVersion();
      if (running) await stop(running);
      return { stopped: [...stopped.values()].flat(), daemon: running !== undefined };
    });
  } finally {
    limit.cancel();
  }
}

export async function reload(context: Context): ReturnType<Client["reload"]> {
  const { daemon, home, env, say } = context;
  const old = await daemon.ofAnyVersion();
  if (old && old.link !== LINK_VERSION)
    throw new Failure(
      "daemon_outdated",
      `The running daemon cannot hand its seats over. Run ${commandLine("down")}, and then ${commandLine("up")}.`,
    );
  // The new daemon would have to wait for them too, and nobody would look after the seats meanwhile.
  if (isOldHome(home)) await awaitOldForegroundSeats(context);
  await old?.api.handOver({ command: daemonCommand(), path: env.PATH ?? "" });
  await old?.closed;
  say("Waiting for the new daemon");
  if (old) await daemon.api();
  let now = await status(context);
  const patience = timeLimit(START_PATIENCE_MS);
  while (now.seats.some(({ state }) => state === "starting") && !patience.aborted) {
    await pause(POLL_MS);
    now = await status(context);
  }
  return { replaced: old ? { pid: old.pid, handedOver: true } : null, ...now };
}
