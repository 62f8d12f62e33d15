import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { MIGRATIONS, SQL_STEPS } from "../api/migrations.ts";
import { Notification } from "../api/notification.ts";
import { counted } from "../base/counted.ts";
import { type Database, inTransaction, openDatabase } from "../base/database.ts";
import { describe } from "../base/errors.ts";
import { masked } from "../base/masking.ts";
import { decodeRecord, versionOf } from "../base/records.ts";
import type { Home } from "../config/home.ts";

export type News = Omit<Notification, "id" | "at">;

export interface OwedNotification {
  /** The seat whose command is to be given it. */
  seatId: string;
  tries: number;
  /** Why the last try failed. */
  problem: string | undefined;
  notification: Notification;
}

const FORMAT = { schema: Notification, migrations: MIGRATIONS.notification };

/** The notifications that no command has taken yet, and the causes that have been told of already. It survives a power cut. */
export class NotificationOutbox {
  readonly #path: string;
  readonly #database: Database;

  constructor(home: Home) {
    this.#path = fileIn(home);
    this.#database = openDatabase(this.#path, { steps: SQL_STEPS.notifications, durable: true });
  }

  /** Owes one notification for each cause that is new in its `scope`. A cause that is forgotten is new if it comes back. */
  setCauses(scope: string, seatId: string, causes: ReadonlyMap<string, News>, forgetOthers: boolean): void {
    inTransaction(this.#database, () => {
      const told = this.#database.prepare("SELECT key FROM causes WHERE scope = ?").all(scope);
      for (const key of told.map((row) => String(row.key)))
        if (forgetOthers && !causes.has(key)) this.#run("DELETE FROM causes WHERE scope = ? AND key = ?", scope, key);
      for (const [key, news] of causes)
        if (this.#run("INSERT OR IGNORE INTO causes VALUES (?, ?)", scope, key)) this.#owe(seatId, news);
    });
  }

  /** The time before which a listener needs no word of tasks that ended. */
  heardUntil(listener: string): number | undefined {
    const row = this.#database.prepare("SELECT until FROM listeners WHERE id = ?").get(listener);
    return row && Number(row.until);
  }

  /** Owes the news only if this moves the listener on, since another process may have told it already. */
  moveOn(listener: string, until: number, owed?: { seatId: string; news: News }): void {
    const move =
      "INSERT INTO listeners VALUES (?, ?) ON CONFLICT DO UPDATE SET until = excluded.until WHERE until < excluded.until";
    inTransaction(this.#database, () => this.#run(move, listener, until) && owed && this.#owe(owed.seatId, owed.news));
  }

  /** Those that have failed least come first, so that one which a command cannot take holds up no other. */
  owed(): OwedNotification[] {
    return this.#database
      .prepare("SELECT seat_id, tries, problem, body FROM owed ORDER BY tries, seq")
      .all()
      .map((row) => ({
        seatId: String(row.seat_id),
        tries: Number(row.tries),
        problem: row.problem === null ? undefined : String(row.problem),
        notification: decodeRecord(this.#path, FORMAT, JSON.parse(String(row.body))),
      }));
  }

  beginTry(id: string): void {
    this.#run("UPDATE owed SET tries = tries + 1 WHERE id = ?", id);
  }

  endTry(id: string, problem: string | undefined): void {
    if (problem === undefined) this.#run("DELETE FROM owed WHERE id = ?", id);
    else this.#run("UPDATE owed SET problem = ? WHERE id = ?", problem, id);
  }

  /** For a seat that is deleted, or that has no command any more. */
  dropOwedBy(seatId: string): void {
    this.#run("DELETE FROM owed WHERE seat_id = ?", seatId);
  }

  close(): void {
    this.#database.close();
  }

  #owe(seatId: string, news: News): void {
    const id = randomUUID();
    const body = JSON.stringify({ version: versionOf(FORMAT), id, at: new Date().toISOString(), ...masked(news) });
    this.#run("INSERT INTO owed (id, seat_id, body) VALUES (?, ?, ?)", id, seatId, body);
  }

  #run(sql: string, ...values: (string | number)[]): boolean {
    return this.#database.prepare(sql).run(...values).changes > 0;
  }
}

/** What the report says of notifications that a command has failed to take. It is true also while no daemon runs. */
export function unsentNotifications(home: Home): string[] {
  if (!existsSync(fileIn(home))) return [];
  let outbox: NotificationOutbox | undefined;
  try {
    const problems = (outbox = new NotificationOutbox(home)).owed().flatMap(({ problem }) => problem ?? []);
    const count = counted(problems.length, "notification has", "notifications have");
    return problems
      .slice(0, 1)
      .map((problem) => `${count} not been given, because the notify command fails. ${problem}`);
  } catch (error) {
    return [`Notifications are held up. ${describe(error)}`];
  } finally {
    outbox?.close();
  }
}

function fileIn(home: Home): string {
  return join(home.operator, "notifications.db");
}
