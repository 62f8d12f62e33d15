import { mkdirSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { MIGRATIONS } from "../api/migrations.ts";
import { Period, type TeamLimits } from "../api/team-limits.ts";
import { digest } from "../base/digest.ts";
import { ifPresent, PRIVATE_FOLDER } from "../base/files.ts";
import { type Format, readRecord, writeRecord } from "../base/records.ts";
import type { Home } from "../config/home.ts";

const FORMAT: Format<Period> = { schema: Period, migrations: MIGRATIONS.period };

interface Entry {
  period?: Period;
  isUnsaved: boolean;
}

/** The stored period of each team, by the path of its file. Only the process that runs the teams may change them. */
export class Periods {
  readonly #folder: string;
  readonly #files = new Map<string, string>();
  readonly #entries = new Map<string, Entry>();
  readonly #listeners: (() => void)[] = [];

  constructor(home: Home) {
    this.#folder = home.teams;
  }

  /** Throws if its record is damaged. */
  of(team: string): Period | undefined {
    return this.#entryOf(team).period;
  }

  /** None for a team whose record is damaged. Its seats are stopped for that, by whoever asks `of`. */
  limitsOf(team: string): TeamLimits {
    try {
      return this.of(team)?.limits ?? {};
    } catch {
      return {};
    }
  }

  /** The same for every path that leads to one team file. */
  keyOf(team: string): string {
    const file =
      this.#files.get(team) ?? join(this.#folder, `${digest(ifPresent(() => realpathSync(team)) ?? team)}.json`);
    this.#files.set(team, file);
    return file;
  }

  set(period: Period): void {
    this.#write(period);
    this.#entries.set(this.keyOf(period.team), { period, isUnsaved: false });
    for (const listener of this.#listeners) listener();
  }

  /** It counts from now on, and is on the disk once `save` has returned. */
  spend(team: string, seatId: string, { usd, totalUsd }: { usd: number; totalUsd: number }): void {
    const entry = this.#entryOf(team);
    if (!entry.period?.limits.budget) return;
    const { spentUsd, counted } = entry.period;
    // A seat whose own record missed its last write tells of the same spending again.
    const more = totalUsd - (counted[seatId] ?? totalUsd - usd);
    if (more <= 0) return;
    entry.period = { ...entry.period, spentUsd: spentUsd + more, counted: { ...counted, [seatId]: totalUsd } };
    entry.isUnsaved = true;
  }

  save(team: string): void {
    const entry = this.#entryOf(team);
    if (entry.period && entry.isUnsaved) this.#write(entry.period);
    entry.isUnsaved = false;
  }

  /** Hears when an `up` has set a team's limits. */
  onSet(listener: () => void): void {
    this.#listeners.push(listener);
  }

  #write(period: Period): void {
    mkdirSync(this.#folder, PRIVATE_FOLDER);
    writeRecord(this.keyOf(period.team), FORMAT, period);
  }

  #entryOf(team: string): Entry {
    const file = this.keyOf(team);
    const entry = this.#entries.get(file) ?? { period: readRecord(file, FORMAT), isUnsaved: false };
    this.#entries.set(file, entry);
    return entry;
  }
}
