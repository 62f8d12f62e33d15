import { totalmem } from "node:os";
import { hasOpenWish } from "../../api/seat-record.ts";
import { startTimer, type Timer } from "../../base/time.ts";
import type { Home } from "../../config/home.ts";
import type { Seat } from "../../seat/seat.ts";
import type { Spending } from "../../store/spending.ts";
import { logFailure } from "../log.ts";
import { jobsHaveEnded, jobsOf, type Policy } from "./policy.ts";

// Half of the memory is left to the machine, and a Pi with its tools is taken to need this much.
const BYTES_PER_SEAT = 128 * 1024 * 1024;
const FEWEST_PLACES = 2;

/** How many seats with `sleep-after` may be awake, of all those whose team does not say. */
export function placesOfHome(bytes: number = Math.min(totalmem(), process.constrainedMemory() || Infinity)): number {
  return Math.max(Math.floor(bytes / 2 / BYTES_PER_SEAT), FEWEST_PLACES);
}

/** A place is the right to have a Pi running. This is what a seat does with its own. A `pinned` one is idle, and has a background job. */
export type Use = "busy" | "idle" | "leaving" | "pinned";

export interface Moves<Seat> {
  admit: Seat[];
  /** Idle seats that are to go to sleep. */
  dismiss: Seat[];
  /** Seats wait, and no place will come free unless a job ends or mail comes. */
  isStuck: boolean;
}

/** `waiting` is in the order in which the seats are to have their turns. */
export function movesFor<Seat>(places: number, awake: ReadonlyMap<Seat, Use>, waiting: readonly Seat[]): Moves<Seat> {
  const using = (use: Use): Seat[] => [...awake].flatMap(([seat, its]) => (its === use ? [seat] : []));
  const admit = waiting.slice(0, Math.max(places - awake.size, 0));
  const lacking = awake.size + waiting.length - places - using("leaving").length;
  return {
    admit,
    dismiss: using("idle").slice(0, Math.max(lacking, 0)),
    isStuck: waiting.length > 0 && admit.length === 0 && using("pinned").length === awake.size,
  };
}

const MAY_CHANGE_PLACES = ["seat.queued", "seat.state", "seat.settings", "mail.shown", "mail.read"];
// An agent may keep a server running while it waits for mail from a seat that has no place.
const STUCK_MS = 120_000;

/** Seats that share one bound. */
class Pool {
  places = 0;
  readonly #home: Home;
  readonly #stuckMs: number;
  readonly #waiting = new Set<Seat>();
  readonly #awake = new Set<Seat>();
  readonly #served = new Set<Seat>();
  readonly #dismissed = new Map<Seat, { use: Use; over: AbortController }>();
  /** Places above the bound, which last until nobody waits. */
  #lent = 0;
  #stuck: Timer | undefined;
  #state: "settled" | "settling" | "mustRepeat" = "settled";

  constructor(home: Home, stuckMs: number) {
    this.#home = home;
    this.#stuckMs = stuckMs;
  }

  /** A seat is asked to give up its place only once it has been shown mail, and not while it waits for its provider. */
  setServed(seat: Seat, isServed: boolean): void {
    if (isServed) this.#served.add(seat);
    else this.#served.delete(seat);
  }

