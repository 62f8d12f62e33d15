import { findMarked, markFor, SEAT_MARKER } from "../../pi/process-tree.ts";
import type { Seat } from "../../seat/seat.ts";

const FORGIVE_AFTER_MS = 600_000;

/** What time alone does to idle seats: it forgives their crashes, and puts them to sleep. */
export async function checkIdleSeats(seats: Iterable<Seat>): Promise<void> {
  const dueToSleep: Seat[] = [];
  for (const seat of seats) {
    if (seat.life.crashesInRow > 0 && idleFor(seat) > FORGIVE_AFTER_MS) seat.dispatch({ type: "progress" });
    if (isDueToSleep(seat)) dueToSleep.push(seat);
  }
  if (dueToSleep.length === 0) return;
  const processes = await findMarked(SEAT_MARKER);
  for (const seat of dueToSleep) {
    const mark = markFor(seat.paths.folder);
    // Each shell command leads its own group. Helpers in Pi's group, such as MCP servers, come back with Pi.
    const hasJob = processes.some((job) => job.mark === mark && job.group !== seat.run?.pi.pid);
    if (!hasJob && isDueToSleep(seat)) seat.dispatch({ type: "sleep" });
  }
}

function isDueToSleep(seat: Seat): boolean {
  const after = seat.record.spec.limits["sleep-after"];
  const { mailbox } = seat.post;
  return (
    seat.life.phase === "running" &&
    after > 0 &&
    idleFor(seat) >= after &&
    mailbox?.inFlight.size === 0 &&
    !mailbox.hasWakingMail
  );
}

function idleFor({ idleSince }: Seat): number {
  return idleSince === undefined ? 0 : performance.now() - idleSince;
}
