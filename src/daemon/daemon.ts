import { DAEMON_CALLS, type DownRequest, type Handlers, PROTOCOL, type Successor } from "../api/calls.ts";
import { commandLine } from "../api/command-line.ts";
import { Failure } from "../api/errors.ts";
import { LINK_VERSION } from "../api/pi-link.ts";
import { isActive, needsDaemon } from "../api/seat-record.ts";
import { describe } from "../base/errors.ts";
import { tryLock, type Unlock } from "../base/lock.ts";
import { builtFile } from "../base/package-files.ts";
import { pause, startTimer, type Timer, within } from "../base/time.ts";
import { type Home, isOldHome, prepareHome } from "../config/home.ts";
import { spaceNamed } from "../mesh/subjects.ts";
import type { Seat } from "../seat/seat.ts";
import { sweepLostSeats } from "../seat/sweep.ts";
import { Backup, restoreIfDamaged } from "../store/backup.ts";
import { Store } from "../store/store.ts";
import { LocalBroker } from "./broker/local-broker.ts";
import { startTrimming } from "./broker/trimming.ts";
import { ForegroundSeats } from "./foreground.ts";
import { startGuard } from "./guard.ts";
import { bringDown, homeCalls } from "./home-calls.ts";
import { inodeOf, watchHome } from "./home-watch.ts";
import { startSuccessor } from "./keeper.ts";
import { logFailure } from "./log.ts";
import { MoveService } from "./move/service.ts";
import { operatorCalls } from "./operator/calls.ts";
import { Operator } from "./operator/operator.ts";
import { Reverts } from "./operator/reject.ts";
import { Reviews } from "./operator/reviews.ts";
import { daemonSocket, installedBuild } from "./protocol.ts";
import { installExtension, seatCalls } from "./seat-calls.ts";
import { Changes, ControlServer } from "./server.ts";
import { Supervisor } from "./supervisor.ts";

// How long an idle daemon waits for another command. It checks again at this interval while the broker has other
// clients.
const LINGER_MS = 2000;
// How long to wait before exiting, so that the last answer reaches its client.
const EXIT_DELAY_MS = 10;
// A start that takes longer is left for the next daemon to make again.
const SETTLE_MS = 15_000;
const OLD_SEATS_MS = 250;

/** Starts the keeper of a daemon in the background, and gives how to dismiss it. */
type Keep = () => () => Promise<void>;

/**
 * Makes this process the home's one owner, unless another is. One with a keeper is in the background: its Pis outlive it,
 * and it ends when it has nothing to do.
 */
export async function startDaemon(home: Home, keep?: Keep): Promise<Daemon | undefined> {
  const unlock = tryLock(prepareHome(home).lock);
  if (!unlock) return undefined;
  try {
    if (isOldHome(home)) {
      const { migrateHome, oldForegroundSeats } = await import("../store/old-home.ts");
      // The command that waits for this daemon says why.
      while (oldForegroundSeats(home).length > 0) await pause(OLD_SEATS_MS);
      migrateHome(home);
    }
    restoreIfDamaged(home);
    const daemon = new Daemon(new Store(home), unlock, keep);
    await daemon.open();
    return daemon;
  } catch (error) {
    unlock();
    throw error;
  }
}

export class Daemon {
  readonly supervisor: Supervisor;
  readonly #home: Home;
  readonly #store: Store;
  readonly #backup: Backup;
  readonly #broker: LocalBroker;
  readonly #moves: MoveService;
  readonly #changes = new Changes();
  readonly #unlock: Unlock;
  /** In the background, a keeper restarts the daemon if it dies. In the foreground, a guard ends its seats' tools. */
  readonly #isInBackground: boolean;
  readonly #dismissWatchdog: () => Promise<void>;
  readonly #inodes: { lock: number | undefined; state: number | undefined };
  readonly #ended = Promise.withResolvers<void>();
  #operator!: Operator;
  #reviews!: Reviews;
  #reverts!: Reverts;
  #foreground!: ForegroundSeats;
  #server!: ControlServer<typeof DAEMON_CALLS>;
  #stopBackgroundWork = (): void => undefined;
  /** Keeps the broker up for a peer that has yet to join. */
  #kept: Timer | undefined;
  #lingering: NodeJS.Timeout | undefined;
  #leaving: Promise<void> | undefined;

