import type { SeatGroup, SeatSpec, SpawnRequest, Team } from "../api/seat-spec.ts";
import { describe } from "../base/errors.ts";
import { intendedSpec, isBusy, isSame, reconfigure, reportFailedChange } from "../seat/reconfigure.ts";
import type { Seat } from "../seat/seat.ts";
import { retireSeat } from "../seat/commands.ts";
import { isActive } from "../seat/record.ts";
import { readEnv, writeEnv } from "../seat/store.ts";

export interface SeatOutcome {
  name: string;
  action: "started" | "resumed" | "updated" | "updating" | "replaced" | "unchanged" | "retired" | "failed";
  detail?: string;
}

export interface TeamHost {
  seats: () => Seat[];
  named: (name: string) => Seat | undefined;
  /** With a `twin` that has just passed every check, the new seat begins asleep and no Pi is started. */
  create: (request: SpawnRequest, twin?: Seat) => Promise<Seat>;
}

/** Makes the seats of one team file match it, and touches no other seat. */
export async function syncTeam(host: TeamHost, team: Team): Promise<SeatOutcome[]> {
  const names = team.groups.flatMap((group) => group.names);
  const existing = new Map(names.map((name) => [name, host.named(name)]));
  const foreign = [...existing.values()].find(
    (seat) => seat && seat.record.wanted !== "retired" && seat.record.spec.team !== team.path,
  );
  if (foreign)
    throw new Error(
      `The name "${foreign.record.spec.name}" is in use by a seat that ${team.path} did not start. Retire it, or rename one.`,
    );

  const declared = new Set(existing.values());
  const surplus = host
    .seats()
    .filter((seat) => seat.record.spec.team === team.path && seat.record.wanted !== "retired" && !declared.has(seat));
  const retired = await Promise.all(
    surplus.map((seat) => outcomeOf(seat.record.spec.name, () => retireSeat(seat, false).then(() => "retired"))),
  );
  const synced = await Promise.all(team.groups.map((group) => syncGroup(host, group, existing)));
  return [...synced.flat(), ...retired];
}

export async function outcomeOf(name: string, work: () => Promise<SeatOutcome["action"]>): Promise<SeatOutcome> {
  try {
    const action = await work();
    return action === "updating" ? { name, action, detail: "at the next idle moment" } : { name, action };
  } catch (error) {
    return { name, action: "failed", detail: describe(error) };
  }
}

async function syncGroup(
  host: TeamHost,
  { names, request }: SeatGroup,
  existing: Map<string, Seat | undefined>,
): Promise<SeatOutcome[]> {
  const canBeginAsleep = request.spec.limits["sleep-after"] > 0 && !request.prompt;
  let first: Promise<Seat> | undefined;
  // The first new seat of a group stands for the rest: if it cannot start, neither can they.
  const create = async (own: SpawnRequest): Promise<Seat> => {
    if (!first) return (first = host.create(own));
    const twin = await first;
    return host.create(own, canBeginAsleep ? twin : undefined);
  };
  return Promise.all(
    names.map((name) =>
      outcomeOf(name, () => syncSeat(existing.get(name), { ...request, spec: { ...request.spec, name } }, create)),
    ),
  );
}

async function syncSeat(
  seat: Seat | undefined,
  request: SpawnRequest,
  create: (request: SpawnRequest) => Promise<Seat>,
): Promise<SeatOutcome["action"]> {
  const { spec, env } = request;
  if (!seat || seat.record.spec.team !== spec.team) return create(request).then(() => "started");
  const { record } = seat;
  // A session belongs to its directory, and an identity to its mesh.
  if (!isSame(homeOf(record.spec), homeOf(spec))) {
    await retireSeat(seat, false);
    return create(request).then(() => "replaced");
  }
  const limitsDiffer = !isSame(record.spec.limits, spec.limits);
  record.spec = { ...record.spec, limits: spec.limits };
  if (!isActive(record)) {
    record.stoppedAsleep &&= isSame(record.spec, spec);
    record.spec = spec;
    writeEnv(seat.paths, env);
    return seat.resumeStopped().then(() => "resumed");
  }
  const stored = readEnv(seat.paths) ?? {};
  const needsRestart =
    !isSame({ ...intendedSpec(seat), limits: spec.limits }, spec) ||
    spec.envNames.some((name) => stored[name] !== env[name]);
  if (limitsDiffer) await seat.writer.saveOrThrow();
  if (!needsRestart) return limitsDiffer ? "updated" : "unchanged";
  if (!isBusy(seat)) return reconfigure(seat, { spec, env }).then(() => "updated");
  reconfigure(seat, { spec, env }).catch((error: unknown) => reportFailedChange(seat, "The team file's change", error));
  return "updating";
}

function homeOf({ cwd, mesh }: SeatSpec): object {
  return { cwd, space: mesh.space, kind: mesh.kind, creds: mesh.kind === "remote" ? mesh.address.creds : undefined };
}
