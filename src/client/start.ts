import * as v from "valibot";
import type { DaemonApi } from "../api/calls.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { SeatChanges, WorktreeChanges } from "../api/seat-options.ts";
import { isActive, isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import type { SeatStatus } from "../api/status.ts";
import { describe, UsageError } from "../base/errors.ts";
import { worktreeOptionAmong } from "../config/checkout.ts";
import type { Home } from "../config/home.ts";
import { absorbLaunchMaterial, underLauncher } from "../config/launch-material.ts";
import { chooseSandbox } from "../config/sandbox-choice.ts";
import { captureEnv, captureNotifyEnv, capturePushEnv, resolveExtraEnv } from "../config/seat-env.ts";
import { buildSpawnRequest } from "../config/seat-spec.ts";
import { namedVariables } from "../config/team.ts";
import { Disconnected } from "../daemon/protocol.ts";
import { sharingWarnings } from "../git/sharing.ts";
import { readEnv } from "../seat/env-store.ts";
import { reviewWarningsOf } from "../seat/reviewer.ts";
import { readSeats, requireSeat, seatIds, seatPaths } from "../seat/store.ts";
import type { Context } from "./daemon-client.ts";
import { prepareReplicas } from "./mesh/replicas.ts";
import { ownSeat } from "./seat-control.ts";

export async function spawn(context: Context, options: CheckedOf<"spawn"> = {}): Promise<SeatStatus | undefined> {
  const { daemon, say } = context;
  const request = underLauncher(
    buildSpawnRequest(options, absorbLaunchMaterial(context.env), context.cwd),
    context.env,
  );

  for (const warning of await prepareReplicas([request.spec.mesh])) context.warn(warning);
  if (options.foreground) return inForeground(context, request, options);
  say("Starting the daemon");
  await daemon.api();
  say("Finding the mesh");
  await daemon.address(request.spec.mesh);
  say("Starting Pi and joining the mesh");
  const seat = await (await daemon.api()).spawn(request);
  for (const warning of sharedCheckouts(context.home, [seat])) context.warn(warning);
  return checkingReviewer(context, seat);
}

/** A warning for each checkout that one of these seats shares with any other. `status` names damaged records. */
export function sharedCheckouts(home: Home, started: readonly { name: string }[]): string[] {
  const active = readSeats(home, seatIds(home), () => undefined).filter(isActive);
  return sharingWarnings(
    active.map((record) => wantedSettings(record).spec),
    new Set(started.map(({ name }) => name)),
  );
}

function checkingReviewer({ home, warn }: Context, seat: SeatStatus): SeatStatus {
  for (const warning of reviewWarningsOf(home, seat.id)) warn(warning);
  return seat;
}

/** The seat lives as long as this call's connection. Gives it once it has retired, or nothing if it was stopped in its start. */
async function inForeground(
  { daemon, warn }: Context,
  request: SpawnRequest,
  { onReady, signal }: CheckedOf<"spawn">,
): Promise<SeatStatus | undefined> {
  // If the daemon goes away meanwhile, the next `hold` tells its successor.
  const letGo = (api: DaemonApi): void =>
    void api.letGo().catch((error: unknown) => error instanceof Disconnected || warn(describe(error)));
  const untilTold = async <T>(api: DaemonApi, answer: Promise<T>): Promise<T> => {
    const onAbort = (): void => letGo(api);
    if (signal?.aborted) onAbort();
    signal?.addEventListener("abort", onAbort);
    return answer.finally(() => signal?.removeEventListener("abort", onAbort));
  };
  let started: SeatStatus;
  try {
    await daemon.address(request.spec.mesh);
    const api = await daemon.api();
    signal?.throwIfAborted();
    started = await untilTold(api, api.spawnInForeground({ request, pid: process.pid }));
  } catch (error) {
    if (signal?.aborted) return undefined;
    throw error;
  }
  if (!signal?.aborted) onReady?.(started);
  for (;;) {
    const api = await daemon.api();
    const seat = await untilTold(api, api.hold({ id: started.id })).catch((error: unknown) =>
      error instanceof Disconnected ? error : Promise.reject(error),
    );
    if (seat instanceof Disconnected) continue;
    if (seat?.needsPerson) throw new Failure(seat.reasonCode ?? "crash_loop", `Retired: ${seat.reason}`);
    return seat;
  }
}

export async function restart(context: Context, name: string, flags: CheckedOf<"restart"> = {}): Promise<SeatStatus> {
  const { daemon, home, env } = context;
  const record = requireSeat(home, name, context.cwd);
  const { spec } = wantedSettings(record);
  const stray = !spec.worktree && worktreeOptionAmong(flags);
  if (stray) throw new UsageError(`--${stray}: this seat has no worktree.`);
  // Retiring has erased the values that the team file gave.
  const named = namedVariables(spec, isRetired(record) ? spec.team : undefined, env, context.warn);
  const options = {
    newSession: flags["new-session"] ?? false,
    updateEnv: flags["update-env"] ?? false,
    changes: v.parse(SeatChanges, flags),
    worktree: v.parse(WorktreeChanges, flags),
    sandbox:
      chooseSandbox(flags, env, context.cwd, spec.sandbox) ?? (flags.sandbox === false ? (false as const) : undefined),
    freshEnv: {
      ...captureEnv(env, named, spec.cwd),
      ...captureNotifyEnv(env, flags.notify ?? spec.notify),
      ...capturePushEnv(env),
    },
    extraEnv: resolveExtraEnv(flags.env ?? [], env),
    unsetEnv: variablesToUnset(context, record, flags["unset-env"] ?? []),
  };
  await daemon.address(spec.mesh);
  const api = await daemon.api();
  return checkingReviewer(context, await api.restart({ id: record.id, options, caller: ownSeat(context) }));
}

/** A mistyped name would leave a secret in place, so it is warned of. */
function variablesToUnset({ home, warn }: Context, record: SeatRecord, names: string[]): string[] {
  const { spec, envId } = wantedSettings(record);
  const stored = names.length > 0 ? readEnv(seatPaths(home, record.id).env, envId) : undefined;
  for (const name of names) {
    if (name.includes("=")) throw new UsageError("--unset-env takes only the name of a variable.");
    if (stored && !(name in stored) && !spec.envNames.includes(name)) warn(`${spec.name} has no variable ${name}.`);
  }
  return names;
}
