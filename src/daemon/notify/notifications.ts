import { randomUUID } from "node:crypto";
import { commandLine } from "../../api/command-line.ts";
import { MIGRATIONS } from "../../api/migrations.ts";
import { Notification } from "../../api/operator.ts";
import { tally } from "../../api/report-text.ts";
import type { Concern } from "../../api/report.ts";
import { groupTeamStops, type SeatStatus, teamCauseOf } from "../../api/status.ts";
import { isOpen, type Need, TaskState } from "../../api/task.ts";
import type { Database } from "../../base/database.ts";
import { masked } from "../../base/masking.ts";
import { clip, counted, digest } from "../../base/text.ts";
import type { Home } from "../../config/home.ts";
import { addToOutbox, type OutboxRow, readOutbox } from "../../store/outbox.ts";
import { databaseOf, type Store } from "../../store/store.ts";
import { concernOfNeed, concernsOfSeat } from "../../tasks/concerns.ts";
import type { TaskQueries } from "../../tasks/queries.ts";
import { ownTasks } from "../../tasks/summary.ts";

export type News = Omit<Notification, "id" | "at">;

const FORMAT = { schema: Notification, migrations: MIGRATIONS.notification };

/** Queues one notification for each cause that is new in its `scope`. A cause that ends and comes back is new again. */
export function setCauses(
  store: Store,
  scope: string,
  seatId: string,
  causes: ReadonlyMap<string, News>,
  forgetOthers: boolean,
): void {
  const told = store.database.rows("SELECT key FROM causes WHERE scope = ?", scope).map(({ key }) => String(key));
  const over = forgetOthers ? told.filter((key) => !causes.has(key)) : [];
  const fresh = [...causes].filter(([key]) => !told.includes(key));
  if (over.length + fresh.length === 0) return;
  store.change(() => {
    for (const key of over) store.run("DELETE FROM causes WHERE scope = ? AND key = ?", scope, key);
    for (const [key, news] of fresh) {
      store.run("INSERT INTO causes VALUES (?, ?)", scope, key);
      owe(store, seatId, news);
    }
  });
}

/** A listener has already been told of what became of the tasks before this time. */
export function toldUntil({ database }: Store, listener: string): number | undefined {
  const [row] = database.rows("SELECT until FROM listeners WHERE id = ?", listener);
  return row && Number(row.until);
}

/** Queues the notification only if the listener has not already been told up to that time. */
export function markToldUntil(
  store: Store,
  listener: string,
  until: number,
  owed?: { seatId: string; news: News },
): void {
  const move =
    "INSERT INTO listeners VALUES (?, ?) ON CONFLICT DO UPDATE SET until = excluded.until WHERE until < excluded.until";
  store.change(() => store.run(move, listener, until) > 0 && owed && owe(store, owed.seatId, owed.news));
}

/** Those that have failed least come first, so that one which a command cannot take holds up no other. */
export function owedNotifications(database: Database): OutboxRow<Notification>[] {
  return readOutbox(database, FORMAT, "kind = 'notification' ORDER BY tries, seq");
}

/** For a seat that is deleted, or that has no command any more. */
export function dropNotifications(store: Store, seatId: string): void {
  store.run("DELETE FROM outbox WHERE kind = 'notification' AND sender = ?", seatId);
}

/** What the report says of notifications that a command has failed to take. It is true also while no daemon runs. */
export function unsentNotifications(home: Home): string[] {
  const database = databaseOf(home);
  const problems = database ? owedNotifications(database).flatMap(({ problem }) => problem ?? []) : [];
  const count = counted(problems.length, "notification has", "notifications have");
  return problems.slice(0, 1).map((problem) => `${count} not been given, because the notify command fails. ${problem}`);
}

function owe(store: Store, seatId: string, news: News): void {
  addToOutbox(store, "notification", seatId, FORMAT, {
    id: randomUUID(),
    at: new Date().toISOString(),
    ...masked(news),
  });
}

// What is worth a notification. Each cause has a key that stays the same for as long as it lasts, so it is told once.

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

/**
 * The news for a project that has gone idle, if one of the person's own tasks has changed at `since` or later.
 * Whoever sends work to a team that `isDown` has just been told that it waits, so that alone is no news.
 */
export function endOfTasks(
  tasks: TaskQueries,
  since: number,
  isDown: boolean,
): { at: number; isAnyOpen: boolean; news: News } | undefined {
  const { counts, ownCounts, changedAt: at, movedAt } = ownTasks(tasks, since);
  if ((isDown ? movedAt : at) < since) return undefined;
  const isAnyOpen = TaskState.options.some((state) => isOpen({ state }) && counts[state] > 0);
  const text = `${isAnyOpen ? "Nothing more can happen without you." : "Your last task has ended."} ${tally(ownCounts)}`;
  return {
    at,
    isAnyOpen,
    news: { type: "tasksEnded", kind: null, seat: null, taskId: null, text, command: commandLine("report") },
  };
}

/** `seats` are those of one team that have a cause in common, which is news once however many they are. */
export function causesOfTeamStop(seats: readonly SeatStatus[]): Map<string, News> {
  return new Map(
    groupTeamStops(seats).flatMap(({ first, more }) =>
      concernsOfSeat(first, false, more).map((concern) => [`${concern.kind} ${teamCauseOf(first)}`, newsOf(concern)]),
    ),
  );
}

function newsOf({ text, ...concern }: Concern): News {
  return { type: "needsPerson", ...concern, text: clip(text, MAX_TEXT_CHARS) };
}
