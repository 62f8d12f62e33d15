import { commandLine } from "../api/command-line.ts";
import type { CheckedOf } from "../api/commands.ts";
import { Failure } from "../api/errors.ts";
import type { SeatStatus } from "../api/status.ts";
import { hasCode, UsageError } from "../base/errors.ts";
import { listFolder } from "../base/files.ts";
import { Disconnected } from "../daemon/protocol.ts";
import { findSeat, readSeat, readSeats } from "../seat/store.ts";
import type { Context } from "./context.ts";
import { ownSeat } from "./own-seat.ts";
import { seatStatus, status } from "./status.ts";
import { requireSeatId, seatIds } from "./stored-seats.ts";
import type { Answered } from "./types.ts";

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
  const ids = all
    ? await allSeats(context, purge)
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
    // It counts the mail afresh.
    await (await daemon.api()).status({ id });
    const late = readSeat(home, id)?.exported?.late;
    if (late)
      warn(`Mail came for ${settings.spec.name} after its export (${late}). It did not move, and stays unread.`);
  }
}

/** A purge also takes the folders that `status` cannot show. */
async function allSeats(context: Context, purge: boolean): Promise<string[]> {
  const shown = (await status(context, undefined, { all: purge })).seats.map(({ id }) => id);
  return purge ? [...shown, ...seatIds(context.home), ...listFolder(context.home.seats)] : shown;
}
