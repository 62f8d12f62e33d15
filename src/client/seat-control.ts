import type { DaemonApi } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import { wantedSettings } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import type { SeatStatus } from "../api/status.ts";
import { hasCode, UsageError } from "../base/errors.ts";
import { listFolder } from "../base/files.ts";
import { captureSeatEnv } from "../config/seat-env.ts";
import { Disconnected } from "../daemon/protocol.ts";
import { SEAT_MARKER } from "../process/table.ts";
import { markFor } from "../process/tree.ts";
import { refuseIfExported } from "../seat/exported.ts";
import { projectHere, seatsIn } from "../seat/project.ts";
import { findSeat, readSeat, readSeats, requireSeatId, seatIds, seatPaths } from "../seat/store.ts";
import type { Project } from "../tasks/rows.ts";
import type { Context } from "./daemon-client.ts";
import { seatStatus, status } from "./status.ts";
import type { Answered } from "./types.ts";

/** The id of the seat whose agent is running this command, if one is. */
export function ownSeat({ home, env }: Context): string | undefined {
  const mark = env[SEAT_MARKER];
  return mark ? listFolder(home.seats).find((id) => markFor(seatPaths(home, id).folder) === mark) : undefined;
}

export async function answer(context: Context, name: string, value?: string, { deny = false } = {}): Promise<Answered> {
  if (deny && value !== undefined) throw new UsageError("Give an answer or --deny, not both.");
  const { answerQuestion, askingTask, questionOf } = await import("./task-control.ts");
  // Only a seat has a dialog to deny.
  const meansSeat = deny || findSeat(context.home, name, context.cwd) !== undefined;
  const named = meansSeat ? undefined : (questionOf(context, { name }) ?? askingTask(context, name));
  const { id, dialog } = named ? { id: "", dialog: null } : await seatStatus(context, name);
  const asking = named ?? (dialog || deny ? undefined : questionOf(context, { seatId: id }));
  if (asking) return { dialog, question: await answerQuestion(context, asking, value), answered: value !== undefined };
  if (value === undefined && !deny) return { dialog, answered: false };
  if (!dialog)
    throw new Failure(
      "no_dialog",
      `${name} has no open dialog${deny ? "" : " or question"}. It may have been answered, or have expired: see ${commandLine("logs", [name])}`,
    );
  await (await context.daemon.api()).answer({ id, dialogId: dialog.id, value });
  return { dialog, answered: true };
}

export async function retire(
  context: Context,
  given: string | string[],
  options: CheckedOf<"retire"> = {},
): Promise<{ seats: SeatStatus[] }> {
  const { all = false, drain = false, purge = false } = options;
  const names = [given].flat();
  if (all === names.length > 0) throw new UsageError("Name the seats to retire, or give --all.");
  if (options.everywhere && !all) throw new UsageError("--everywhere needs --all.");
  const ids = all
    ? await allSeats(context, purge, projectHere(context, options.everywhere))
    : names.map((name) => requireSeatId(context.home, name, context.cwd));
  await warnOfLateMail(context, [...new Set(ids)]);
  const caller = ownSeat(context);

  const retiring: Promise<SeatStatus | undefined>[] = [];
  for (const id of new Set(ids)) {
    const owner = await context.daemon.api();
    const request = { id, drain, purge, caller };
    // The wish is stored, so a drain goes on under the next daemon, and so does the wait for it.
    const retired = owner.retire(request).catch((error: unknown) => {
      if (!(error instanceof Disconnected) || purge) throw error;
      return context.daemon.call((api) => api.retire(request));
    });
    const told = retired.then((seat) => {
      if (!seat) context.warn(`Deleted ${id}, which was no readable seat.`);
      return seat;
    });
    // The daemon removes a seat that never started by itself, and may have just done so.
    retiring.push(
      told.catch((error: unknown) => (all && hasCode(error, "no_such_seat") ? undefined : Promise.reject(error))),
    );
  }
  return { seats: (await Promise.all(retiring)).flatMap((seat) => seat ?? []) };
}

