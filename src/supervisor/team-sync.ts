import pLimit from "p-limit";
import { commandLine } from "../api/command-line.ts";
import { Failure, problemOf } from "../api/errors.ts";
import { isRetired, type SeatRecord } from "../api/seat-record.ts";
import type { SeatGroup, SpawnRequest, Team } from "../api/seat-spec.ts";
import type { SeatOutcome } from "../api/status.ts";
import { describe } from "../base/errors.ts";
import { isSamePath } from "../base/files.ts";
import type { Seat } from "../seat/seat.ts";
import { findSeatId, seatIds } from "../seat/store.ts";
import type { Supervisor } from "./supervisor.ts";

/** The seat that has a name now, or why its record cannot be read. */
type Holder = Seat | Failure | undefined;

// The second of two would find the names taken that it had just seen free.
const oneAtATime = pLimit(1);

/** Makes the seats of one team file match it, and touches no other seat. */
export function syncTeam(supervisor: Supervisor, team: Team): Promise<SeatOutcome[]> {
  return oneAtATime(async () => {
    const holders = await holdersOf(supervisor, team);
    const declared = new Set(holders.values());
    const surplus = supervisor.seats().filter((seat) => {
      const { record } = seat.status();
      return isSamePath(record.settings.spec.team, team.path) && !isRetired(record) && !declared.has(seat);
    });
    const retire = async (seat: Seat): Promise<"retired"> => {
      await seat.send({
        type: "halt",
        goal: "retire",
        when: "now",
        by: "team",
        reason: "Its team file no longer lists it.",
      });
      return "retired";
    };
    const retired = await Promise.all(surplus.map((seat) => outcomeOf(nameOf(seat), () => retire(seat))));
    const synced = await Promise.all(team.groups.map((group) => syncGroup(supervisor, group, holders)));
    return [...synced.flat(), ...retired];
  });
}

export function resumeStopped(supervisor: Supervisor, which: (record: SeatRecord) => boolean): Promise<SeatOutcome[]> {
  const stopped = supervisor
    .seats()
    .filter((seat) => seat.status().record.wish.goal === "stop" && which(seat.status().record));
  const resume = async (seat: Seat): Promise<SeatOutcome["action"]> =>
    seat.status().record.wish.paused ? "paused" : seat.send({ type: "resume", by: "team" }).then(() => "resumed");
  return Promise.all(stopped.map((seat) => outcomeOf(nameOf(seat), () => resume(seat))));
}

async function holdersOf(supervisor: Supervisor, team: Team): Promise<Map<string, Holder>> {
  const ids = seatIds(supervisor.home);
  const holders = new Map<string, Holder>();
  for (const name of team.groups.flatMap((group) => group.names)) {
    const id = findSeatId(supervisor.home, name, ids);
    const holder =
      id && (await supervisor.find(id).catch((error: unknown) => new Failure(problemOf(error).code, describe(error))));
    holders.set(name, holder || undefined);
    const record = holder && !(holder instanceof Failure) ? holder.status().record : undefined;
    if (record && !isRetired(record) && !isSamePath(record.settings.spec.team, team.path))
      throw new Failure(
        "name_in_use",
        `The name "${name}" is in use by a seat that ${team.path} did not start. Rename one, or free the name with: ${commandLine("retire", [name])}`,
      );
  }
  return holders;
}

function syncGroup(
  supervisor: Supervisor,
  { names, request }: SeatGroup,
  holders: Map<string, Holder>,
): Promise<SeatOutcome[]> {
  const canBeginAsleep = request.spec.limits["sleep-after"] > 0 && !request.prompt;
  let first: Promise<Seat> | undefined;
  // The first new seat of a group stands for the rest: if it cannot start, neither can they.
  const create = async (own: SpawnRequest): Promise<Seat> => {
    if (!first) return (first = supervisor.create(own));
    const twin = await first;
    return supervisor.create(own, canBeginAsleep ? twin : undefined);
  };
  const syncSeat = async (name: string): Promise<SeatOutcome["action"]> => {
    const [holder, own] = [holders.get(name), { ...request, spec: { ...request.spec, name } }];
    if (holder instanceof Failure) throw holder;
    const record = holder?.status().record;
    const isOurs = record && isSamePath(record.settings.spec.team, request.spec.team) && record.wish.goal !== "purge";
    return holder && isOurs ? holder.send({ type: "sync", request: own }) : create(own).then(() => "started");
  };
  return Promise.all(names.map((name) => outcomeOf(name, () => syncSeat(name))));
}

async function outcomeOf(name: string, work: () => Promise<SeatOutcome["action"]>): Promise<SeatOutcome> {
  try {
    const action = await work();
    return action === "updating" ? { name, action, detail: "at the next idle moment" } : { name, action };
  } catch (error) {
    const { code, message } = problemOf(error);
    return { name, action: "failed", detail: message, code };
  }
}

function nameOf(seat: Seat): string {
  return seat.status().record.settings.spec.name;
}
