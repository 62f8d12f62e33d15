import type { SpawnRequest } from "../api/seat-spec.ts";
import { inBackground } from "../base/errors.ts";
import type { Unlock } from "../base/lock.ts";
import { checkIdleSeats } from "./policies/sleep.ts";
import { claimSeat, sweepIfAbandoned } from "../seat/name-claim.ts";
import { PersonaWatch } from "./policies/persona.ts";
import { markFor, reap, SEAT_MARKER } from "../pi/process-tree.ts";
import { Seat, type SeatHost } from "../seat/seat.ts";
import { purgeSeat } from "../seat/commands.ts";
import { isActive } from "../seat/record.ts";
import { findSeat, readSeats, seatIds, seatPaths } from "../seat/store.ts";

const TICK_MS = 100;
const SLOW_TICKS = 10;

/** The seats that one process runs: all of a home's in the daemon, and one in the foreground. */
export class Supervisor {
  /** Records that could not be read, by their message. */
  readonly problems = new Set<string>();
  readonly #host: SeatHost;
  readonly #foreground: boolean;
  readonly #seats = new Map<string, Seat>();
  readonly #locks: Unlock[] = [];
  readonly #personas = new PersonaWatch(() => this.seats());
  #adopting: Promise<void> | undefined;
  #claims = 0;
  #purges = 0;
  #ticks = 0;
  #closed = false;

  constructor(host: SeatHost, foreground: boolean) {
    this.#host = host;
    this.#foreground = foreground;
    setInterval(() => this.#tick(), TICK_MS).unref();
  }

  get hasWork(): boolean {
    return this.#claims > 0 || this.seats().some(({ record, life }) => isActive(record) || life.phase === "ending");
  }

  get isPurging(): boolean {
    return this.#purges > 0;
  }

  seats(): Seat[] {
    return [...this.#seats.values()];
  }

  named(name: string): Seat | undefined {
    return this.#seats.get(findSeat(this.#host.home, name)?.id ?? "");
  }

  async require(id: string): Promise<Seat> {
    if (!this.#seats.has(id)) await this.adopt();
    const seat = this.#seats.get(id);
    if (!seat)
      throw new Error(
        "That seat has just been removed, or its foreground process is ending. See cotal-pi status --all.",
      );
    return seat;
  }

  /** Takes in the stored seats that nobody runs: all of them at start-up, and later those whose foreground process ended. */
  adopt(): Promise<void> {
    if (this.#foreground || this.#closed) return Promise.resolve();
    return (this.#adopting ??= this.#adoptStored().finally(() => (this.#adopting = undefined)));
  }

  async create(request: SpawnRequest, twin?: Seat): Promise<Seat> {
    const { actor, lifecycleUid } = request.identity;
    const rival = this.seats().find(({ record }) => record.wanted !== "retired" && record.identity.actor === actor);
    if (rival && lifecycleUid)
      throw new Error(
        `The seat "${rival.record.spec.name}" already has this identity. Retire it, or mint other creds.`,
      );
    this.#claims++;
    const { record, unlock } = await claimSeat(this.#host.home, request, this.#foreground).finally(
      () => this.#claims--,
    );
    if (unlock) this.#locks.push(unlock);
    if (twin) Object.assign(record, { wanted: "asleep", model: twin.record.model });
    const seat = new Seat(record, this.#host);
    this.#seats.set(record.id, seat);
    try {
      if (this.#closed) throw new Error("The supervisor is stopping. Try again.");
      await (twin ? seat.beginAsleep() : seat.start());
    } catch (error) {
      await seat.halt("retired", "It failed to start.").finally(() => this.remove(seat));
      throw error;
    }
    this.#personas.sync();
    return seat;
  }

  async remove(seat: Seat): Promise<void> {
    this.#purges++;
    await purgeSeat(seat).finally(() => this.#purges--);
    this.#seats.delete(seat.record.id);
  }

  /** Ends every Pi and leaves the records as they are, so that the next supervisor brings the seats back. */
  async suspend(): Promise<void> {
    this.#closed = true;
    await Promise.all(
      this.seats().map(async (seat) => {
        seat.suspended = true;
        if (isActive(seat.record) || seat.life.phase === "ending")
          await seat.halt("stopped", "The supervisor is going down.");
        await seat.writer.close();
      }),
    );
    for (const unlock of this.#locks.splice(0)) unlock();
  }

  async #adoptStored(): Promise<void> {
    const { home } = this.#host;
    const unknown = seatIds(home).filter((id) => !this.#seats.has(id));
    this.problems.clear();
    // A record that appears during a claim of our own is about to become a seat by that path.
    const stored = readSeats(home, unknown, (problem) => this.problems.add(problem)).filter(
      ({ provisional }) => !provisional || this.#claims === 0,
    );
    const swept = await Promise.all(
      stored.map(async (record) => (record.foreground ? sweepIfAbandoned(home, record) : record)),
    );
    const records = swept.flatMap((record) => (record && !record.foreground ? record : []));
    if (records.length === 0) return;
    await reap(SEAT_MARKER, new Set(records.map((record) => markFor(seatPaths(home, record).folder))));
    for (const record of records) {
      const seat = new Seat(record, this.#host);
      this.#seats.set(record.id, seat);
      if (record.provisional) await this.remove(seat);
      else seat.resume();
    }
    this.#personas.sync();
  }

  #tick(): void {
    const isSlowTick = ++this.#ticks % SLOW_TICKS === 0;
    const awake = this.seats().filter(({ life }) => isSlowTick || life.phase === "running");
    for (const seat of awake) {
      if (seat.life.phase === "running") seat.run?.tick();
      if (isSlowTick && seat.writer.problem) void seat.writer.save();
    }
    inBackground(checkIdleSeats(awake), "Looking after idle seats failed", console.error);
    if (isSlowTick) this.#personas.sync();
  }
}