async function warnOfLateMail({ home, daemon, warn }: Context, ids: string[]): Promise<void> {
  for (const { id, settings } of readSeats(home, ids, () => undefined).filter(({ exported }) => exported)) {
    // This call counts the unread mail again.
    await (await daemon.api()).status({ id });
    const late = readSeat(home, id)?.exported?.late;
    if (late)
      warn(`Mail came for ${settings.spec.name} after its export (${late}). It did not move, and stays unread.`);
  }
}

/** A purge of the home also takes the folders that `status` cannot show. Nothing tells which project those were of. */
async function allSeats(context: Context, purge: boolean, project: Project | undefined): Promise<string[]> {
  const shown = seatsIn(project, (await status(context, undefined, { all: purge })).seats).map(({ id }) => id);
  return purge && !project ? [...shown, ...seatIds(context.home), ...listFolder(context.home.seats)] : shown;
}

export async function pause(
  context: Context,
  names: string | string[],
  { all = false, now = false, reason }: CheckedOf<"pause"> = {},
): Promise<{ seats: SeatStatus[] }> {
  const ids = await chosen(context, "pause", names, all, () => true);
  const caller = ownSeat(context);
  if (caller && ids.includes(caller))
    context.warn("This command runs in a seat, so that seat pauses when its turn has ended.");
  return askEach(context, ids, (api, id) => api.pause({ id, now, reason, caller }));
}

export async function resume(
  context: Context,
  names: string | string[],
  { all = false, force = false } = {},
): Promise<{ seats: SeatStatus[] }> {
  const named = await chosen(context, "resume", names, all, ({ paused }) => paused);
  const exported = new Map(
    readSeats(context.home, named, () => undefined).flatMap((record) => (record.exported ? [[record.id, record]] : [])),
  );
  if (!all && !force) exported.forEach(refuseIfExported);
  const ids = named.filter((id) => force || !exported.has(id));
  if (ids.length < named.length)
    context.warn(
      `Exported seats stay paused (${exported.size}), since they may be running on another host. If the move failed, add --force.`,
    );
  const envOf = (id: string): SeatEnv | undefined => {
    const record = exported.get(id);
    const spec = record?.settings.spec;
    return spec && captureSeatEnv(context.env, {}, spec.cwd, spec);
  };
  // The local broker is found on this caller's PATH, which the daemon may not have.
  const meshes = readSeats(context.home, ids, () => undefined).map((record) => wantedSettings(record).spec.mesh);
  for (const space of new Set(meshes.flatMap(({ kind, space }) => (kind === "local" ? space : []))))
    await context.daemon.localMesh(space);
  return askEach(context, ids, (api, id) => api.resume({ id, force: envOf(id) }));
}

export async function chosen(
  context: Context,
  verb: string,
  given: string | string[],
  all: boolean,
  isAmongAll: (seat: SeatStatus) => boolean,
): Promise<string[]> {
  const names = [given].flat();
  if (all === names.length > 0) throw new UsageError(`Name the seats to ${verb}, or give --all.`);
  if (all) return (await status(context)).seats.filter(isAmongAll).map(({ id }) => id);
  return [...new Set(names.map((name) => requireSeatId(context.home, name, context.cwd)))];
}

/** One seat that fails does not keep the others from being asked, or from being waited for. */
async function askEach(
  { daemon }: Context,
  ids: string[],
  ask: (api: DaemonApi, id: string) => Promise<SeatStatus>,
): Promise<{ seats: SeatStatus[] }> {
  // The wish is stored, so the wait for it goes on under the next daemon.
  const asked = ids.map((id) => daemon.call((api) => ask(api, id)));
  await Promise.allSettled(asked);
  return { seats: await Promise.all(asked) };
}
