import { Failure } from "../api/errors.ts";
import type { When } from "../api/events.ts";
import { type Exported, isActive, isRetired } from "../api/seat-record.ts";
import { describe } from "../base/errors.ts";
import { within } from "../base/time.ts";
import { countUnread } from "../mesh/topology.ts";
import { exportedAdvice, reserveRequests } from "./exported.ts";
import type { SeatRunner } from "./runner.ts";
import { hasVisitor, sessionInUse } from "./visit.ts";
import { notRunning, requirePresent, wish } from "./wishing.ts";

const COUNT_PATIENCE_MS = 300;

/** Brings the seat to rest, marked so that no crash and no later command starts it while its files are read. */
export async function handOut(seat: SeatRunner, { when }: { when: When }): Promise<void> {
  // A halt would give up a seat that has never started.
  await seat.until(() => !seat.machine.record.provisional || !isActive(seat.machine.record));
  const { record } = requirePresent(seat).machine;
  if (isRetired(record)) throw notRunning(record);
  if (hasVisitor(seat.paths)) throw sessionInUse(record.settings.spec.name);
  const was = record.exported?.was ?? { ...record.wish, settings: undefined };
  await mark(seat, { at: Date.now(), was, late: 0 }, when);
}

/** Notes what went into the archive. `mark` is the time of the `handOut` that it follows, and `at` that of the reading. */
export async function sealExport(
  seat: SeatRunner,
  { mark: since, at, unread, requests }: { mark: number; at: number; unread: number; requests: string[] },
): Promise<void> {
  const { record } = requirePresent(seat).machine;
  if (record.exported?.at !== since || isRetired(record))
    throw new Failure("superseded", `Another command reached ${record.settings.spec.name} while it was exported.`);
  if (requests.length > 0) reserveRequests(seat.host.tasks, record, requests);
  await mark(seat, { ...record.exported, at, unread }, "now");
}

/** Peers cannot know that it has left the local mesh, so a person is told of what they send it. */
export async function countLateMail(seat: SeatRunner): Promise<void> {
  const { exported, settings } = seat.machine.record;
  if (exported?.unread === undefined || settings.spec.mesh.kind !== "local" || isRetired(seat.machine.record)) return;
  const { wire } = seat.host.localConnection(settings.spec.mesh.space);
  const unread = await within(
    COUNT_PATIENCE_MS,
    wire ? countUnread(wire, settings.identity) : Promise.resolve(0),
  ).catch((error: unknown) =>
    seat.emit({ type: "warning", data: { text: `Cannot count its mail: ${describe(error)}` } }),
  );
  const [late, { record }] = [(unread ?? 0) - exported.unread, seat.machine];
  if (late > exported.late && record.exported === exported && !isRetired(record))
    await mark(seat, { ...exported, late }, "now");
}

function mark(seat: SeatRunner, exported: Exported, when: When): Promise<void> {
  const { message: reason, fix } = exportedAdvice(seat.machine.record.settings.spec.name, exported.late);
  const halt = { goal: "stop", when, by: "person", paused: true, code: "exported", reason, fix, exported } as const;
  return wish(seat, { type: "halt", ...halt }, "stop");
}
