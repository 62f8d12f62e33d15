// What is worth a notification. Each cause has a key that stays the same for as long as it lasts, so it is told once.
import { commandLine } from "../api/command-line.ts";
import type { Concern } from "../api/report.ts";
import { clip, tally } from "../api/report-words.ts";
import type { SeatStatus } from "../api/status.ts";
import type { Need } from "../api/task.ts";
import { groupTeamStops } from "../api/seat-groups.ts";
import { digest } from "../base/digest.ts";
import { concernOfNeed, concernsOfSeat } from "../report/concerns.ts";
import type { TaskQueries } from "../tasks/queries.ts";
import type { News } from "./outbox.ts";

// A command may put the text on a command line of its own, which has a limit.
const MAX_TEXT_CHARS = 2000;

/** `generation` is that of the seat's wish, which tells one stop from the next. */
export function causesOfSeat(seat: SeatStatus, generation: number, hasTaskNeed: boolean): Map<string, News> {
  const occasions: Partial<Record<Concern["kind"], string | number>> = {
    stopped: generation,
    openDialog: seat.dialog?.id,
    loop: seat.setAside.find(({ outcome }) => outcome === "looping")?.id,
  };
  return new Map(
    concernsOfSeat(seat, hasTaskNeed).map((concern) => [
      `${concern.kind} ${occasions[concern.kind] ?? ""}`,
      newsOf(concern),
    ]),
  );
}

export function causesOfNeeds(needs: readonly Need[]): Map<string, News> {
  return new Map(
    needs.map((need) => [
      `${need.kind} ${need.id} ${need.kind === "question" ? digest(need.text) : ""}`,
      newsOf(concernOfNeed(need)),
    ]),
  );
}

/** The news that none of the operator's tasks is open, if the last of them ended at `since` or later. */
export function endOfTasks(tasks: TaskQueries, since: number): { at: number; news: News } | undefined {
  const at = tasks.lastOfOperator(since)?.endedAt;
  if (at === undefined) return undefined;
  const text = `Your last task has ended. ${tally(tasks.totals(since).counts)}`;
  return {
    at,
    news: { type: "tasksEnded", kind: null, seat: null, taskId: null, text, command: commandLine("report") },
  };
}

/** `seats` are those of one team that its limit has stopped, which is news once however many they are. */
export function causesOfTeamStop(seats: readonly SeatStatus[]): Map<string, News> {
  return new Map(
    groupTeamStops(seats).flatMap(({ first, more }) =>
      concernsOfSeat(first, false, more).map((concern) => [`${concern.kind} ${first.reasonCode}`, newsOf(concern)]),
    ),
  );
}

function newsOf({ text, ...concern }: Concern): News {
  return { type: "needsPerson", ...concern, text: clip(text, MAX_TEXT_CHARS) };
}
