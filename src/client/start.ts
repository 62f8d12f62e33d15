import * as v from "valibot";
import { Failure } from "../api/errors.ts";
import { ChannelPattern, checked, listOf, Role, Text } from "../api/grammar.ts";
import { isRetired, type SeatRecord, wantedSettings } from "../api/seat-record.ts";
import { type SeatEnv, type SpawnRequest } from "../api/seat-spec.ts";
import type { SeatStatus } from "../api/status.ts";
import { ToolList } from "../api/tool-list.ts";
import { describe, inBackground, UsageError } from "../base/errors.ts";
import { absorbLaunchMaterial } from "../config/launch-material.ts";
import { underLauncher } from "../config/launcher.ts";
import { chooseSandbox } from "../config/sandbox-choice.ts";
import { captureEnv, resolveExtraEnv } from "../config/seat-env.ts";
import { buildSpawnRequest } from "../config/seat-spec.ts";
import { declaredEnv } from "../config/team.ts";
import { findUnsupported } from "../api/unsupported.ts";
import { requireSeat } from "../local/stored-seats.ts";
import { readEnv } from "../seat/env-store.ts";
import { seatPaths } from "../seat/store.ts";
import type { Context } from "./context.ts";
import { limitsOf } from "./options.ts";
import { ownSeat } from "./own-seat.ts";
import { prepareReplicas, replicasOf } from "./replicas.ts";
import type { ForegroundOptions, RestartFlags, SpawnOptions } from "./types.ts";

export async function spawn(
  context: Context,
  options: SpawnOptions | ForegroundOptions = {},
): Promise<SeatStatus | undefined> {
  const { hosts, say, home } = context;
  const request = underLauncher(requestFor(context, options), context.env);
  const address = (): ReturnType<typeof hosts.address> => hosts.address(request.spec.mesh);
  for (const warning of await prepareReplicas([request.spec.mesh])) context.warn(warning);
  if ("foreground" in options && options.foreground) {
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

export async function restart(context: Context, name: string, flags: RestartFlags = {}): Promise<SeatStatus> {
  const { hosts, home, env } = context;
  const record = requireSeat(home, name, context.cwd);
  if (flags.setup && !wantedSettings(record).spec.worktree)
    throw new UsageError("--setup: this seat has no worktree to set up.");
  const options = {
    newSession: flags["new-session"] ?? false,
    updateEnv: flags["update-env"] ?? false,
    model: checked(v.optional(Text), flags.model, "model"),
    fallbackModel: checked(v.optional(Text), flags["fallback-model"], "fallback-model"),
    limits: limitsOf(flags),
    verify: checked(v.optional(v.string()), flags.verify, "verify"),
    setup: checked(v.optional(v.string()), flags.setup, "setup"),
    sandbox:
      chooseSandbox(flags, env, context.cwd, wantedSettings(record).spec.sandbox) ??
      (flags.sandbox === false ? (false as const) : undefined),
    notify: checked(v.optional(v.string()), flags.notify, "notify"),
    freshEnv: captureEnv(env, namedVariables(context, record), wantedSettings(record).spec.cwd),
    extraEnv: resolveExtraEnv(flags.env ?? [], env),
    unsetEnv: variablesToUnset(context, record, flags["unset-env"] ?? []),
    tools: checked(v.optional(ToolList), flags.tools, "tools"),
  };
  const host = await hosts.ownerOf(record.id);
  await hosts.address(wantedSettings(record).spec.mesh);
  return host.restart({ id: record.id, options, caller: ownSeat(context) });
}

/** A daemon that has a retired seat in its care lets go of it when it next looks, if a launcher has revived that seat. */
async function showDaemon({ hosts }: Context): Promise<void> {
  await (await hosts.running()).daemon?.api.status({});
}

function requestFor({ env, cwd }: Context, options: SpawnOptions): SpawnRequest {
  const [, refusal] = findUnsupported(options as object) ?? [];
  if (refusal) throw new UsageError(`${refusal}.`);
  const seatOptions = {
    ...options,
    ...limitsOf(options),
    role: checked(v.optional(Role), options.role, "role"),
    model: checked(v.optional(Text), options.model, "model"),
    "fallback-model": checked(v.optional(Text), options["fallback-model"], "fallback-model"),
    verify: checked(v.optional(v.string()), options.verify, "verify"),
    worktree: checked(v.optional(v.boolean("must be true or false")), options.worktree, "worktree"),
    setup: checked(v.optional(v.string()), options.setup, "setup"),
    notify: checked(v.optional(v.string()), options.notify, "notify"),
    prompt: checked(v.optional(Text), options.prompt, "prompt"),
    replicas: replicasOf(options),
    tools: checked(v.optional(ToolList), options.tools, "tools"),
    subscribe: options.subscribe && checked(listOf(ChannelPattern), options.subscribe.join(","), "--subscribe"),
  };
  return buildSpawnRequest(seatOptions as Parameters<typeof buildSpawnRequest>[0], absorbLaunchMaterial(env), cwd);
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
