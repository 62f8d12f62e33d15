import * as v from "valibot";
import { PROTOCOL } from "../api/calls.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import type { MeshFlags } from "../api/seat-options.ts";
import { type HomeStatus, type MeshStatus, SeatStatus } from "../api/status.ts";
import { type Context, storedSeats, throughRestarts, versionNotice } from "./daemon-client.ts";

/** With `folder`, it is about the project that the folder is in, if there is one. */
export async function status(
  context: Context,
  name?: string,
  { all = false, folder }: { all?: boolean; folder?: string } = {},
): Promise<HomeStatus> {
  const whole = await throughRestarts(() => look(context, name, folder));
  return { ...whole, seats: whole.seats.filter(({ state }) => all || name !== undefined || state !== "retired") };
}

/** What the command shows. A name finds its seat in any project. */
export function statusHere(
  context: Context,
  name: string | undefined,
  { all, everywhere }: CheckedOf<"status">,
): Promise<HomeStatus> {
  return status(context, name, { all, folder: everywhere || name !== undefined ? undefined : context.cwd });
}

export async function statusOfMesh(context: Context, name: string | undefined, flags: MeshFlags): Promise<MeshStatus> {
  const { meshStatus } = await import("./mesh/status.ts");
  return meshStatus(context, await status(context, undefined, { all: true }), name, flags);
}

export async function seatStatus(context: Context, name: string): Promise<SeatStatus> {
  const [seat] = (await status(context, name)).seats;
  if (!seat) throw new Failure("no_such_seat", `The seat "${name}" has just been removed.`);
  return seat;
}

async function look(
  { daemon, home, cwd }: Context,
  name: string | undefined,
  folder: string | undefined,
): Promise<HomeStatus> {
  await daemon.revive();
  await daemon.catchUp();
  const running = await daemon.ofAnyVersion();
  const supervisor = running ? { pid: running.pid, notice: versionNotice(running) } : null;
  if (running && running.protocol !== PROTOCOL) {
    // A daemon of any version can list its seats, but this version may not be able to read what it stores.
    const { seats: given, problems } = await running.api.status({});
    const defaultsOf = ({ name: ref }: SeatStatus): object => ({ ...v.getDefaults(SeatStatus), ref });
    const all = given.map((seat) => ({ ...defaultsOf(seat), ...seat }));
    const seats = all.filter((seat) => name === undefined || [seat.name, seat.ref, seat.id].includes(name));
    const unknown = "Tasks, and what they need of you, cannot be shown while the daemon is of another version.";
    return { supervisor, seats, problems: [...problems, unknown], needs: [], openTasks: 0, unreadMail: 0 };
  }
  const id = name === undefined ? undefined : (await storedSeats()).requireSeat(home, name, cwd).id;
  return {
    supervisor,
    ...(running ? await running.api.status({ id, folder }) : (await storedSeats()).storedStatus(home, { id, folder })),
  };
}