  note(seat: Seat, isMember = true): void {
    const { isQueued, hasPi, isRunning, isIdle } = seat.status();
    if (isMember && isQueued) this.#waiting.add(seat);
    else this.#waiting.delete(seat);
    if (isMember && hasPi) this.#awake.add(seat);
    else this.#awake.delete(seat);
    if (!this.#awake.has(seat)) this.#served.delete(seat);
    if (!this.#awake.has(seat) || (isRunning && !isIdle)) this.#cancelDismissal(seat);
  }

  /** Sending a command makes the seat emit an event at once, so this function can be re-entered. */
  settle(): void {
    if (this.#state !== "settled") return void (this.#state = "mustRepeat");
    do {
      this.#state = "settling";
      this.#move();
    } while (this.#state !== "settling");
    this.#state = "settled";
  }

  #move(): void {
    if (this.#waiting.size === 0) this.#lent = 0;
    const useOf = (seat: Seat): Use => this.#dismissed.get(seat)?.use ?? (seat.status().isIdle ? "idle" : "busy");
    const uses = new Map([...this.#awake].map((seat) => [seat, useOf(seat)]));
    const hasRoom = this.#awake.size < this.places + this.#lent;
    const { admit, dismiss, isStuck } = movesFor(
      this.places + this.#lent,
      uses,
      hasRoom ? this.#inTurn() : [...this.#waiting],
    );
    for (const seat of admit) {
      seat.send({ type: "admit" }).catch(logFailure);
      this.note(seat);
    }
    for (const seat of dismiss) this.#dismiss(seat).catch(logFailure);
    // A seat that always has more mail would never be between turns, so its next mail is kept from it.
    const isCrowded = this.#awake.size + this.#waiting.size > this.places + this.#lent;
    for (const [seat, use] of uses)
      if (use !== "leaving" && !dismiss.includes(seat))
        giveWay(seat, use === "busy" && isCrowded && this.#served.has(seat));
    if (isStuck) this.#stuck ??= startTimer(this.#stuckMs, () => this.#lend()).unref();
    else {
      this.#stuck?.cancel();
      this.#stuck = undefined;
    }
  }

  /** First come, first served, after those that a command is waiting for. */
  #inTurn(): Seat[] {
    const { asked = [], woken = [] } = Object.groupBy(this.#waiting, (seat) =>
      hasOpenWish(seat.status().record) ? "asked" : "woken",
    );
    return [...asked, ...woken];
  }

  async #dismiss(seat: Seat): Promise<void> {
    const dismissal = { use: "leaving" as Use, over: new AbortController() };
    const { signal } = dismissal.over;
    this.#dismissed.set(seat, dismissal);
    try {
      if ((await jobsOf(this.#home, seat)).length === 0) {
        if (!signal.aborted) await seat.send({ type: "sleep" });
        // It refuses when mail has just come, and its next turn then begins.
        if (!signal.aborted && seat.status().isRunning) this.#cancelDismissal(seat);
        return;
      }
      dismissal.use = "pinned";
      this.settle();
      if (!(await jobsHaveEnded(this.#home, seat, signal))) return;
      this.#cancelDismissal(seat);
      this.settle();
    } catch (error) {
      // Nobody knows whether it has a job, so it keeps its place until its next turn.
      dismissal.use = "pinned";
      this.settle();
      throw error;
    }
  }

  #cancelDismissal(seat: Seat): void {
    this.#dismissed.get(seat)?.over.abort();
    this.#dismissed.delete(seat);
  }

  #lend(): void {
    this.#stuck = undefined;
    this.#lent = this.#awake.size + 1 - this.places;
    this.settle();
  }
}

/** Bounds how many seats with `sleep-after` have a Pi at once, and has them take turns. */
export function boundAwake(home: Home, spending: Spending, seats: () => Seat[], stuckMs = STUCK_MS): Policy {
  const pools = new Map<string, Pool>();
  const poolsOfSeats = new WeakMap<Seat, Pool | undefined>();
  const homePlaces = placesOfHome();

  const poolFor = (seat: Seat): Pool | undefined => {
    const { team, limits } = seat.status().record.settings.spec;
    if (limits["sleep-after"] === 0) return undefined;
    const bound = team === undefined ? undefined : spending.limitsOf(team)["max-awake"];
    const key = team === undefined || bound === undefined ? "" : spending.keyOf(team);
    const pool = pools.get(key) ?? new Pool(home, stuckMs);
    pools.set(key, pool);
    pool.places = bound === 0 ? Infinity : (bound ?? homePlaces);
    return pool;
  };

  const place = (seat: Seat): Pool | undefined => {
    const [before, pool] = [poolsOfSeats.get(seat), poolFor(seat)];
    poolsOfSeats.set(seat, pool);
    pool?.note(seat);
    if (before === pool) return pool;
    before?.note(seat, false);
    giveWay(seat, false);
    if (!pool) before?.settle();
    return pool;
  };

  spending.onPeriod(() => {
    for (const seat of seats()) place(seat);
    for (const pool of pools.values()) pool.settle();
  });
  return ({ type, data }, seat) => {
    if (!MAY_CHANGE_PLACES.includes(type)) return;
    const pool = place(seat);
    if (type === "mail.shown") pool?.setServed(seat, true);
    if (type === "seat.state" && data.state === "waiting") pool?.setServed(seat, false);
    pool?.settle();
  };
}

function giveWay(seat: Seat, isAsked: boolean): void {
  const { isRunning, isGivingWay } = seat.status();
  if (isRunning && isGivingWay !== isAsked) seat.send({ type: "giveWay", isAsked }).catch(logFailure);
}
