import { once } from "node:events";
import { existsSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import pLimit from "p-limit";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import type { SeatEvent } from "../api/events.ts";
import { isRetired, needsDaemon, type SeatRecord } from "../api/seat-record.ts";
import type { SpawnRequest } from "../api/seat-spec.ts";
import { isHeld } from "../api/status.ts";
import { attempt, hasCode } from "../base/errors.ts";
import { within } from "../base/time.ts";
import type { Home } from "../config/home.ts";
import { Landings } from "../git/landing.ts";
import { MeshHosts } from "../mesh/hosts/hosts.ts";
import { hasPi } from "../pi/handle.ts";
import { PiStarter } from "../pi/starter.ts";
import { addSeat, findEarlierLife, mayBeRevived, type NewSeat, refuseTakenName, revived } from "../seat/admission.ts";
import { storeEnv } from "../seat/env-store.ts";
import { projectAt, seatsIn } from "../seat/project.ts";
import { type Found, Seat, type SupervisorServices } from "../seat/seat.ts";
import { learnHomeSecrets } from "../seat/secrets.ts";
import { readSeat, readSeats, removeSeat, seatIds, seatPaths, writeSeat } from "../seat/store.ts";
import { sweepRemoved, sweepSeats } from "../seat/sweep.ts";
import { hasVisitor } from "../seat/visit.ts";
import { JournalWriter } from "../store/journal/writer.ts";
import { Spending } from "../store/spending.ts";
import type { Store } from "../store/store.ts";
import type { Project } from "../tasks/rows.ts";
import { TaskStore } from "../tasks/store.ts";
import { Notifier } from "./notify/notifier.ts";
import { Announcer } from "./policies/announce.ts";
import { forgiveCrashes, renewOutdated, resumeAfterVisit, sleepWhenIdle } from "./policies/idle.ts";
import { costCap, keepTeamLimits, warnOfNoPrice } from "./policies/limits.ts";
import { boundAwake } from "./policies/max-awake.ts";
import { followPersonas } from "./policies/persona.ts";
import type { Policy } from "./policies/policy.ts";
import { shareProviderWaits, useFallbackModel } from "./policies/provider.ts";
import { watchSurroundings } from "./policies/surroundings.ts";
import { IdleWatch } from "./until-idle.ts";

// A Pi that is waiting, and not computing, must not keep the others from starting.
const SLOT_MS = 3000;
const slots = pLimit(availableParallelism());

/** Starting more Pis at once than there are cores only makes every one of them late. */
function inStartQueue<T>(start: () => Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => void slots(() => within(SLOT_MS, start().then(resolve, reject))));
}

// A new seat's files are written synchronously, so hundreds in a row would keep every seat from hearing its broker.
const oneAtATime = pLimit(1);

/** All the seats of a home, and the policies that act on them. */
export class Supervisor {
  readonly home: Home;
  readonly store: Store;
  readonly tasks: TaskStore;
  readonly spending: Spending;
  readonly journal: JournalWriter;
  readonly notifier: Notifier;
  readonly #supervisor: SupervisorServices;
  readonly #announcer: Announcer;
  readonly #seats = new Map<string, Seat>();
  readonly #listeners: Set<Policy>;
  /** Why each stored seat that it does not have cannot be read. */
  readonly #unreadable = new Map<string, string>();
  #closed = false;

