import { sessionIdOf, type Tally, totalWith } from "../api/seat-record.ts";
import { minus, spentBy } from "../api/spent.ts";
import { describe } from "../base/errors.ts";
import { tallySession } from "../pi/session-cost.ts";
import type { SeatParts } from "./parts.ts";

// Entries that cost nothing are worth a write of the record only once there are this many bytes of them.
const UNSAVED_BYTES = 64 * 1024;
/** For each stored tally, the newer one that is only in memory. */
const unsaved = new WeakMap<Tally, Tally>();

/** Brings the seat's total up to its session file, which knows of spending that no daemon has heard of. */
export function countCost(seat: SeatParts): void {
  const { settings, tally: last, pricing } = seat.machine.record;
  const sessionId = sessionIdOf(seat.machine.record, settings);
  let tally: Tally | undefined;
  try {
    tally = tallySession(seat.paths.session(sessionId), sessionId, last && (unsaved.get(last) ?? last), pricing);
    seat.warnings.delete("cost");
  } catch (error) {
    seat.warnings.set("cost", `Its cost cannot be counted until its session can be read: ${describe(error)}`);
  }
  if (!tally) return;
  const isNews =
    tally.sessionId !== last?.sessionId ||
    tally.usd !== last.usd ||
    tally.tokens !== last.tokens ||
    tally.bytes - last.bytes > UNSAVED_BYTES;
  if (!isNews) return void unsaved.set(last, tally);
  // The spending and the tally that has counted it are stored together, so that no crash counts it twice.
  const [taskIds, { record }] = [seat.tasks.workedOn, seat.machine];
  const added = minus(totalWith(spentBy(record), record.tally, tally), spentBy(record));
  if (added.usd > 0 || added.tokens > 0) seat.supervisor.spending.add(record, taskIds, added);
  seat.dispatch({ type: "tallied", tally });
}
