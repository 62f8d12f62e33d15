import { dirname } from "node:path";
import type { SeatEvent } from "../../api/events.ts";
import type { Notification } from "../../api/operator.ts";
import { isRetired, type SeatRecord, wantedSettings } from "../../api/seat-record.ts";
import { type SeatStatus, teamCauseOf } from "../../api/status.ts";
import type { Need } from "../../api/task.ts";
import { attempt, describe } from "../../base/errors.ts";
import { isFolder } from "../../base/files.ts";
import { digest } from "../../base/text.ts";
import { runningTime, within } from "../../base/time.ts";
import { projectFolder } from "../../config/checkout.ts";
import type { Home } from "../../config/home.ts";
import { captureSeatEnv, notifyEnv } from "../../config/seat-env.ts";
import { readWholeEnv } from "../../seat/env-store.ts";
import { projectAt, seatsIn } from "../../seat/project.ts";
import type { Seat } from "../../seat/seat.ts";
import { seatPaths, withSeats } from "../../seat/store.ts";
import { type OutboxRow, OutboxSender } from "../../store/outbox.ts";
import type { Store } from "../../store/store.ts";
import { withWorkLeft } from "../../tasks/outlook.ts";
import { readTasks } from "../../tasks/queries.ts";
import type { Project } from "../../tasks/rows.ts";
import type { TaskStore } from "../../tasks/store.ts";
import { logFailure } from "../log.ts";
import { IdleWatch } from "../until-idle.ts";
import { endLeftovers, type NotifyCommand, runNotifyCommand } from "./command.ts";
import {
  causesOfNeeds,
  causesOfSeat,
  causesOfTeamStop,
  dropNotifications,
  endOfTasks,
  markToldUntil,
  type News,
  owedNotifications,
  setCauses,
  toldUntil,
} from "./notifications.ts";

const GATHER_MS = 250;
const COMMAND_TIMEOUT_MS = 30_000;
// Long enough for a broker to restart, so that a restart notifies nobody.
const DISCONNECTED_MS = 30_000;
const FINISH_MS = 2000;
// Finds a need that no event announces.
const LOOK_ANYWAY_MS = 5000;
const FIRST_RETRY_MS = 2000;
const LONGEST_RETRY_MS = 300_000;

/**
 * Tells each seat's `notify` command what needs a person. It reads the current state, and not past events, so the
 * next daemon finds whatever a killed one had not yet stored. It costs nothing while no seat has such a command.
 */
export class Notifier {
  /** Why notifications cannot be stored. */
  problem: string | undefined;
  readonly #home: Home;
  readonly #store: Store;
  readonly #allSeats: () => Seat[];
  readonly #idleness: IdleWatch;
  /** The seats that have a command. */
  readonly #seats = new Map<string, Seat>();
  /** A listener is a notify command with its folder. This maps each to the first seat that has it and is not retired. */
  #listeners = new Map<string, string>();
  readonly #senders = new Map<string, OutboxSender<Notification>>();

  readonly #disconnectedAt = new Map<string, number>();
  readonly #closed = new AbortController();

  #due: NodeJS.Timeout | undefined;
  #ticker: NodeJS.Timeout | undefined;

