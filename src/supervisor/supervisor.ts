import { join } from "node:path";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import { isRetired, needsSupervisor, type SeatRecord } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import type { Unlock } from "../base/lock.ts";
import type { Home } from "../config/home.ts";
import { Sites } from "../hosts/sites.ts";
import { JournalWriter } from "../journal/writer.ts";
import { hasPi } from "../pi/pipes.ts";
import { PiStarter } from "../pi/starter.ts";
import { Guard } from "../seat/guard.ts";
import { claimSeat, sweepIfAbandoned } from "../seat/name-claim.ts";
import { type Found, Seat, type SeatHost } from "../seat/seat.ts";
import { learnHomeSecrets } from "../seat/secrets.ts";
import { readSeat, readSeats, seatIds, seatPaths } from "../seat/store.ts";
import { type SweepLog, sweepSeats } from "../seat/sweep.ts";
import { hasVisitor } from "../seat/visit.ts";
import { TaskHub } from "../tasks/hub.ts";
import { Periods } from "./periods.ts";
import { costCap } from "./policies/cost-cap.ts";
import { useFallbackModel } from "./policies/fallback-model.ts";
import { forgiveCrashes } from "./policies/forgive.ts";
import { Notifier } from "./policies/notify.ts";
import { boundAwake } from "./policies/max-awake.ts";
import { followPersonas } from "./policies/persona.ts";
import { logFailure, type Policy } from "./policies/policy.ts";
import { shareProviderWaits } from "./policies/provider-waits.ts";
import { renewOutdated } from "./policies/renew.ts";
import { sleepWhenIdle } from "./policies/sleep.ts";
import { watchSurroundings } from "./policies/surroundings.ts";
import { keepTeamLimits, warnOfNoPrice } from "./policies/team-limits.ts";
import { MeshTeller } from "./policies/tell-mesh.ts";
import { resumeAfterVisit } from "./policies/visits.ts";
import { inStartQueue } from "./start-queue.ts";
import { storedWaits } from "./stored-waits.ts";

/** The seats that one process runs: all of a home's in the daemon, and one in the foreground. */
export class Supervisor {
  readonly home: Home;
  readonly journal: JournalWriter;
  readonly notifier: Notifier;
  readonly periods: Periods;
  readonly #host: SeatHost;
  readonly #teller: MeshTeller;
  readonly #foreground: boolean;
  /** Only where Pis do not outlive this process. */
  readonly #guard: Guard | undefined;
  readonly #seats = new Map<string, Seat>();
  readonly #listeners: Set<Policy>;
  readonly #locks: Unlock[] = [];
  /** The seats that this process is creating. One has no id until it has its name. */
  readonly #claims = new Set<{ id?: string }>();
  readonly #logSweep: SweepLog = ({ id, settings }, event) => this.journal.append(id, settings.spec.name, event);
  #unreadable: string[] = [];
  #adopting: Promise<void> | undefined;
  #closed = false;