  constructor(store: Store, unlock: Unlock, keep: Keep | undefined) {
    const { home } = store;
    this.#home = home;
    this.#store = store;
    this.#unlock = unlock;
    this.#inodes = { lock: inodeOf(home.lock), state: inodeOf(home.state) };
    this.#isInBackground = keep !== undefined;
    this.#dismissWatchdog = keep ? keep() : startGuard(home);
    this.#backup = new Backup(store, () => dieOfDamage(home));
    this.#broker = new LocalBroker(home);
    this.supervisor = new Supervisor(
      {
        home,
        store,
        extension: installExtension(home),
        sweeper: keep && [process.execPath, builtFile("bundle", "daemon", "sweep.js")],
        localConnection: (space) => this.#broker.connection(space),
      },
      () => this.#changes.announce("log"),
    );
    this.#moves = new MoveService(this.supervisor);
    this.#broker.onLoss = (space, text) => warnOfLoss(this.supervisor, space, text);
  }

  get ended(): Promise<void> {
    return this.#ended.promise;
  }

  async open(): Promise<void> {
    const [home, { supervisor }, changes] = [this.#home, this, this.#changes];
    await this.#moves.recover();
    await supervisor.adopt();
    await sweepLostSeats(home);
    this.#foreground = new ForegroundSeats(supervisor, this.#broker);
    this.#operator = new Operator(supervisor, this.#broker, () => changes.announce("tasks"));
    this.#reviews = new Reviews(supervisor, this.#operator);
    this.#reverts = new Reverts(supervisor);
    supervisor.tasks.listen(() => changes.announce("tasks"));
    supervisor.tasks.onParked(() => changes.announce("tasks"));
    supervisor.listen(({ type }, seat) => {
      if (type === "seat.state" || type === "mail.setAside") changes.announce("tasks");
      if (type === "seat.state" && !isActive(seat.status().record)) this.#linger();
      if (!seat.status().isGone) return;
      this.#operator.forgetUnusedMeshes();
      this.#backup.eraseDeleted().catch(logFailure);
    });
    this.#server = new ControlServer({
      path: daemonSocket(home),
      calls: DAEMON_CALLS,
      handlers: this.#handlers(),
      beforeAnswer: (call) => {
        // A client that waits for changes must not flush the journal, or each event would be written by itself.
        if (call !== "changes") supervisor.journal.flush();
        // Falling back to an older copy would start a seat that may be running on another host.
        if (call === "export") this.#backup.copy();
      },
      onClientGone: () => this.#linger(),
    });
    await this.#server.listen();
    const stops = [watchHome(home, () => this.#lookAtHome()), startTrimming(this.#broker, supervisor)];
    this.#stopBackgroundWork = () => stops.forEach((stop) => stop());
    this.#linger();
  }

  /** Stops every Pi and the broker, and leaves the seats wanting to run. */
  leave(): Promise<void> {
    return this.#exitAfter(async () => {
      this.#reviews.close();
      this.#reverts.close();
      await this.#operator.close();
      this.#operator.forgetUnusedMeshes();
      await this.supervisor.suspend();
      await this.#foreground.settled();
      await this.#broker.stop();
      await this.#backup.close(true);
    });
  }

  /** Stops the seats too, and gives the names of those that were active. */
  down(request?: DownRequest, cause = "the end of up --foreground"): Promise<string[]> {
    const seats = (): Seat[] => this.supervisor.seats().filter((seat) => needsDaemon(seat.status().record));
    return bringDown(seats, request, cause, () => this.leave());
  }

  #handlers(): Handlers<typeof DAEMON_CALLS> {
    const [{ supervisor }, broker, foreground] = [this, this.#broker, this.#foreground];
    const hello = { protocol: PROTOCOL, pid: process.pid, build: installedBuild(), link: LINK_VERSION };
    return {
      ...seatCalls(supervisor, this.#backup),
      ...operatorCalls(supervisor, this.#operator, this.#reverts, this.#changes),
      ...this.#moves.calls(this.#operator),
      ...homeCalls({ supervisor, broker, operator: this.#operator, moves: this.#moves, foreground }),
      hello: async () => hello,
      down: (request) => this.down(request, commandLine("down")),
      handOver: (successor) => this.#handOver(successor),
      release: async (_, hungUp) => {
        await this.#moves.drop(hungUp);
        // This caller no longer counts. Otherwise two that finish together would each keep the daemon up for the other.
        this.#server.watchers.add(hungUp);
        return this.#leaveIfIdle();
      },
      checkStore: async () => this.#backup.check(),
      changes: ({ topic, seen }, hungUp) => {
        this.#server.watchers.add(hungUp);
        return this.#changes.after(topic, seen);
      },
      localMesh: async ({ space, path, keepMs = 0 }) => {
        const mesh = await broker.describe(space, path);
        await broker.connection(space).ready(5000);
        if (keepMs > (this.#kept?.leftMs() ?? 0)) this.#kept = startTimer(keepMs).unref();
        return mesh;
      },
    };
  }

  async #handOver(request: Successor | undefined): Promise<void> {
    if (!this.#isInBackground)
      throw new Failure(
        "locked",
        `The seats of this home run in the foreground, in pid ${process.pid}. End that process first.`,
      );
    const successor = request && (await startSuccessor(request));
    try {
      await within(SETTLE_MS, Promise.all(this.supervisor.seats().map((seat) => seat.send({ type: "settle" }))));
      if (this.#leaving) throw new Failure("daemon_lost", "The daemon is already going down. Try again.");
    } catch (error) {
      successor?.kill("SIGKILL");
      throw error;
    }
    // The seats treat a handover like a crash of the daemon, so both use the same recovery.
    await this.#exitAfter(() => this.#backup.close(false), true);
  }

  /** After a handover the seats are still at work, and their store has to stay open until the process is gone. */
  #exitAfter(lastWork: () => Promise<unknown>, isHandover = false): Promise<void> {
    const exit = async (): Promise<void> => {
      this.#server.stopListening();
      this.#stopBackgroundWork();
      await lastWork();
      await this.#dismissWatchdog();
      if (!isHandover) await this.#store.close();
      setTimeout(() => {
        this.supervisor.journal.close();
        if (!this.#isInBackground) {
          this.#unlock();
          // The clients of any other daemon learn from the end of their connection that its process is gone.
          for (const client of this.#server.clients.keys()) client.destroySoon();
        }
        this.#ended.resolve();
      }, EXIT_DELAY_MS);
    };
    return (this.#leaving ??= exit());
  }

  /** Notices a home or a database that has been deleted or replaced. Both files are held open, so no new file has their inodes. */
  #lookAtHome(): void {
    const home = this.#home;
    if (inodeOf(home.lock) !== this.#inodes.lock) {
      this.#reviews.close();
      this.#reverts.close();
      const stopAll = [
        this.#backup.close(false),
        this.#operator.close(),
        this.supervisor.suspend(true),
        this.#broker.stop(),
      ];
      return void this.#exitAfter(() => Promise.all(stopAll));
    }
    if (inodeOf(home.state) !== this.#inodes.state) this.#backup.giveUp();
    this.#server.restore(() => prepareHome(home));
  }

  async #leaveIfIdle(): Promise<boolean> {
    const { supervisor } = this;
    const isIdle = (): boolean => !supervisor.hasWork && this.#server.callers() === 0;
    if (!this.#isInBackground || !isIdle()) return false;
    const isNeeded =
      (await supervisor.notifier.hasMoreToSend()) ||
      this.#operator.isSending ||
      supervisor.tasks.isAnyReverting ||
      this.#moves.isImporting ||
      (this.#kept?.leftMs() ?? 0) > 0 ||
      (await this.#broker
        .hasOtherUsers()
        .catch((error: unknown) => console.error(`Cannot tell who uses the broker: ${describe(error)}`)));
    if (isNeeded) this.#linger();
    if (isNeeded || !isIdle()) return false;
    await this.leave();
    return true;
  }

  #linger(): void {
    if (this.#lingering) return;
    this.#lingering = setTimeout(() => {
      this.#lingering = undefined;
      if (!this.#leaving) void this.#leaveIfIdle();
    }, LINGER_MS);
  }
}

/** Nothing that this daemon writes from now on would be kept. The next one falls back to the copy, and takes the seats over. */
function dieOfDamage({ state }: Home): never {
  console.error(new Date().toISOString(), `${state} has been damaged, deleted or replaced.`);
  process.exit(1);
}

function warnOfLoss(supervisor: Supervisor, space: string, text: string): void {
  for (const seat of supervisor.seats()) {
    const { name, mesh } = seat.status().record.settings.spec;
    if (mesh.kind === "local" && spaceNamed(mesh.space).token === space)
      supervisor.journal.append(seat.id, name, { type: "warning", data: { text } });
  }
}
