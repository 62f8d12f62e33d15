// What is spent is written once. The cost of a seat, of a task and of a team's period are sums over the one table.
import { realpathSync } from "node:fs";
import * as v from "valibot";
import { MIGRATIONS } from "../api/migrations.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import { Period, type TeamLimits } from "../api/team-limits.ts";
import type { Database } from "../base/database.ts";
import { hasCode } from "../base/errors.ts";
import { ifPresent } from "../base/files.ts";
import { encodeRecord, type Format, parseRecord } from "../base/records.ts";
import { digest } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { databaseOf, type Store } from "./store.ts";

const PERIOD_FORMAT: Format<Omit<Period, "spentUsd">> = {
  schema: v.omit(Period, ["spentUsd"]),
  migrations: MIGRATIONS.period,
};

/** What a sum can be taken of. */
type Account = "seat_id" | "task_id" | "period";

const ADD = `INSERT INTO spending (seat_id, task_id, period, usd) VALUES (?, ?, ?, ?)
  ON CONFLICT DO UPDATE SET usd = usd + excluded.usd`;

/** The SQL for what has been spent on the account that another expression names. */
export function sumOf(account: Account, key: string): string {
  return `(SELECT total(usd) FROM spending WHERE spending.${account} = ${key})`;
}

/** For what was spent in another home, or in an older format, of which only each total is known. */
export function setTotal(database: Database, account: Account, key: string, usd: number): void {
  const missing = usd - totalOf(database, account, key);
  const [seat, task, period] = ["seat_id", "task_id", "period"].map((each) => (each === account ? key : ""));
  if (missing !== 0) database.run(ADD, seat, task, period, missing);
}

/** The same for every path that leads to one team file. */
function teamKey(team: string): string {
  return digest(ifPresent(() => realpathSync(team)) ?? team);
}

/** Throws if its record is damaged. */
export function readPeriod(home: Home, team: string, key: string = teamKey(team)): Period | undefined {
  const sql = `SELECT body, ${sumOf("period", "periods.id")} AS usd FROM periods WHERE team = ?`;
  const [row] = databaseOf(home)?.rows(sql, key) ?? [];
  return row && { ...parseRecord(home.state, PERIOD_FORMAT, String(row.body)), spentUsd: Number(row.usd) };
}

export function writePeriod(database: Database, key: string, { spentUsd, ...period }: Period): void {
  const id = periodId(key, period);
  database.run("INSERT OR REPLACE INTO periods VALUES (?, ?, ?)", key, id, encodeRecord(PERIOD_FORMAT, period));
  setTotal(database, "period", id, spentUsd);
}

/** The daemon's way to write spending, and each team's period as it stands. */
export class Spending {
  readonly #store: Store;
  readonly #keys = new Map<string, string>();
  readonly #periods = new Map<string, Period | undefined>();
  readonly #listeners: (() => void)[] = [];

  constructor(store: Store) {
    this.#store = store;
  }

  /** The tasks that one turn was about share its cost. */
  add({ id: seatId, settings }: SeatRecord, taskIds: readonly string[], usd: number): void {
    const { team } = settings.spec;
    const period = team === undefined ? undefined : this.#readable(team);
    const account = period ? periodId(this.keyOf(period.team), period) : "";
    if (period) this.#periods.set(this.keyOf(period.team), { ...period, spentUsd: period.spentUsd + usd });
    const tasks = taskIds.length > 0 ? taskIds : [""];
    this.#store.changeSoon(() => {
      for (const taskId of tasks) this.#store.database.run(ADD, seatId, taskId, account, usd / tasks.length);
    });
  }

  /** Throws if its record is damaged. */
  periodOf(team: string): Period | undefined {
    const key = this.keyOf(team);
    if (!this.#periods.has(key)) this.#periods.set(key, readPeriod(this.#store.home, team, key));
    return this.#periods.get(key);
  }

  limitsOf(team: string): TeamLimits {
    return this.#readable(team)?.limits ?? {};
  }

  keyOf(team: string): string {
    const key = this.#keys.get(team) ?? teamKey(team);
    this.#keys.set(team, key);
    return key;
  }

  setPeriod(period: Period): void {
    const key = this.keyOf(period.team);
    this.#store.change(() => writePeriod(this.#store.database, key, period));
    this.#periods.set(key, period);
    for (const listener of this.#listeners) listener();
  }

  /** All that these seats, and any other that has spent in the period, have ever spent. */
  seatTotals(period: Period, seatIds: readonly string[]): Record<string, number> {
    const { database } = this.#store;
    this.#store.flush();
    const sql = "SELECT DISTINCT seat_id FROM spending WHERE period = ? AND seat_id <> ''";
    const spenders = database.rows(sql, periodId(this.keyOf(period.team), period)).map((row) => String(row.seat_id));
    return Object.fromEntries([...seatIds, ...spenders].map((id) => [id, totalOf(database, "seat_id", id)]));
  }

  /**
   * Stores a period of another home, given with its `seatTotals`. Of two periods the later holds, and the same one
   * counts what either home has spent. `readPeriodsAgain` must follow the transaction.
   */
  mergePeriod(arriving: Period, seatTotals: Record<string, number>): void {
    const { home, database } = this.#store;
    const key = this.keyOf(arriving.team);
    const here = readPeriod(home, arriving.team, key);
    if (here && here.startedAt > arriving.startedAt) return;
    let news = 0;
    for (const [seatId, total] of Object.entries(seatTotals)) {
      const more = Math.max(total - totalOf(database, "seat_id", seatId), 0);
      // A seat that stays behind is noted too, so that only what it spends from now on is news if it follows.
      database.run(ADD, seatId, "", periodId(key, arriving), more);
      news += more;
    }
    if (here?.startedAt !== arriving.startedAt) return writePeriod(database, key, arriving);
    const spentUsd = Math.max(here.spentUsd + Math.min(news, arriving.spentUsd), arriving.spentUsd);
    writePeriod(database, key, { ...here, spentUsd });
  }

  readPeriodsAgain(): void {
    this.#periods.clear();
    for (const listener of this.#listeners) listener();
  }

  /** Hears when a team's limits have been set. */
  onPeriod(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** The seats of a team whose record is damaged are stopped for that, by whoever asks `periodOf`. */
  #readable(team: string): Period | undefined {
    try {
      return this.periodOf(team);
    } catch (error) {
      if (hasCode(error, "damaged_record", "newer_format")) return undefined;
      throw error;
    }
  }
}

function totalOf(database: Database, account: Account, key: string): number {
  return Number(database.rows(`SELECT ${sumOf(account, "?")} AS usd`, key)[0]?.usd);
}

function periodId(key: string, { startedAt }: Pick<Period, "startedAt">): string {
  return `${key} ${startedAt}`;
}
