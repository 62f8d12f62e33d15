import { hasOpenWish, isRetired } from "../api/seat-record.ts";
import { captureEnv } from "../config/seat-env.ts";
import { SeatWorktree } from "../git/seat-worktree.ts";
import { readableEnv, readEnv } from "./env-store.ts";
import type { SeatParts } from "./parts.ts";
import { readSeat } from "./store.ts";

export function openWorktree(seat: SeatParts): SeatWorktree {
  return new SeatWorktree({
    folder: seat.paths.folder,
    record: () => seat.machine.record,
    // A retired seat has no environment, and git is still needed to purge it.
    envOf: ({ envId }) =>
      (isRetired(seat.machine.record) ? readableEnv(seat.paths.env, envId) : readEnv(seat.paths.env, envId)) ??
      captureEnv(process.env),
    isInService: (id) => {
      const record = readSeat(seat.supervisor.home, id);
      return record !== undefined && (!isRetired(record) || hasOpenWish(record));
    },
    emit: (event) => seat.emit(event),
    warn: (subject, text) => void seat.warnings.set(subject, text),
  });
}
