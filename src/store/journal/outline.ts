// The outline of each seat's history: its states, crashes and spending. It is small, so it outlasts the trimming of events.
import * as v from "valibot";
import { saidIn, type SeatEvent } from "../../api/events.ts";
import { describeRefusal } from "../../api/sandbox.ts";
import { AMOUNTS, eachAmount, NOTHING, type Spent } from "../../api/spent.ts";
import { SeatState } from "../../api/status.ts";
import type { Database } from "../../base/database.ts";

const KEEP_MARKS = 50_000;
const KINDS = ["state", "crash", "cost", "tokens", "estimate", "refusal"] as const;
const SPENDING = { usd: "cost", tokens: "tokens", estimatedTokens: "estimate" } as const;
type Kind = (typeof KINDS)[number];
const READY = "'idle', 'working', 'waiting', 'asleep'";
const MAX_TEXT_CHARS = 1000;

/** For a mark of spending, which covers one second, `amount` is what was spent in it and `base` all that was spent before. */
const Mark = v.object({ at: v.number(), text: v.string(), amount: v.number(), base: v.number() });
export type Mark = v.InferOutput<typeof Mark>;

export interface StateChange {
  at: number;
  state: SeatState;
}

/** Times are epoch milliseconds. */
export interface SeatOutline {
  spent: Spent;
  crashes: number;
  lastCrash?: Mark;
  hasRecovered: boolean;
  lastSaid?: Mark;
  /** What its sandbox refused, each thing once and the latest first. */
  refusals?: string[];
  workBegan?: number;
  /** Missing if the work has not been seen to end. */
  workEnded?: number;
  lastEventAt?: number;
}

export function addToOutline(database: Database, seatId: string, at: number, event: SeatEvent): void {
  const { type, data } = event;
  const mark = (kind: Kind | "said", { at: time = at, text = "", amount = 1, base = 0 }: Partial<Mark>): unknown =>
    database.run(
      `INSERT INTO outline VALUES (?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET text = excluded.text, amount = amount + excluded.amount`,
      seatId,
      kind,
      time,
      text.slice(0, MAX_TEXT_CHARS).toWellFormed(),
      amount,
      base,
    );
  if (type === "seat.state") mark("state", { text: data.state });
  // Marks of one kind are told apart by their times.
  if (type === "sandbox.refused")
    data.refusals.forEach((refusal, index) => mark("refusal", { at: at + index, text: describeRefusal(refusal) }));
  if (type === "pi.crashed") mark("crash", { text: data.reason });
  if (type === "cost.spent") {
    const total = data.total ?? { ...NOTHING, usd: data.totalUsd };
    for (const name of AMOUNTS.filter((each) => data[each] > 0))
      mark(SPENDING[name], { at: secondOf(at), amount: data[name], base: total[name] - data[name] });
  }
  const said = saidIn(event);
  if (said) {
    database.run("DELETE FROM outline WHERE seat_id = ? AND kind = 'said'", seatId);
    mark("said", { text: said });
  }
}

export function trimOutline(database: Database, seatId: string): void {
  const ofKind = "FROM outline WHERE seat_id = ? AND kind = ?";
  const trim = `DELETE ${ofKind} AND at <= (SELECT at ${ofKind} ORDER BY at DESC LIMIT 1 OFFSET ${KEEP_MARKS})`;
  for (const kind of KINDS) database.run(trim, seatId, kind, seatId, kind);
}

/** Reads one seat's outline from a moment on. */
export class Outline {
  readonly #database: Database;
  readonly #seatId: string;
  readonly #since: number;

  constructor(database: Database, seatId: string, since: number) {
    this.#database = database;
    this.#seatId = seatId;
    this.#since = since;
  }

  /** A few look-ups, however long the history is. */
  summary(): SeatOutline {
    const since = this.#since;
    const earlier = this.#stateBefore();
    const wasWorking = earlier?.text === "working";
    const work = (order: string): Mark | undefined =>
      this.#marks("state", `at >= ? AND text = 'working' ORDER BY at ${order} LIMIT 1`, since)[0];
    const lastWork = work("DESC") ?? (wasWorking ? earlier : undefined);
    const crashes = this.#marks("crash", "at >= ? ORDER BY at", since);
    const spent = eachAmount((name) => {
      const [first, last] = ["ASC", "DESC"].map(
        (order) => this.#marks(SPENDING[name], `at >= ? ORDER BY at ${order} LIMIT 1`, secondOf(since))[0],
      );
      return first && last ? last.base + last.amount - first.base : 0;
    });
    const lastCrash = crashes.at(-1);
    const lastEvent = this.#rows("SELECT at FROM events WHERE seat_id = ? ORDER BY seq DESC LIMIT 1")[0];
    return {
      spent,
      crashes: crashes.reduce((sum, { amount }) => sum + amount, 0),
      lastCrash,
      hasRecovered:
        !lastCrash || this.#marks("state", `at > ? AND text IN (${READY}) LIMIT 1`, lastCrash.at).length > 0,
      refusals: [
        ...new Set(this.#marks("refusal", "at >= ? ORDER BY at DESC LIMIT 200", since).map(({ text }) => text)),
      ],
      lastSaid: this.#marks("said", "at >= ?", since)[0],
      workBegan: wasWorking ? since : work("ASC")?.at,
      workEnded: lastWork && this.#marks("state", "at > ? ORDER BY at LIMIT 1", lastWork.at)[0]?.at,
      lastEventAt: lastEvent && Number(lastEvent.at),
    };
  }

  /** It begins with the state that the seat was already in. */
  states(): StateChange[] {
    return [this.#stateBefore() ?? [], this.#marks("state", "at >= ? ORDER BY at", this.#since)]
      .flat()
      .flatMap(({ at, text }) => (v.is(SeatState, text) ? { at, state: text } : []));
  }

  crashes(): Mark[] {
    return this.#marks("crash", "at >= ? ORDER BY at", this.#since);
  }

  /** Summed over steps of the given length. */
  spending(stepMs: number): Mark[] {
    const sql = `SELECT min(at) AS at, text, sum(amount) AS amount, base FROM outline
                 WHERE seat_id = ? AND kind = 'cost' AND at >= ? GROUP BY CAST(at / ? AS INTEGER)`;
    return this.#rows(sql, secondOf(this.#since), stepMs).map((row) => v.parse(Mark, row));
  }

  #stateBefore(): Mark | undefined {
    return this.#marks("state", "at < ? ORDER BY at DESC LIMIT 1", this.#since)[0];
  }

  #marks(kind: Kind | "said", clauses: string, time: number): Mark[] {
    const sql = `SELECT at, text, amount, base FROM outline WHERE seat_id = ? AND kind = ? AND ${clauses}`;
    return this.#rows(sql, kind, time).map((row) => v.parse(Mark, row));
  }

  #rows(sql: string, ...values: (string | number)[]): Record<string, unknown>[] {
    return this.#database.rows(sql, this.#seatId, ...values);
  }
}

function secondOf(time: number): number {
  return time - (time % 1000);
}