  constructor(
    supervisor: Omit<
      SupervisorServices,
      "inStartQueue" | "tasks" | "spending" | "landings" | "records" | "hosts" | "starter"
    >,
    onJournal: () => void,
  ) {
    const { home, store } = supervisor;
    const seats = (): Seat[] => this.seats();
    learnHomeSecrets(home);
    this.home = home;
    this.store = store;
    this.tasks = new TaskStore(store);
    this.spending = new Spending(store);
    this.journal = new JournalWriter(home, onJournal);
    this.notifier = new Notifier(this.tasks, seats);
    const starter = new PiStarter({ home: home.root, pipes: supervisor.sweeper && join(home.root, "spare") });
    const hosts = new MeshHosts(home, supervisor.localConnection);
    const records = (): SeatRecord[] => seats().map((seat) => seat.status().record);
    const shared = { tasks: this.tasks, spending: this.spending, landings: new Landings() };
    this.#supervisor = { ...supervisor, ...shared, inStartQueue, starter, hosts, records };
    this.#announcer = new Announcer(hosts, this.tasks, seats);
    this.#listeners = new Set([
      costCap,
      keepTeamLimits(store, this.spending, seats),
      warnOfNoPrice(this.spending),
      boundAwake(home, this.spending, seats),
      (event, seat) => this.notifier.hear(event, seat),
      (event, seat) => this.#announcer.hear(event, seat),
      sleepWhenIdle(home),
      watchSurroundings(home),
      forgiveCrashes(),
      useFallbackModel(),
      followPersonas(),
      ({ type }, seat) => type === "seat.wish" && resumeAfterVisit(home, seat),
      renewOutdated(home),
      shareProviderWaits(seats, store),
    ]);
  }

  get hasWork(): boolean {
    return this.#seats.values().some((seat) => needsDaemon(seat.status().record));
  }

  /** What is wrong beside the seats. */
  get problems(): string[] {
    return [...this.#unreadable.values(), ...[this.journal, this.notifier].flatMap(({ problem }) => problem ?? [])];
  }

  seats(): Seat[] {
    return [...this.#seats.values()];
  }

  /** Returns how to stop listening. */
  listen(listener: Policy): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  find(id: string): Seat | undefined {
    return this.#seats.get(id);
  }

  require(id: string): Seat {
    const seat = this.#seats.get(id);
    if (seat) return seat;
    // It throws for a record that is damaged.
    readSeat(this.home, id);
    throw new Failure("no_such_seat", `That seat has just been removed. See ${commandLine("status", [], ["--all"])}.`);
  }

  /** Takes in the stored seats. The Pis that have outlived the last daemon are taken over, and all else is ended. */
  async adopt(ids: string[] = seatIds(this.home)): Promise<void> {
    const { home } = this;
    const records = ids.flatMap((id) => readSeats(home, [id], (problem) => this.#unreadable.set(id, problem)));
    const { withPi = [], withoutPi = [] } = Object.groupBy(records, ({ id }) =>
      hasPi(seatPaths(home, id).pipes) ? "withPi" : "withoutPi",
    );
    for (const record of withPi) this.#add(record, "withPi");
    const unattended = withoutPi.filter(({ id }) => !hasVisitor(seatPaths(home, id)));
    if (unattended.length > 0)
      await sweepSeats(home, unattended, ({ id, settings }, event) =>
        this.journal.append(id, settings.spec.name, event),
      );
    for (const record of withoutPi) this.#add(record, "withoutPi");
  }

  /** Unloads these seats, which must be at rest, runs `work`, and then loads the records that it leaves. */
  async replace(ids: string[], work: () => void | Promise<void>): Promise<void> {
    try {
      await Promise.all(ids.flatMap((id) => this.#seats.get(id)?.send({ type: "leave", isHomeGone: false }) ?? []));
      await work();
    } finally {
      // The stored steps of their tasks are old, and must not be emitted as new events.
      this.tasks.announceSteps();
      for (const id of ids) this.#seats.delete(id);
      await this.adopt(ids);
    }
  }

  /** Resolves once the seat has started. With a `twin` that has just passed every check, it begins asleep. */
  async start(request: SpawnRequest, twin?: Seat): Promise<Seat> {
    const seat = await this.create(request, { provedModel: twin?.status().record.model });
    await seat.send({ type: "begin" });
    return seat;
  }

  /** Gives a seat whose first start is under way. A launcher that gives an identity again gets the seat that had it. */
  create(request: SpawnRequest, how: NewSeat): Promise<Seat> {
    return oneAtATime(async () => {
      await setImmediate();
      const { home, store } = this;
      const { callerPid } = how;
      if (this.#closed) throw new Failure("daemon_lost", "The daemon is going down. Try again.");
      this.#refuseSharedIdentity(request);
      store.flush();
      refuseTakenName(home, request);
      const earlier = findEarlierLife(home, request);
      if (callerPid === undefined || !earlier || !mayBeRevived(earlier, request))
        return this.#add(addSeat(store, request, how), "new");
      const envId = (): string => storeEnv(seatPaths(home, earlier.id).env, request.env);
      await this.replace([earlier.id], () => writeSeat(store, revived(earlier, request, envId(), callerPid)));
      return this.require(earlier.id);
    });
  }

  /** Deletes a seat whose record is lost or damaged, and ends what ran from it. Returns whether it was such a seat. */
  async removeUnreadable(id: string): Promise<boolean> {
    const paths = seatPaths(this.home, id);
    if (this.#seats.has(id) || !(this.#unreadable.has(id) || existsSync(paths.folder))) return false;
    // A seat of a newer cotal-pi is no damaged one.
    await attempt(() => readSeat(this.home, id)).catch(
      (error: unknown) => hasCode(error, "damaged_record") || Promise.reject(error),
    );
    await sweepRemoved(paths);
    removeSeat(this.store, id);
    this.#unreadable.delete(id);
    this.journal.erase(id);
    return true;
  }

  /** There is none outside any team's folder. */
  projectAt(folder: string | undefined): Project | undefined {
    return folder === undefined ? undefined : projectAt(folder, this.#supervisor.records());
  }

  /** Resolves once nothing more can happen without a person in the project of `folder` or in the home, or `signal` aborts. */
  async untilIdle(signal: AbortSignal, folder?: string): Promise<void> {
    // The person may have removed the cause of a hold just before they began to wait.
    const held = seatsIn(this.projectAt(folder), this.seats()).filter((seat) => isHeld(seat.status().shown));
    await Promise.race([
      Promise.all(held.map((seat) => seat.send({ type: "lookAtHold" }))),
      signal.aborted || once(signal, "abort"),
    ]);
    const watch = new IdleWatch(this.home, () => this.seats());
    const stopListening = this.listen((event, seat) => watch.hear(event, seat));
    await watch.untilIdle(() => this.projectAt(folder), signal).finally(stopListening);
  }

  /** Ends every Pi and leaves the wishes as they are, so that the next daemon brings the seats back. */
  async suspend(isHomeGone = false): Promise<void> {
    this.#closed = true;
    // A write would make the folder again.
    if (isHomeGone) this.journal.discard();
    const told = Promise.all([this.notifier.close(), this.#supervisor.starter.close()]);
    await Promise.all(this.seats().map((seat) => seat.send({ type: "leave", isHomeGone })));
    await this.#supervisor.landings.close();
    await this.#announcer.close();
    this.tasks.close();
    await told;
    this.journal.close();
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

  #add(record: SeatRecord, found: Found): Seat {
    const seat = new Seat(record, found, this.#supervisor, (event, source) => this.#onEvent(event, source));
    this.#seats.set(seat.id, seat);
    // A seat that is found at rest has no event to tell of that.
    resumeAfterVisit(this.home, seat);
    this.notifier.addSeat(seat);
    return seat;
  }

  #onEvent(event: SeatEvent, seat: Seat): void {
    const { record, isGone } = seat.status();
    if (!isGone) this.journal.append(seat.id, record.settings.spec.name, event);
    else if (this.#seats.delete(seat.id)) this.journal.erase(seat.id);
    for (const listener of this.#listeners) listener(event, seat);
  }
}
