import type { DaemonApi } from "../api/calls.ts";
import type { CheckedOf } from "../api/commands.ts";
import { wantedSettings } from "../api/seat-record.ts";
import type { SeatEnv } from "../api/seat-spec.ts";
import type { SeatStatus } from "../api/status.ts";
import { UsageError } from "../base/errors.ts";
import { captureEnv } from "../config/seat-env.ts";
import { refuseIfExported } from "../seat/exported.ts";
import { readSeats, requireSeatId } from "../seat/store.ts";
import type { Context } from "./context.ts";
import { ownSeat } from "./own-seat.ts";
import { status } from "./status.ts";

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
    return record && captureEnv(context.env, {}, record.settings.spec.cwd);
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
