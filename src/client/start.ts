import * as v from "valibot";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { SeatChanges } from "../api/seat-options.ts";
import { isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import type { SeatStatus } from "../api/status.ts";
import { describe, inBackground, UsageError } from "../base/errors.ts";
import { absorbLaunchMaterial } from "../config/launch-material.ts";
import { underLauncher } from "../config/launcher.ts";
import { chooseSandbox } from "../config/sandbox-choice.ts";
import { captureEnv, resolveExtraEnv } from "../config/seat-env.ts";
import { buildSpawnRequest } from "../config/seat-spec.ts";
import { declaredEnv } from "../config/team.ts";
import { requireSeat } from "../local/stored-seats.ts";
import { readEnv } from "../seat/env-store.ts";
import { seatPaths } from "../seat/store.ts";
import type { Context } from "./context.ts";
import { ownSeat } from "./own-seat.ts";
import { prepareReplicas } from "./replicas.ts";

export async function spawn(context: Context, options: CheckedOf<"spawn"> = {}): Promise<SeatStatus | undefined> {
  const { hosts, say, home } = context;
  const request = underLauncher(
    buildSpawnRequest(options, absorbLaunchMaterial(context.env), context.cwd),
    context.env,
  );
  const address = (): ReturnType<typeof hosts.address> => hosts.address(request.spec.mesh);
  for (const warning of await prepareReplicas([request.spec.mesh])) context.warn(warning);
  if (options.foreground) {
    const { runInForeground } = await import("../local/foreground.ts");
    const { onReady = () => undefined, signal = new AbortController().signal } = options;
    const ready = (seat: SeatStatus): void => {
      onReady(seat);
      if (request.spec.launcher) inBackground(showDaemon(context), "The daemon could not be told", context.warn);
    };
    const seat = await runInForeground(home, request, { address, onReady: ready, signal });
    if (seat?.needsPerson) throw new Failure(seat.reasonCode ?? "crash_loop", `Retired: ${seat.reason}`);
    return seat;
  }
  say("Starting the supervisor");
  const daemon = await hosts.daemon();
  say("Finding the mesh");
  await address();
  say("Starting Pi and joining the mesh");
  return daemon.spawn(request);
}

export async function restart(context: Context, name: string, flags: CheckedOf<"restart"> = {}): Promise<SeatStatus> {
  const { hosts, home, env } = context;
  const record = requireSeat(home, name, context.cwd);
  if (flags.setup && !wantedSettings(record).spec.worktree)
    throw new UsageError("--setup: this seat has no worktree to set up.");
  const options = {
    newSession: flags["new-session"] ?? false,
    updateEnv: flags["update-env"] ?? false,
    changes: v.parse(SeatChanges, flags),
    setup: flags.setup,
    sandbox:
      chooseSandbox(flags, env, context.cwd, wantedSettings(record).spec.sandbox) ??
      (flags.sandbox === false ? (false as const) : undefined),
    freshEnv: captureEnv(env, namedVariables(context, record), wantedSettings(record).spec.cwd),
    extraEnv: resolveExtraEnv(flags.env ?? [], env),
    unsetEnv: variablesToUnset(context, record, flags["unset-env"] ?? []),
  };
  const host = await hosts.ownerOf(record.id);
  await hosts.address(wantedSettings(record).spec.mesh);
  return host.restart({ id: record.id, options, caller: ownSeat(context) });
}

/** A daemon that has a retired seat in its care lets go of it when it next looks, if a launcher has revived that seat. */
async function showDaemon({ hosts }: Context): Promise<void> {
  await (await hosts.running()).daemon?.api.status({});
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

/** The values of the variables that a seat was given by name, from its team file if retiring erased them, or the caller's shell. */
function namedVariables({ env, warn }: Context, record: SeatRecord): SeatEnv {
  const { name, team, envNames } = wantedSettings(record).spec;
  let declared: string[] = [];
  try {
    if (team && isRetired(record) && envNames.length > 0) declared = declaredEnv(team, name);
  } catch (error) {
    warn(`Its variables cannot be taken from its team file: ${describe(error)}`);
  }
  return resolveExtraEnv(
    [...envNames, ...declared].filter((entry) => entry.includes("=") || env[entry] !== undefined),
    env,
  );
}