  constructor(tasks: TaskStore, allSeats: () => Seat[]) {
    this.#store = tasks.store;
    this.#home = this.#store.home;
    this.#allSeats = allSeats;
    this.#idleness = new IdleWatch(this.#home, allSeats);
    tasks.listen(() => this.#seats.size > 0 && this.#lookSoon());
  }

  /** Runs a pending check now and gives the commands a moment, so that the daemon need not stay up just for them. */
  async hasMoreToSend(): Promise<boolean> {
    if (this.#due) this.#look();
    await this.#letCommandsFinish();
    return this.#senders.values().some(({ isEager }) => isEager);
  }

  /** For a seat that has just been taken in. One that is at rest has no event to announce it. */
  addSeat(seat: Seat): void {
    const { record } = seat.status();
    const listener = listenerOf(record);
    if (listener && !record.provisional && !isRetired(record)) this.#listeners.set(listener, seat.id);
    this.hear({ type: "seat.settings", data: {} }, seat);
  }

  hear(event: SeatEvent, seat: Seat): void {
    this.#idleness.hear(event, seat);
    if (/^(?:tool|turn|cost)\./.test(event.type) || this.#closed.signal.aborted) return;
    if (listenerOf(seat.status().record)) this.#seats.set(seat.id, seat);
    if (!this.#seats.has(seat.id)) return;
    this.#lookSoon();
    this.#ticker ??= setInterval(() => this.#lookSoon(), LOOK_ANYWAY_MS).unref();
  }

  /** Gives the commands a moment to take what is owed. The rest waits for the next daemon. */
  async close(): Promise<void> {
    if (this.#closed.signal.aborted) return;
    if (this.#seats.size > 0) this.#look();
    this.#closed.abort();
    clearInterval(this.#ticker);
    const senders = [...this.#senders.values()];
    await this.#letCommandsFinish();
    for (const sender of senders) sender.stop();
    await Promise.allSettled(senders.map(({ done }) => done));
  }

  #letCommandsFinish(): Promise<unknown> {
    const eager = [...this.#senders.values()].filter(({ isEager }) => isEager);
    return within(FINISH_MS, Promise.allSettled(eager.map(({ done }) => done)));
  }

  #lookSoon(): void {
    if (!this.#closed.signal.aborted) this.#due ??= setTimeout(() => this.#look(), GATHER_MS);
  }

  #look(): void {
    clearTimeout(this.#due);
    this.#due = undefined;
    this.problem = undefined;
    // Tasks that cannot be read must not hide that a seat has stopped.
    let needs: Need[] = [];
    let shown = [...this.#seats.values()].map((seat) => seat.status().shown);
    this.#guarded(() =>
      readTasks(this.#home, (tasks) => ([needs, shown] = [tasks.needs(), withWorkLeft(shown, tasks.openSamples())])),
    );
    const hasTasks = this.problem === undefined;
    this.#guarded(() => {
      const listeners = this.#findListeners();
      const named = new Set(needs.map(({ seat }) => seat));
      for (const seat of this.#seats.values()) this.#lookAtSeat(seat, named);
      this.#lookAtTeams(shown, hasTasks);
      if (hasTasks) this.#lookAtNeeds(needs, listeners);
      if (hasTasks) for (const [listener, seatId] of listeners) this.#lookForEnd(listener, seatId);
      this.#wakeSenders();
    });
  }

  /** A seat that has retired since the last look still hears of the tasks that it finished. */
  #findListeners(): Map<string, string> {
    const [before, present] = [this.#listeners, new Map<string, string>()];
    for (const seat of this.#seats.values()) {
      const { record, isGone } = seat.status();
      const listener = isGone ? undefined : listenerOf(record);
      if (!listener) {
        dropNotifications(this.#store, seat.id);
        this.#seats.delete(seat.id);
        this.#warn(seat, undefined);
      } else if (!isRetired(record) && !present.has(listener)) present.set(listener, seat.id);
    }
    for (const listener of present.keys())
      if (!before.has(listener) || toldUntil(this.#store, listener) === undefined)
        markToldUntil(this.#store, listener, Date.now() - GATHER_MS);
    this.#listeners = present;
    return new Map([...before.entries().filter(([listener, id]) => this.#listenerOfSeat(id) === listener), ...present]);
  }

  #lookAtSeat(seat: Seat, withTaskNeeds: ReadonlySet<string | null>): void {
    const { shown, record } = seat.status();
    const isCutOff = !shown.connected && shown.state !== "stopped" && shown.state !== "retired";
    if (!isCutOff) this.#disconnectedAt.delete(seat.id);
    else if (!this.#disconnectedAt.has(seat.id)) this.#disconnectedAt.set(seat.id, runningTime());
    if (record.provisional || runningTime() - (this.#disconnectedAt.get(seat.id) ?? -Infinity) < DISCONNECTED_MS)
      return;
    // A seat that tries a refused login again is working for a moment, and has not recovered for that.
    const isSettled = !["starting", "working", "backoff"].includes(shown.state);
    const causes = teamCauseOf(shown)
      ? new Map<string, News>()
      : causesOfSeat(shown, record.wish.generation, withTaskNeeds.has(shown.name));
    setCauses(this.#store, `seat ${seat.id}`, seat.id, causes, isSettled);
  }

  #lookAtTeams(all: SeatStatus[], forget: boolean): void {
    const inTeams = all.filter(({ id, team }) => team && this.#seats.has(id));
    for (const [scope, seats] of Map.groupBy(inTeams, ({ id, team }) => `team ${this.#listenerOfSeat(id)} ${team}`)) {
      const stopped = seats.filter(teamCauseOf);
      setCauses(this.#store, scope, (stopped[0] ?? seats[0])?.id ?? "", causesOfTeamStop(stopped), forget);
    }
  }

  /** A task's need goes to its seat's command. One that no seat of this home has goes to every command of its project. */
  #lookAtNeeds(needs: Need[], listeners: Map<string, string>): void {
    const bySeat = Map.groupBy(withSeats(this.#home, needs), ({ seatId }) => seatId);
    for (const id of this.#seats.keys())
      setCauses(this.#store, `tasks ${id}`, id, causesOfNeeds(bySeat.get(id) ?? []), true);
    const unheld = bySeat.get(undefined) ?? [];
    for (const [listener, id] of listeners) {
      const ofProject = unheld.length > 0 ? readTasks(this.#home, (tasks) => tasks.needs(), this.#projectOf(id)) : [];
      const own = new Set(ofProject?.map((need) => need.id));
      setCauses(this.#store, `tasks ${listener}`, id, causesOfNeeds(unheld.filter((need) => own.has(need.id))), true);
    }
  }

  #lookForEnd(listener: string, seatId: string): void {
    const project = this.#projectOf(seatId);
    // A listener whose last seat has retired gets no later look, so it cannot wait for the other seats.
    const found = this.#listeners.has(listener) ? this.#idleness.look(project) : "leaving";
    if (found === "settling") this.#lookSoon();
    if (found === "settling" || found === "busy") return;
    const since = toldUntil(this.#store, listener) ?? Date.now();
    const isDown = seatsIn(project, this.#allSeats()).every((seat) => seat.status().isAtRest);
    const end = readTasks(this.#home, (tasks) => endOfTasks(tasks, since, isDown), project);
    if (end && (found === "idle" || !end.isAnyOpen))
      markToldUntil(this.#store, listener, end.at + 1, { seatId, news: end.news });
  }

  #projectOf(seatId: string): Project | undefined {
    const spec = this.#seats.get(seatId)?.status().record.settings.spec;
    const records = this.#allSeats().map((seat) => seat.status().record);
    return spec && projectAt(spec.team ? dirname(spec.team) : projectFolder(spec), records);
  }

  #wakeSenders(): void {
    const owed = (): OutboxRow<Notification>[] => owedNotifications(this.#store.database);
    for (const [listener, [first]] of Map.groupBy(owed(), ({ sender }) => this.#listenerOfSeat(sender))) {
      if (!listener) continue;
      const sender =
        this.#senders.get(listener) ??
        new OutboxSender(this.#store, {
          next: () => owed().find((row) => this.#listenerOfSeat(row.sender) === listener),
          send: (row, stopped) => this.#give(row, stopped),
          firstRetryMs: FIRST_RETRY_MS,
          longestRetryMs: LONGEST_RETRY_MS,
        });
      this.#senders.set(listener, sender);
      if (first?.problem === undefined) sender.hurry();
      else sender.wake();
    }
  }

  async #give({ sender: seatId, body }: OutboxRow<Notification>, stopped: AbortSignal): Promise<void> {
    await endLeftovers(body);
    const problem = await attempt(() => runNotifyCommand(this.#commandOf(seatId), body, stopped)).catch(describe);
    if (!stopped.aborted) this.#warn(this.#seats.get(seatId), problem);
    if (problem !== undefined) throw new Error(problem);
  }

  #listenerOfSeat(id: string): string | undefined {
    const seat = this.#seats.get(id);
    return seat && listenerOf(seat.status().record);
  }

  #commandOf(seatId: string): NotifyCommand {
    const record = this.#seats.get(seatId)?.status().record;
    const { spec, envId } = record ? wantedSettings(record) : {};
    if (!spec?.notify) throw new Error("Its seat has no command any more.");
    const folder = folderOf(spec);
    return {
      command: spec.notify,
      // The news may be that this very folder is gone.
      cwd: isFolder(folder) ? folder : this.#home.root,
      // A retired seat has no stored environment any more.
      env: notifyEnv(
        readWholeEnv(seatPaths(this.#home, seatId).env, envId) ?? captureSeatEnv(process.env, {}, folder, spec),
      ),
      timeoutMs: COMMAND_TIMEOUT_MS,
    };
  }

  #warn(seat: Seat | undefined, problem: string | undefined): void {
    const text = problem && `The notify command failed, and will be run again. ${problem}`;
    seat?.send({ type: "warn", subject: "notify", text }).catch(logFailure);
  }

  #guarded(work: () => void): void {
    try {
      work();
    } catch (error) {
      this.problem = `Notifications are held up. ${describe(error)}`;
    }
  }
}

/** Seats that run the same command in the same folder are one listener. */
function listenerOf(record: SeatRecord): string | undefined {
  const { spec } = wantedSettings(record);
  return spec.notify && digest(`${folderOf(spec)}\0${spec.notify}`);
}

function folderOf({ team, cwd }: { team?: string; cwd: string }): string {
  return team ? dirname(team) : cwd;
}