  constructor(host: Omit<SeatHost, "inStartQueue" | "tasks" | "sites" | "starter">, foreground: boolean) {
    this.home = host.home;
    learnHomeSecrets(host.home);
    this.journal = new JournalWriter(host.home);
    this.notifier = new Notifier(host.home);
    const spares = { home: host.home.root, pipes: host.sweeper && join(host.home.root, "spare") };
    const starter = new PiStarter(foreground ? undefined : spares);
    const sites = new Sites(host.home, host.localConnection, foreground);
    this.#host = { ...host, inStartQueue, starter, tasks: new TaskHub(host.home.tasks), sites };
    this.#teller = new MeshTeller(sites, this.#host.tasks, () => this.seats());
    this.periods = new Periods(host.home);
    this.#foreground = foreground;
    this.#guard = host.sweeper ? undefined : new Guard(host.home);
    this.#listeners = new Set([
      costCap,
      keepTeamLimits(this.periods, () => this.seats()),
      warnOfNoPrice(this.periods),
      boundAwake(host.home, this.periods, () => this.seats()),
      (event, seat) => this.notifier.hear(event, seat),
      (event, seat) => this.#teller.hear(event, seat),
      sleepWhenIdle(host.home),
      watchSurroundings(host.home),
      forgiveCrashes(),
      useFallbackModel(),
      followPersonas(),
      ({ type }, seat) => type === "seat.wish" && resumeAfterVisit(host.home, seat),
      renewOutdated(host.home),
      shareProviderWaits(() => this.seats(), foreground ? undefined : storedWaits(host.home)),
    ]);
  }

  get hasWork(): boolean {
    return this.#claims.size > 0 || this.#seats.values().some((seat) => needsSupervisor(seat.status().record));
  }

  /** What is wrong beside the seats. */
  get problems(): string[] {
    return [...this.#unreadable, ...[this.journal, this.notifier].flatMap(({ problem }) => problem ?? [])];
  }

  seats(): Seat[] {
    return [...this.#seats.values()];
  }

  /** Returns how to stop listening. */
  listen(listener: Policy): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Throws for a seat whose record is damaged. */
  async find(id: string): Promise<Seat | undefined> {
    this.#letGoOfRevived();
    if (!this.#seats.has(id) && readSeat(this.home, id)) await this.adopt();
    return this.#seats.get(id);
  }

  async require(id: string): Promise<Seat> {
    const seat = await this.find(id);
    if (seat) return seat;
    const look = commandLine("status", [], ["--all"]);
    throw new Failure(
      "no_such_seat",
      `That seat has just been removed, or its foreground process is ending. See ${look}.`,
    );
  }

  /** Takes in the stored seats that nobody runs: all of them at start-up, and later those whose foreground process ended. */
  adopt(): Promise<void> {
    if (this.#foreground || this.#closed) return Promise.resolve();
    return (this.#adopting ??= this.#adoptStored().finally(() => (this.#adopting = undefined)));
  }

  /** Lets go of those of these seats that it has, which must be at rest, and takes in the files that `work` leaves. */
  async replace(ids: readonly string[], work: () => Promise<void>): Promise<void> {
    const claims = ids.map((id) => ({ id }));
    for (const claim of claims) this.#claims.add(claim);
    try {
      await Promise.all(ids.flatMap((id) => this.#seats.get(id)?.send({ type: "leave", isHomeGone: false }) ?? []));
      await work();
    } finally {
      // The steps of their tasks are history, which they must not hear as news.
      this.#host.tasks.tell();
      for (const id of ids) this.#seats.delete(id);
      await this.#adopting;
      for (const claim of claims) this.#claims.delete(claim);
      await this.adopt();
    }
  }

  /** Resolves once the seat has started. With a `twin` that has just passed every check, it begins asleep. */
  async create(request: SpawnRequest, twin?: Seat): Promise<Seat> {
    this.#refuseSharedIdentity(request);
    const claim: { id?: string } = {};
    this.#claims.add(claim);
    try {
      const { record, unlock } = await claimSeat(this.home, request, {
        foreground: this.#foreground,
        provedModel: twin?.status().record.model,
        onId: (id) => (claim.id = id),
        onSwept: this.#logSweep,
      });
      if (unlock) this.#locks.push(unlock);
      const seat = this.#add(record, this.#closed ? "withoutPi" : "new");
      await seat.send({ type: "begin" });
      return seat;
    } finally {
      this.#claims.delete(claim);
    }
  }

  /** Ends every Pi and leaves the wishes as they are, so that the next supervisor brings the seats back. */
  async suspend(isHomeGone = false): Promise<void> {
    this.#closed = true;
    // A write would make the folder again.
    if (isHomeGone) this.journal.discard();
    const told = Promise.all([this.notifier.close(), this.#host.starter.close()]);
    await Promise.all(this.seats().map((seat) => seat.send({ type: "leave", isHomeGone })));
    await this.#teller.close();
    this.#host.tasks.close();
    await this.#guard?.dismiss();
    await told;
    this.journal.close();
    for (const unlock of this.#locks.splice(0)) unlock();
  }

  #refuseSharedIdentity({ identity: { actor, lifecycleUid } }: SpawnRequest): void {
    if (!lifecycleUid) return;
    const rival = this.seats()
      .map((seat) => seat.status().record)
      .find((record) => !isRetired(record) && record.settings.identity.actor === actor);
    if (rival)
      throw new Failure(
        "identity_in_use",
        `The seat "${rival.settings.spec.name}" already has this identity. Retire it, or mint other creds.`,
      );
  }

  /** A launcher revives a retired seat in a process of its own, and what we have of that seat is then out of date. */
  #letGoOfRevived(): void {
    if (this.#foreground) return;
    for (const seat of this.#seats.values()) {
      const { record, isAtRest } = seat.status();
      if (!record.settings.spec.launcher || !isAtRest || !isRetired(record)) continue;
      const [stored] = readSeats(this.home, [seat.id], logFailure);
      if (!stored || stored.wish.generation <= record.wish.generation) continue;
      this.#seats.delete(seat.id);
      seat.send({ type: "leave", isHomeGone: false }).catch(logFailure);
    }
  }

  async #adoptStored(): Promise<void> {
    const { home } = this;
    this.#letGoOfRevived();
    const claimed = new Set(this.#claims.values().map(({ id }) => id));
    const unknown = seatIds(home).filter((id) => !this.#seats.has(id) && !claimed.has(id));
    this.#unreadable = [];
    const stored = readSeats(home, unknown, (problem) => this.#unreadable.push(problem));
    const swept = await Promise.all(
      stored.map(async (record) => (record.foreground ? sweepIfAbandoned(home, record, this.#logSweep) : record)),
    );
    const records = swept.flatMap((record) => (record && !record.foreground ? record : []));
    const { withPi = [], withoutPi = [] } = Object.groupBy(records, ({ id }) =>
      hasPi(seatPaths(home, id).pipes) ? "withPi" : "withoutPi",
    );
    for (const record of withPi) this.#add(record, "withPi");
    const unattended = withoutPi.filter(({ id }) => !hasVisitor(seatPaths(home, id)));
    if (unattended.length > 0) await sweepSeats(home, unattended, this.#logSweep);
    for (const record of withoutPi) this.#add(record, "withoutPi");
  }

  #add(record: SeatRecord, found: Found): Seat {
    this.#guard?.cover(record.id);
    const seat = new Seat(record, found, this.#host, (event, source) => this.#onEvent(event, source));
    this.#seats.set(seat.id, seat);
    // A seat that is found at rest has no event to tell of that.
    resumeAfterVisit(this.home, seat);
    this.notifier.welcome(seat);
    return seat;
  }

  #onEvent(event: SeatEvent, seat: Seat): void {
    const { record, isGone } = seat.status();
    if (!isGone) this.journal.append(seat.id, record.settings.spec.name, event);
    else if (this.#seats.delete(seat.id)) this.journal.erase(seat.id);
    for (const listener of this.#listeners) listener(event, seat);
  }
}
