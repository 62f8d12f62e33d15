// What is spent is written once. The cost of a seat, of a task and of a team's period are sums over the one table.
import { realpathSync } from "node:fs";
import * as v from "valibot";
import { MIGRATIONS } from "../api/migrations.ts";
import type { SeatRecord } from "../api/seat-record.ts";
import { AMOUNTS, eachAmount, minus, NOTHING, type Spent, sum } from "../api/spent.ts";
import { Period, spentIn, type TeamLimits, withSpent } from "../api/team-limits.ts";
import type { Database } from "../base/database.ts";
import { hasCode } from "../base/errors.ts";
import { ifPresent } from "../base/files.ts";
import { encodeRecord, type Format, parseRecord } from "../base/records.ts";
import { digest } from "../base/text.ts";
import type { Home } from "../config/home.ts";
import { databaseOf, type Store } from "./store.ts";

const PERIOD_FORMAT: Format<Omit<Period, "spentUsd" | keyof Spent>> = {
  schema: v.omit(Period, ["spentUsd", "tokens", "estimatedTokens"]),
  migrations: MIGRATIONS.period,
};

/** What a sum can be taken of. */
type Account = "seat_id" | "task_id" | "period";

const ADD = `INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?)
  ON CONFLICT DO UPDATE SET ${AMOUNTS.map((name) => `${name} = ${name} + excluded.${name}`).join()}`;

function addRow(database: Database, accounts: readonly string[], spent: Spent): void {
  database.run(ADD, ...accounts, ...AMOUNTS.map((name) => spent[name]));
}

/** The SQL for what has been spent on the account that another expression names. */
export function sumOf(account: Account, key: string, amount: keyof Spent = "usd"): string {
  return `(SELECT total(${amount}) FROM spending WHERE spending.${account} = ${key})`;
}

/** The same for every amount, as the columns that `spentInRow` reads. */
export function sumsOf(account: Account, key: string): string {
  return AMOUNTS.map((name) => `${sumOf(account, key, name)} AS ${name}`).join();
}

/** Tasks that shared a turn have fractions of its tokens. */
export function spentInRow(row: Record<string, unknown> | undefined): Spent {
  return eachAmount((name) => (name === "usd" ? Number(row?.usd) : Math.round(Number(row?.[name]))));
}

/** For what was spent in another home, or in an older format, of which only each total is known. */
export function setTotal(database: Database, account: Account, key: string, total: Spent): void {
  const missing = minus(total, totalOf(database, account, key));
  const accounts = ["seat_id", "task_id", "period"].map((each) => (each === account ? key : ""));
  if (Object.values(missing).some(Boolean)) addRow(database, accounts, missing);
}

/** The same for every path that leads to one team file. */
function teamKey(team: string): string {
  return digest(ifPresent(() => realpathSync(team)) ?? team);
}

/** Throws if its record is damaged. */
export function readPeriod(home: Home, team: string, key: string = teamKey(team)): Period | undefined {
  const sql = `SELECT body, ${sumsOf("period", "periods.id")} FROM periods WHERE team = ?`;
  const [row] = databaseOf(home)?.rows(sql, key) ?? [];
  return row && withSpent(parseRecord(home.state, PERIOD_FORMAT, String(row.body)), spentInRow(row));
}

export function writePeriod(database: Database, key: string, period: Period): void {
  const { team, startedAt, limits, declared, shares } = period;
  const id = periodId(key, period);
  database.run(
    "INSERT OR REPLACE INTO periods VALUES (?, ?, ?)",
    key,
    id,
    encodeRecord(PERIOD_FORMAT, { team, startedAt, limits, declared, shares }),
  );
  setTotal(database, "period", id, spentIn(period));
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
  add({ id: seatId, settings }: SeatRecord, taskIds: readonly string[], spent: Spent): void {
    const { team } = settings.spec;
    const period = team === undefined ? undefined : this.#readable(team);
    const account = period ? periodId(this.keyOf(period.team), period) : "";
    if (period) this.#periods.set(this.keyOf(period.team), withSpent(period, sum([spentIn(period), spent])));
    const tasks = taskIds.length > 0 ? taskIds : [""];
    const share = eachAmount((name) => spent[name] / tasks.length);
    this.#store.changeSoon(() => {
      for (const taskId of tasks) addRow(this.#store.database, [seatId, taskId, account], share);
    });
  }

  /** Throws if its record is damaged. */
  periodOf(team: string): Period | undefined {
    const key = this.keyOf(team);
    if (!this.#periods.has(key)) this.#periods.set(key, readPeriod(this.#store.home, team, key));
    return this.#periods.get(key);
  }

  limitsOf(team: string | undefined): TeamLimits {
    return (team === undefined ? undefined : this.#readable(team)?.limits) ?? {};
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
  seatTotals(period: Period, seatIds: readonly string[]): Record<string, Spent> {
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
  mergePeriod(arriving: Period, seatTotals: Record<string, Spent>): void {
    const { home, database } = this.#store;
    const key = this.keyOf(arriving.team);
    const here = readPeriod(home, arriving.team, key);
    if (here && here.startedAt > arriving.startedAt) return;
    let news = NOTHING;
    for (const [seatId, total] of Object.entries(seatTotals)) {
      const known = totalOf(database, "seat_id", seatId);
      const more = eachAmount((name) => Math.max(total[name] - known[name], 0));
      // A seat that stays behind is noted too, so that only what it spends from now on is news if it follows.
      addRow(database, [seatId, "", periodId(key, arriving)], more);
      news = sum([news, more]);
    }
    if (here?.startedAt !== arriving.startedAt) return writePeriod(database, key, arriving);
    const [ours, theirs] = [spentIn(here), spentIn(arriving)];
    const spent = eachAmount((name) => Math.max(ours[name] + Math.min(news[name], theirs[name]), theirs[name]));
    writePeriod(database, key, withSpent({ ...here, shares: here.shares ?? arriving.shares }, spent));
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

function totalOf(database: Database, account: Account, key: string): Spent {
  return spentInRow(database.rows(`SELECT ${sumsOf(account, "?")}`, ...AMOUNTS.map(() => key))[0]);
}

function periodId(key: string, { startedAt }: Pick<Period, "startedAt">): string {
  return `${key} ${startedAt}`;
}
